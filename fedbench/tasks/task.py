"""What a label is, and how a model learns from it and is scored on it.

`Task` has all that the data, the planner, the engine and the reports ask of a task. Its defaults
follow from the few members that a plug-in writes, which are in definition.py.

Reports load without torch. So a task imports torch inside the methods that need it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedbench.metrics.catalog import ATTACK_SUCCESS, BUILT_IN, Metric
from fedbench.metrics.means import MeanPredictions, MeanTotals
from fedbench.metrics.predictions import Floats, Integers, Mask, Predictions, ScoreTotals
from fedbench.tasks.definition import FIFTHS, LabelArray, TaskDefinition
from fedbench.tasks.modality import INPUT_KEYS, Modality, Preprocessor, RunInputs, Shape
from fedbench.tasks.pictures import PICTURES
from fedbench.utils.errors import InputError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# These keys of `train` mean something only for some tasks.
LABEL_KEYS = ("label_smoothing", "class_weights", "mixup", "cutmix", "patch")
TRIED_EXAMPLES = 7
GUESSED_FROM = 2**18  # The best constant answer is found from this many numbers of the labels.


class LabelCounts(NamedTuple):
    """What a run's record says of its test labels."""

    sizes: Sequence[int]  # This many examples have each class.
    known: Sequence[int]  # For this many examples, it is known whether they have each class.
    positive: int | None  # Of two classes, this one is the finding.


class Guess(NamedTuple):
    """What a model that has learnt nothing scores on one metric."""

    score: float  # It always gives the commonest answer.
    lucky_score: float  # It answers at random, and has luck with this test set.


