"""The datasets, partitions and models of a spec's runs.

Many runs share each of them, and they are slow to make. So `Inputs` makes each when it is first
asked for, and keeps it. A `Choice` is one entry of the spec, with its options.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fedbench.data.audit import findings
from fedbench.data.client_views import ClientViews
from fedbench.data.dataset import Dataset, Indices, client_numbers
from fedbench.data.findings import Finding
from fedbench.data.partitions.partition import Partition, mean_ks, mislabel
from fedbench.data.subsets import clients_meant, sample
from fedbench.experiments.planning.algorithm_plan import AlgorithmPlan, plan_algorithm
from fedbench.experiments.planning.model_plan import PlannedModel, plan_model
from fedbench.experiments.planning.seen_images import refuse_seen_training_images, seen_test_images
from fedbench.experiments.planning.validation import (
    PlannedValidation,
    ValidationSplit,
    needs_validation,
    plan_validation,
    validation_split,
)
from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.hooks.state import Extra
from fedbench.models.model_spec import ModelSpec
from fedbench.registry.binding import build_algorithm
from fedbench.registry.options import identity
from fedbench.spec.cells import Cell
from fedbench.spec.choices import Choice
from fedbench.spec.recipe import Train
from fedbench.spec.scenario import RunScenario
from fedbench.store.migration.later_keys import entry_settings
from fedbench.store.records import LeftOut
from fedbench.tasks.lookup import BUILT_IN_TASKS
from fedbench.tasks.modality import Shape
from fedbench.tasks.task import Guess, Task
from fedbench.utils.errors import InputError, MissingInput, at, plugin_errors
from fedbench.utils.hashing import arrays_digest, digest, seeded_rng
from fedbench.utils.notices import inform
from fedbench.utils.paths import Paths


@dataclass(frozen=True)
class PlannedPartition:
    """A dataset divided among clients, with the figures that describe the division."""

    data: Dataset
    clients: Partition

    @cached_property
    def digest(self) -> str:
        return self.clients.digest()

    @cached_property
    def ks(self) -> float:
        return mean_ks(self.data.task.strata(self.data.y_train), self.clients)

    @cached_property
    def guessing_accuracy(self) -> float | None:
        if not self.data.task.has_accuracy:
            return None
        return ClientViews(self.data, self.clients).guessing_accuracy()

    @cached_property
    def guessed_scores(self) -> dict[str, Guess]:
        data = self.data
        file = data.task.entry.file if data.task.entry else None
        with plugin_errors(file, f"scoring a constant answer in the task {data.task.name!r}"):
            return data.task.guessed_scores(data.y_train, data.y_test, data.num_outputs)

    @property
    def class_counts(self) -> Indices:
        """The training examples of each client (a row) in each class (a column)."""
        data = self.data
        rows = []
        for examples in self.clients:
            rows.append(data.task.class_sizes(data.y_train[examples], data.num_classes))
        return np.stack(rows)


class Inputs:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._datasets: dict[str, Dataset] = {}
        self._whole_datasets: dict[str, Dataset] = {}
        self._findings: dict[str, list[Finding]] = {}
        self._printed: set[str] = set()
        self._splits: dict[str, PlannedPartition] = {}
        # Each value holds its dataset, so that no other can get the id that is in its key.
        self._validations: dict[tuple[int, str, int], tuple[Dataset, ValidationSplit]] = {}
        self._models: dict[str, PlannedModel] = {}
        self._missing_models: dict[str, str] = {}  # Each value says which input is missing.
        self._algorithm_plans: dict[str, AlgorithmPlan] = {}
        self._latest_module: tuple[PlannedModel, nn.Module] | None = None
        self._seen_test_images: dict[tuple[Path, str, bool], list[str]] = {}
        self._public_weights: set[tuple[Path, str]] = set()

    def expanded(self, choice: Choice) -> list[Choice]:
        """Return a dataset for each fold, or for each client that `test_client` means."""
        folds = folds_of(choice)
        if folds:
            return [replace(choice, fold=fold) for fold in range(folds)]
        test_client = _test_client(choice)
        if test_client is None:
            return [choice]
        try:
            with at(*choice.key):
                numbers = clients_meant(self._whole_dataset(choice), test_client)
        except MissingInput:  # `dataset` reports it.
            return [choice]
        choices = []
        for number in numbers:
            option = {"test_client": f"#{number}"}
            options = choice.options | option
            choices.append(replace(choice, options=options, shown=choice.shown | option))
        return choices

    def dataset(self, choice: Choice) -> Dataset:
        key = _cache_key(choice)
        if key not in self._datasets:
            with at(*choice.key):
                options = choice.entry.common_options(choice.options)
                self._datasets[key] = sample(
                    self._whole_dataset(choice), fold=choice.fold, **options
                )
        return self._datasets[key]

    def left_out(self, choice: Choice) -> LeftOut | None:
        """Return the client that `test_client` leaves out, and a digest of the whole data."""
        test_client = _test_client(choice)
        if test_client is None:
            return None
        whole = self._whole_dataset(choice)
        options = identifying_options(choice) | {"test_client": None}
        content = arrays_digest([whole.y_train, whole.y_test, client_numbers(whole)[1]])
        data_digest = digest([entry_settings(choice.entry, options), content])
        return LeftOut(client=clients_meant(whole, test_client)[0], data=data_digest)

    def audit(self, choice: Choice) -> list[Finding]:
        """Return the audit's findings on a dataset. This decodes image files."""
        key = _cache_key(choice)
        if key not in self._findings:
            data = self.dataset(choice)
            with at(*choice.key):
                self._findings[key] = list(findings(data))
        return self._findings[key]

    def tell_findings(self, written: Choice, expanded: Sequence[Choice]) -> None:
        """Print what the audits found. What all folds or held-out clients share is said once."""
        audited = [choice for choice in expanded if _cache_key(choice) in self._findings]
        labels_by_note: dict[Finding, list[str]] = defaultdict(list)
        pixel_notes: list[Finding] = []
        for choice in audited:
            notes = self._findings[_cache_key(choice)]
            # They all have the same images, and their counts differ only by the sample.
            pixel_notes = pixel_notes or [note for note in notes if note.kind == "pixels"]
            for note in notes:
                if note.kind != "pixels":
                    labels_by_note[note].append(choice.label)

        shared_label = audited[0].label if len(audited) == 1 else written.label
        lines = []
        for note, labels in labels_by_note.items():
            named = [shared_label] if len(labels) >= len(audited) else labels
            lines += [f"{label}: {note}" for label in named]
        lines += [f"{shared_label}: {note}" for note in pixel_notes]
        for line in lines:
            if line not in self._printed:  # A tuned spec is planned twice.
                self._printed.add(line)
                inform(line)

    def seen_test_images(self, choice: Choice, model: PlannedModel, data: Dataset) -> list[str]:
        """Refuse weights that were trained on the test images or, if allowed, describe that."""
        if not (model.weights and model.weights.run):
            return []
        key = (model.weights.run.path, data.digest, data._allows_overlap)
        if key not in self._seen_test_images:
            with at(*choice.key):
                overlaps = seen_test_images(data, model.weights.run, choice.entry.name)
            self._seen_test_images[key] = overlaps
        return self._seen_test_images[key]

    def refuse_seen_training_images(
        self, choice: Choice, model: PlannedModel, data: Dataset
    ) -> None:
        if not (model.weights and model.weights.run):
            return
        key = (model.weights.run.path, data.digest)
        if key not in self._public_weights:
            with at(*choice.key):
                refuse_seen_training_images(data, model.weights.run)
            self._public_weights.add(key)

    def split(self, dataset: Choice, partition: Choice, seed: int) -> PlannedPartition:
        key = _cache_key(partition, _cache_key(dataset), seed)
        if key not in self._splits:
            data = self.dataset(dataset)
            rng = seeded_rng(seed, "partition")
            with at(*partition.key):
                self._paths.require(partition.options.values())
                by_strata = data._labelled_by_strata()
                clients = partition.entry.call(partition.options, data=by_strata, rng=rng)
                if clients.styles is not None:
                    data.task.require_images("feature skew", "choose another partition")
                options = partition.entry.common_options(partition.options)
                if options["mislabelled"]:
                    with at("mislabelled"):
                        data.task.require_single_labels("this option")
                mislabel(clients, seeded_rng(seed, "mislabelled"), **options)
            self._splits[key] = PlannedPartition(data, clients)
        return self._splits[key]

    def validation(
        self, cell: Cell, data: Dataset, split: PlannedPartition, seed: int
    ) -> PlannedValidation | None:
        """Return a run's validation examples, if it needs any. Runs with one seed share them."""
        if not needs_validation(cell):
            return None
        key = (id(data), split.digest, seed)
        with at(*cell.dataset.key):
            if key not in self._validations:
                self._validations[key] = (data, validation_split(data, split.clients, seed))
            _, examples = self._validations[key]
            return plan_validation(cell, data, examples)

    def model_for(self, cell: Cell, data: Dataset) -> PlannedModel:
        architecture = cell.architecture
        with at(*architecture.key):
            ModelSpec(architecture.entry, {}, 0, None, task=data.task).refuse_wrong_pair()
        train = cell.train
        shape = data.input_shape
        data.task.check_sizes(data.y_train, shape, train.patch)
        return self.model(
            architecture, data.task, data.num_outputs, train.image_size, shape, train.patch
        )

    def model(
        self,
        choice: Choice,
        task: Task,
        num_classes: int,
        image_size: int | None,
        shape: Shape,
        patch: int | None = None,
    ) -> PlannedModel:
        kind = [task.name, repr(task.modality)]
        key = _cache_key(choice, choice.pretrained, kind, num_classes, image_size, shape, patch)
        if key in self._missing_models:
            raise MissingInput(self._missing_models[key])
        if key not in self._models:
            model_spec = ModelSpec(
                choice.entry, choice.options, num_classes, image_size, shape, task, patch
            )
            try:
                with at(*choice.key):
                    model = plan_model(model_spec, choice.pretrained, self._paths)
                self._models[key] = replace(model, printed_lines=self._printed)
            except MissingInput as missing:
                self._missing_models[key] = missing.problem
                raise MissingInput(missing.problem) from None
        return self._models[key]

    def algorithm(self, choice: Choice) -> Algorithm:
        with at(*choice.key):
            self._paths.require(choice.options.values())
            algorithm = build_algorithm(choice.entry, choice.options)
            with plugin_errors(choice.entry.file, f"declaring the extras of {choice.entry.name!r}"):
                if not all(isinstance(extra, Extra) for extra in algorithm.extras().values()):
                    raise TypeError("each should be a fedbench.Extra")
        return algorithm

    def algorithm_plan(
        self,
        choice: Choice,
        model: PlannedModel,
        clients: int,
        train: Train,
        scenario: RunScenario | None,
    ) -> AlgorithmPlan:
        losses = scenario and (scenario.loses_clients, scenario.keys.deadline)
        key = _cache_key(choice, id(model), clients, train.model_dump_json(), losses)
        if key not in self._algorithm_plans:
            algorithm = self.algorithm(choice)
            module = self._module_of(model)
            is_built_in = all(part.is_built_in for part in choice.entry.members)
            # Its hooks may change the module, which is then not used again.
            if not is_built_in or "frozen_tensors" in own_hooks(algorithm):
                self._latest_module = None
            # A user's algorithm may move what an architecture froze itself, such as a teacher.
            frozen = model.frozen if is_built_in or model.model_spec.has_frozen_part else ()
            with at(*choice.key), plugin_errors(choice.entry.file, f"preparing {choice.label!r}"):
                self._algorithm_plans[key] = plan_algorithm(
                    algorithm, module, frozen, clients, train, model.model_spec.task, scenario
                )
        return self._algorithm_plans[key]

    def _module_of(self, model: PlannedModel) -> nn.Module:
        """Modules are large, so only the latest one is kept."""
        if self._latest_module is None or self._latest_module[0] is not model:
            self._latest_module = (model, model.model_spec.build())
        return self._latest_module[1]

    def _whole_dataset(self, choice: Choice) -> Dataset:
        """Return the dataset as its entry makes it, before any sample or client is taken from it.

        It is kept only with `test_client` or `folds`, which make several datasets from it.
        """
        is_kept = _test_client(choice) is not None or choice.fold is not None
        key = _cache_key(replace(choice, options=choice.options | {"test_client": None}, fold=None))
        if is_kept and key in self._whole_datasets:
            return self._whole_datasets[key]
        self._paths.require(choice.options.values())
        data = choice.entry.call(choice.options)
        if not isinstance(data, Dataset):
            raise InputError(
                f"{choice.entry.name} should return a fedbench.Dataset, not {type(data).__name__}"
            )
        if data.task.name not in BUILT_IN_TASKS:
            assert choice.entry.find_task
            data = data._with_task_entry(choice.entry.find_task(data.task.name))
        if is_kept:
            self._whole_datasets[key] = data
        return data


def identifying_options(dataset: Choice) -> dict[str, Any]:
    """Return the options that a run's id holds. The data's digest stands for the paths."""
    left_out = dataset.entry.options_outside_ids
    options = {}
    for name, value in dataset.options.items():
        if name not in left_out and not isinstance(value, Path):
            options[name] = value
    return options


def folds_of(choice: Choice) -> int | None:
    return choice.entry.common_options(choice.options).get("folds")


def _test_client(choice: Choice) -> str | None:
    return choice.entry.common_options(choice.options).get("test_client")


def _cache_key(choice: Choice, *context: object) -> str:
    entry = choice.entry
    return digest(identity([entry.name, entry.version, choice.options, choice.fold, *context]))
