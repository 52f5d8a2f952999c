"""The hiding of counts that could point at a person, and of the scores of so few images."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fedbench.metrics.catalog import BUILT_IN, Metric, find_metric
from fedbench.report.answer import is_unbalanced
from fedbench.report.cell_result import CellResult
from fedbench.report.guessing import guessing_score
from fedbench.store.records import BeforeRounding, RunRecord, SweepRecord
from fedbench.store.runs import StoredRun
from fedbench.utils.errors import InputError

SMALL = 10  # A count from 1 to this is small.
NOTE = (
    "Some clients or classes have very few images. So their scores are left out, and counts "
    "are rounded up to tens."
)
# One client's accuracy is among these, or follows from them.
_TELLING_COLUMNS = ("worst_client_accuracy", "worst_tenth_accuracy", "client_accuracy_sd")
# This finds a whole number, unless it counts clients or classes, which are not people.
_NUMBER = re.compile(
    r"(?<![\w.,#-])(?<!at most )(\d+)(?![\w%-]|[.,]\d| clients?\b| of the classes)"
    r"((?: test| training)? (?:image|group|patient|row|file)\b)?"
)


def without_small_numbers(note: str) -> str:
    def blurred(found: re.Match[str]) -> str:
        plural = f"{found[2]}s" if found[2] else ""
        return f"at most {SMALL}{plural}" if _is_small(int(found[1])) else found[0]

    return _NUMBER.sub(blurred, note)


class SmallCounts:
    def __init__(self, sweep_records: Sequence[SweepRecord]) -> None:
        self._plugged = [metric for each in sweep_records for metric in each.plugged_metrics]
        # The scores that the site is judged by are what the user means to publish.
        self._judged = [each.metric for each in sweep_records]
        for claim in (claim for each in sweep_records for claim in each.claims):
            with suppress(InputError):  # A claim may be about rounds, which is no metric.
                self._judged.append(find_metric(claim.measure or "", self._plugged))
        self._own_tests: dict[tuple[str, str], list[int]] = {}
        self._warned: set[str] = set()

    def protect(self, run: StoredRun) -> None:
        record = run.record
        if record.is_rounded:  # It comes from a site, which has done all this.
            return
        judged = [metric.for_classes(record.classes) for metric in self._judged]
        # Both steps need the exact counts, so the clients' comes before any rounding.
        record.is_rounded = self._hide_clients(run, judged)
        if any(map(_is_small, record.test_sizes)):
            self._warn(record.labels.dataset)
            record.before_rounding = _exact(run, [*BUILT_IN.values(), *self._plugged, *judged])
            _hide_classes(run, judged)
            record.test_sizes, record.is_rounded = _rounded(record.test_sizes), True
        if any(_is_small(n) for row in (record.client_sizes, *record.class_counts) for n in row):
            _round_training_counts(record)
        if record.is_rounded:
            record.data_notes.append(NOTE)

    def _hide_clients(self, run: StoredRun, judged: Sequence[Metric]) -> bool:
        state, trained = run.state, run.record.client_sizes
        tested = self._own_test_sizes(run)
        sizes = [
            min(filter(None, (*trained[at : at + 1], *tested[at : at + 1])), default=0)
            for at in range(max(len(trained), len(tested)))
        ]
        if not (hidden := _hidden(sizes)):
            return False
        state.client_accuracies = _without(state.client_accuracies, hidden)
        for column in set(_TELLING_COLUMNS) - {metric.column for metric in judged}:
            state.curve.pop(column, None)
        return True

    def _own_test_sizes(self, run: StoredRun) -> list[int]:
        """Only predictions say how many test images a client has. Runs share them by partition."""
        settings = run.record.settings
        key = settings["dataset"]["digest"], settings["partition"]["digest"]
        if key not in self._own_tests and (
            stored := run.folder and run.folder.predictions(run.state)
        ):
            owners = stored.test_owners
            self._own_tests[key] = np.bincount(owners[owners >= 0]).tolist()
        return self._own_tests.get(key, [])

    def _warn(self, dataset: str) -> None:
        if dataset not in self._warned:
            self._warned.add(dataset)
            warnings.warn(
                f"{dataset} has a class with at most {SMALL} test images. The site does not state "
                "their number, but a reader can compute it from the exact scores. To prevent "
                "that, sweep with more test images, or without the class",
                stacklevel=1,
            )


def _is_small(number: int) -> bool:
    return 0 < number <= SMALL


def _rounded(counts: Sequence[int]) -> list[int]:
    return [SMALL * math.ceil(number / SMALL) for number in counts]


def _round_training_counts(record: RunRecord) -> None:
    """Large counts are rounded too, or a small one would follow by subtraction from a total."""
    record.client_sizes = _rounded(record.client_sizes)
    record.class_counts = list(map(_rounded, record.class_counts))
    record.ks, record.is_rounded = round(record.ks, 2), True  # KS is a ratio of the exact counts.


def _hidden(sizes: Sequence[int]) -> set[int]:
    """Return the small ones. One alone would follow from the mean, so the next goes with it."""
    order = sorted((at for at, size in enumerate(sizes) if size), key=sizes.__getitem__)
    small = sum(map(_is_small, sizes))
    return set(order[: max(small, 2)]) if small else set()


def _without(scores: Sequence[float | None], hidden: set[int]) -> list[float | None]:
    return [None if at in hidden else score for at, score in enumerate(scores)]


def _hide_classes(run: StoredRun, judged: Sequence[Metric]) -> None:
    state, classes = run.state, run.record.classes
    asked_for = {metric.class_name for metric in judged}
    hidden = _hidden(run.record.test_sizes)
    hidden -= {at for at, name in enumerate(classes) if name in asked_for}
    state.predicts_one_class = run.predicts_one_class
    state.class_accuracy = _without(state.class_accuracy, hidden)
    state.class_specificity = _without(state.class_specificity, hidden)
    names = {name for at, name in enumerate(classes) if at in hidden}
    state.curve = {
        column: values
        for column, values in state.curve.items()
        if not (":" in column and column.partition(":")[2] in names)
    }


def _exact(run: StoredRun, metrics: Sequence[Metric]) -> BeforeRounding:
    cells = [CellResult([run], 1, metric, "pooled") for metric in metrics]
    return BeforeRounding(
        guesses={cell.metric.name: guessing_score(run.record, cell.metric) for cell in cells},
        resolutions={cell.metric.name: cell.resolution for cell in cells},
        is_unbalanced=is_unbalanced(cells[0]),
    )