class Task(TaskDefinition):
    """What a label is, and how a model's outputs are trained and scored. Subclass it.

    Write `metrics`, `checked_labels`, `loss` and `measure`. Write `count_outputs`, `derive` and
    `strata` only if their defaults do not suit. A task has no options, and keeps nothing between
    calls.

    To change what an export's predict.py prints, let `export_files` return a list with the path of
    a Python file. Its function `answer_rows(name, outputs, steps)` yields one example's rows of
    CSV. The file is copied into the export, so it must not import fedbench. The other members are
    for fedbench's own use.

    Attributes:
        metrics: For each metric's name, whether "higher" or "lower" values rank first. The first
            is the default. A metric is the mean of what `measure` gives under its name, or else it
            comes from `derive`. A name has small letters, digits and `_`.
        percentages: The metrics that are fractions, which tables show in percent.
    """

    name: str
    has_classes: ClassVar[bool] = False  # A dataset names them, and a model has an output for each.
    has_single_labels: ClassVar[bool] = False  # Each example has exactly one class.
    has_accuracy: ClassVar[bool] = False  # It has the metrics of classification.
    guessing: ClassVar[str] = "A constant answer"  # Reports call the score of guessing so.
    is_dense: ClassVar[bool] = False  # A model answers for each pixel.
    recipe_keys: ClassVar[tuple[str, ...]] = ()  # Those of `LABEL_KEYS` that it obeys.

    def __init__(self, modality: Modality = PICTURES, noun: str | None = None) -> None:
        self.modality = modality
        self.noun = noun or modality.noun  # Messages and tables call an example this.
        self.classes: tuple[str, ...] = ()  # Its dataset sets these. A reader's task has none.
        self.columns: tuple[str, ...] = ()  # An evaluation keeps these for each example.
        self.scored_at = ""  # If scores depend on the size of the labels, this says that size.
        self.entry: Any = None  # A plug-in's task has its entry of the registry, once planned.

    # What applies to the task.

    def own_metrics(self) -> tuple[Metric, ...]:
        """Return the metrics that it adds to those of the catalog."""
        metrics = []
        for name, direction in self.metrics.items():
            metric = Metric(
                name=name,
                title=name,
                higher_is_better=direction == "higher",
                is_percent=name in self.percentages,
            )
            metrics.append(metric)
        return tuple(metrics)

    def offers(self, metric: Metric) -> bool:
        """Tell whether its runs have this metric."""
        metric = metric.of_each_client or metric
        if metric == ATTACK_SUCCESS:
            return self.has_single_labels
        if metric.logged or metric == BUILT_IN["loss"] or metric in self.own_metrics():
            return True
        return self.has_accuracy and metric.is_of_classification

    def require_metric(self, metric: Metric) -> None:
        if not self.offers(metric):
            example = self.default_metric(LabelCounts([], [], None)).name
            raise InputError(
                f"{metric.title} is no metric of the task {self.name}; use one of its own, such as "
                f"{example}, or give each task a spec"
            )

    def require_single_labels(self, subject: str, fix: str = "remove it") -> None:
        """Refuse `subject`, such as an algorithm, unless each example has exactly one class."""
        if self.has_single_labels:
            return
        if self.has_accuracy:
            raise InputError(
                f"{subject} needs one label for each {self.noun}, and this data has several; {fix}"
            )
        raise InputError(
            f"{subject} needs one class for each {self.noun}, and the task is {self.name}; {fix}"
        )

    def require_classes(self, subject: str, fix: str = "remove it") -> None:
        """Refuse `subject` unless whole examples are classified, with one label or several."""
        if not self.has_accuracy:
            raise InputError(f"{subject} needs classes, and the task is {self.name}; {fix}")

    def require_features(self) -> None:
        """Refuse an algorithm that needs one row of features for each example, if there is none."""

    def require_images(self, subject: str, fix: str = "remove it") -> None:
        if self.modality.form != "images":
            raise InputError(f"{subject} needs images, and this data has none; {fix}")

    def refuse_idle_keys(self, keys: Iterable[str]) -> None:
        """Refuse those of these keys of `train` that would change nothing for this data."""
        fix = "remove it, or set it in an override for another dataset"
        for key in keys:
            if key in INPUT_KEYS and key not in self.modality.recipe_keys:
                raise InputError(f"is for images, and this data has none; {fix}", key)
            if key in LABEL_KEYS and key not in self.recipe_keys:
                raise InputError(f"means nothing to the task {self.name}; {fix}", key)

    def check_sizes(self, labels: LabelArray, shape: Shape, patch: int | None) -> None:
        """Refuse labels, or a patch, that do not fit inputs of this size."""

    def has_positive_class(self, num_classes: int) -> bool:
        """Tell whether one class is the finding, and the other is its absence."""
        return self.has_single_labels and num_classes == 2

    # The labels of a dataset.

    def labels_of(self, name: str, labels: NDArray[Any], size: int) -> LabelArray:
        """Return the labels of `size` examples as they are stored, or refuse the array `name`."""
        if labels.shape[:1] != (size,):
            raise InputError(
                f"{name} has shape {labels.shape}; it needs a label for each of {size} {self.noun}s"
            )
        try:
            checked = np.ascontiguousarray(self.checked_labels(labels))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if len(checked) != size or checked.dtype.kind not in "biuf":
            raise InputError(
                f"checked_labels of {self.name} should return an array of numbers, with one label "
                f"for each {self.noun}"
            )
        is_finite = np.isfinite(checked).reshape(size, -1).all(1)
        if not is_finite.all():
            raise InputError(
                f"{name}[{is_finite.argmin()}] is missing or infinite; fill it in, or drop that "
                f"{self.noun}"
            )
        return checked

    def check_classes(self, name: str, labels: LabelArray, num_classes: int) -> None:
        """Refuse labels that do not fit this many classes."""

    def is_known(self, labels: LabelArray) -> Mask:
        """Tell for each label whether it is known. The loss and the metrics skip the others."""
        return np.ones(len(labels), bool)

    def class_sizes(self, labels: LabelArray, num_classes: int) -> Integers:
        """Count the examples of each class."""
        return np.zeros(num_classes, np.int64)

    def class_members(self, labels: LabelArray, classes: Sequence[str]) -> list[tuple[str, Mask]]:
        """Name the examples that show each of these classes, which are the first ones."""
        return [("all", np.ones(len(labels), bool))]

    # Splits and partitions.

    def stratum_names(self, classes: tuple[str, ...], strata: Integers) -> tuple[str, ...]:
        """Name each number that `strata` may return. Those of the whole dataset are given."""
        count = int(strata.max()) + 1
        if count > 1 and type(self).strata is Task.strata:
            return FIFTHS
        return tuple(f"stratum {number}" for number in range(count))

    def examples_of(self, labels: LabelArray, kept: Sequence[int]) -> Integers:
        """Return the indices of the examples that stay if only these classes are kept."""
        return np.arange(len(labels))

    def renumbered(self, labels: LabelArray, kept: Sequence[int], num_classes: int) -> LabelArray:
        """Return the labels of those examples, with the kept classes numbered in this order."""
        return labels

    # A model's input and output.

    def blank_inputs(self, count: int, shape: Shape) -> Tensor:
        """Return a batch on the CPU, with which to try a model where no data is at hand."""
        return self.modality.blank_inputs(count, shape)

    def random_inputs(
        self, count: int, shape: Shape, generator: torch.Generator | None = None
    ) -> Tensor:
        """Return such a batch whose examples differ."""
        return self.modality.random_inputs(count, shape, generator)

    def logits_shape(self, count: int, shape: Shape, outputs: int) -> Shape:
        """Return the shape of what a model must answer to such a batch."""
        return count, outputs

    def preprocessor(self, run: RunInputs) -> Preprocessor:
        """Return what makes one run's batches."""
        return self.modality.preprocessor(run)

    # Training.

    def mixed_labels(
        self, labels: Tensor, other_labels: Tensor, other_share: Tensor, num_classes: int
    ) -> Tensor:
        """Return the targets of mixed examples, if `recipe_keys` has mixup and cutmix."""
        raise NotImplementedError

    def training_loss(
        self, logits: Tensor, targets: Tensor, smoothing: float, class_weights: Tensor | None
    ) -> Tensor:
        """Return a batch's mean loss. `targets` are from `Preprocessor.mixed`."""
        return self.loss(logits, targets).mean()

    def balancing_weights(self, labels: LabelArray, num_classes: int) -> Tensor:
        """Return `class_weights` by which all classes weigh the same, if `recipe_keys` has it."""
        raise NotImplementedError

    # Evaluation.

    def try_out(self, labels: LabelArray, outputs: int) -> None:
        """Find `columns`. Refuse a loss or a measure whose shape is wrong, before any training."""
        import torch

        if outputs < 1:
            raise InputError(f"count_outputs of the task {self.name} should return 1 or more")

        strata = np.asarray(self.strata(labels))
        if strata.dtype.kind != "i" or strata.shape != (len(labels),) or strata.min() < 0:
            raise InputError(
                f"strata of the task {self.name} should return one whole number from 0 for each "
                f"{self.noun}"
            )

        # The batch's size is no other size here, so a mistake in broadcasting shows.
        count = TRIED_EXAMPLES + (outputs == TRIED_EXAMPLES)
        batch = torch.from_numpy(labels[np.arange(count) % len(labels)])
        shape = self.logits_shape(count, labels.shape[1:], outputs)
        logits = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        measured = self._measured(logits, batch)
        for name, values in measured.items():
            if not isinstance(values, torch.Tensor) or values.shape != (count,):
                raise InputError(
                    f"the {name!r} of the task {self.name} has shape {tuple(np.shape(values))} for "
                    f"outputs of shape {tuple(logits.shape)} and labels of {tuple(batch.shape)}; "
                    f"return a tensor with one number for each {self.noun}"
                )
        self.columns = tuple(measured)
        means = {name: np.float64(values.double().nanmean()) for name, values in measured.items()}
        with np.errstate(all="ignore"):
            derived = self.derive(means)
        for name in self.metrics:
            if (name in measured) == (name in derived):
                raise InputError(
                    f"the task {self.name} has the metric {name!r}; return it from either "
                    "`measure` or `derive`"
                )
            score = {**means, **derived}[name]
            if name in self.percentages and (score < 0 or score > 1):
                raise InputError(
                    f"the metric {name!r} of the task {self.name} can be {score:.3g}, so it is no "
                    "fraction from 0 to 1; remove it from percentages"
                )

    def require_scorable(self, labels: LabelArray, metric: Metric) -> None:
        """Refuse validation examples on which one of the task's own metrics says nothing."""

    def evaluate_batch(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs to keep, with a row for each example, and the summed loss."""
        import torch

        measured = self._measured(logits, labels)
        rows = torch.stack([measured[name].float() for name in self.columns], 1)
        return rows, measured["loss"].sum()

    def _measured(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {**self.measure(logits, labels), "loss": self.loss(logits, labels)}

    def kept_labels(self, labels: LabelArray) -> LabelArray:
        """Return what `predictions` and the store get of the test labels. It is small."""
        if labels.ndim == 1:
            return labels
        return np.zeros((len(labels), 0), np.int64)

    def predictions(
        self, labels: LabelArray, outputs: NDArray[np.float32], positive: int | None = None
    ) -> Predictions:
        """Return what scores one model, from the outputs of all its test batches."""
        metrics = self.own_metrics()
        names = (*(metric.name for metric in metrics), "loss")
        fractions = tuple(metric.name for metric in metrics if metric.is_percent)
        columns = self.columns
        if outputs.shape[1] > len(columns):  # These are `MeanPredictions.kept_outputs`.
            columns += tuple(name for name in names if name not in columns)
        return MeanPredictions(labels, outputs, columns, names, self.derive, fractions)

    def score_totals(self, labels: LabelArray, num_classes: int) -> ScoreTotals[Any]:
        """Begin an evaluation on the examples that have these labels."""
        return MeanTotals()

    def share_right_by_guessing(self, labels: LabelArray) -> Floats:
        """Return `Predictions.share_right` of a model that always gives the commonest answer."""
        return np.full(len(labels), np.nan)

    def guessed_scores(
        self, train_labels: LabelArray, test_labels: LabelArray, outputs: int
    ) -> dict[str, Guess]:
        """Score the one answer with the least training loss. A run's record keeps the result."""
        import torch

        answer = self._best_constant(train_labels, outputs)
        logits = answer.repeat(len(test_labels), 1)
        rows, _ = self.evaluate_batch(logits, torch.tensor(test_labels))
        if rows.isinf().any():
            example, column = rows.isinf().nonzero()[0].tolist()
            raise InputError(
                f"the {self.columns[column]!r} of the task {self.name} is infinite for test "
                f"{self.noun} {example}; return a number, or NaN to leave it out"
            )
        predictions = self.predictions(self.kept_labels(test_labels), rows.numpy())
        guesses = {}
        for name, (score,) in predictions.scores(predictions.metric_names).items():
            if np.isfinite(score):
                guesses[name] = Guess(float(score), float(score))
        return guesses

    def _best_constant(self, labels: LabelArray, outputs: int) -> Tensor:
        import torch
        from scipy.optimize import minimize

        stride = math.ceil(labels.size / GUESSED_FROM)
        sample = torch.tensor(labels[::stride])

        def descend(start: Tensor, unit: Tensor | float) -> tuple[float, Tensor]:
            def loss_and_slope(values: Floats) -> tuple[float, Floats]:
                steps = torch.tensor(values, dtype=torch.float32, requires_grad=True)
                loss = self.loss((start + unit * steps).repeat(len(sample), 1), sample).mean()
                (slope,) = torch.autograd.grad(loss, steps)
                return loss.item(), slope.double().numpy()

            with torch.enable_grad():
                best = minimize(loss_and_slope, np.zeros(outputs), jac=True, method="L-BFGS-B")
            return best.fun, start + unit * torch.tensor(best.x, dtype=torch.float32)

        loss, answer = descend(torch.full((outputs,), 0.1), 1)  # Some losses have no slope at zero.
        if sample[0].numel() != outputs:
            return answer
        # Beside very large labels, a step of 1 changes no loss in float32.
        rows = sample.reshape(len(sample), -1).float()
        other_loss, other_answer = descend(rows.mean(0), rows.std(0, correction=0))
        return other_answer if other_loss < loss else answer

    # Reports, which have only records and stored predictions.

    def guesses(self, counts: LabelCounts, client_accuracy: float | None) -> dict[str, Guess]:
        """Return what guessing scores on each metric that it bounds, given its client accuracy."""
        return {}

    def default_metric(self, counts: LabelCounts) -> Metric:
        """Return the metric to rank by, where the spec has none."""
        return next(iter(self.own_metrics()), BUILT_IN["loss"])

    def is_unbalanced(self, counts: LabelCounts) -> bool:
        """Tell whether a table should show balanced accuracy too."""
        return False

    def rare_class(self, counts: LabelCounts) -> int | None:
        """Return the class that a model may miss and still score well, if there is one such."""
        return None

    def predicts_one_class(self, sensitivities: Sequence[float | None]) -> bool:
        """Tell whether a model with this sensitivity for each class has learnt nothing."""
        return False

    def telling_sizes(self, counts: LabelCounts) -> list[int]:
        """Return, for each class, the size of the smallest set that its scores tell about."""
        return list(counts.sizes)

    def scores_each_class(self, metric_name: str) -> bool:
        """Tell whether this metric takes a pass over the examples for each class."""
        return False

    def is_linearised(self, metric: Metric) -> bool:
        """Tell whether its stored column holds only for the whole test set, and for no part."""
        return bool(self.columns) and metric.name not in self.columns

    def mean_answers(self, models: Iterable[tuple[Predictions, float]]) -> Floats:
        """Return one row of outputs for each example, from several models with their shares."""
        return np.asarray(sum(share * model.outputs for model, share in models))

    def answer_columns(
        self, labels: LabelArray, outputs: NDArray[np.float32], classes: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        """Return the columns of `Results.predictions` that hold the labels and the answers."""
        columns = dict(zip(self.columns, outputs.T, strict=False))
        if labels.ndim == 1:
            return {"label": labels, **columns}
        return columns

    def export_files(self) -> Sequence[Path]:
        """Return Python files for an export. The first has functions that replace predict.py's."""
        return ()

    def export_settings(self) -> dict[str, Any]:
        """Return what an exported model's script must know to read its logits."""
        return {"task": self.name}


def checked_column(name: str, values: NDArray[Any], size: int, noun: str) -> NDArray[Any]:
    """Return one value for each of `size` examples, or refuse the array called `name`."""
    if values.shape not in ((size,), (size, 1)):
        raise InputError(
            f"{name} has shape {values.shape}; it needs one value for each of {size} {noun}s"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{name} has missing values (NaN); fill them in or drop those {noun}s")
    return values.reshape(size)
