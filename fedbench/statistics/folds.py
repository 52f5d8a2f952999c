"""How the runs of a cross-validation become the values that intervals and tests pair.

Without folds these are a value for each seed. With folds they are a value for each fold, as the
mean over the seeds. All seeds have the same folds, so more seeds add no patients and no values.
For that reason, Bouckaert and Frank's (2004) formula for repeated cross-validation does not apply.

The folds' models give probabilities on different scales, so their answers are not ranked together.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from fedbench.metrics.operating_points import ROUNDING, OperatingPoint
from fedbench.statistics.estimates import BySeed
from fedbench.store.records import RunRecord, Tuning
from fedbench.store.runs import Repeat
from fedbench.tasks.task import Guess


def measured_values(values: Mapping[Repeat, float]) -> BySeed:
    """Return the value of each seed or, with folds, each fold's mean over the seeds."""
    by_key = defaultdict(list)
    for repeat, value in sorted(values.items()):
        by_key[repeat.key].append(value)
    return {key: fmean(of_key) for key, of_key in by_key.items()}


def paired_values(values: Mapping[Repeat, float], folds: int | None) -> BySeed:
    """Return the same, with the folds' values moved away from their mean by `widening`.

    The mean stays. A plain t-test on these values, or on their sums and differences, is then the
    corrected test. So no other code needs to know that folds overlap.
    """
    measured = measured_values(values)
    if not (folds and measured):
        return measured
    mean = fmean(measured.values())
    factor = widening(folds, len(measured))
    return {fold: mean + factor * (value - mean) for fold, value in measured.items()}


def widening(folds: int | None, scored_folds: int | None = None) -> float:
    """Return how much the folds' shared training data widens a standard error.

    Nadeau and Bengio (2003) take the variance of a mean of n scores as s² (1/n + test/train).
    """
    if not folds:
        return 1.0
    return math.sqrt(1 + (scored_folds or folds) / (folds - 1))


def level_on_new_images(folds: Sequence[RunRecord], point: OperatingPoint) -> float | None:
    """Return the level that the folds' points of the ROC curve would keep on average in use.

    If m of n images may be wrong, the next one sets the threshold, and (m + 1) / (n + 1) of new
    images lie beyond it. It is None without folds, or without exact counts.
    """
    levels = []
    for record in folds:
        if not record.folds or record.positive is None or record.is_rounded:
            return None
        label = record.positive if point.fixed == "sensitivity" else 1 - record.positive
        images = record.test_sizes[label]
        may_be_wrong = math.floor((1 - point.level + ROUNDING) * images)
        levels.append(1 - (may_be_wrong + 1) / (images + 1))
    return fmean(levels)


def pooled_record(records: Sequence[RunRecord]) -> RunRecord:
    """Return the first of these folds' records, with the test images of them all."""
    first = records[0]
    if len(records) == 1:
        return first
    totals: dict[str, object] = {"test_sizes": _sums([record.test_sizes for record in records])}
    if first.test_images:
        totals["test_images"] = sum(record.test_size for record in records)
    if any(record.test_known for record in records):
        totals["test_known"] = _sums([record.known_sizes for record in records])
    guesses = {}
    for name in first.test_guesses:
        of_folds = [record.test_guesses.get(name, (math.nan, math.nan)) for record in records]
        guess = Guess(*map(fmean, zip(*of_folds, strict=True)))
        if not math.isnan(guess.score):
            guesses[name] = guess
    totals["test_guesses"] = guesses
    tunings = [record.tuning for record in records if record.tuning]
    if tunings:
        totals["tuning"] = _pooled_tuning(tunings)
    return first.model_copy(update=totals)


def _pooled_tuning(tunings: Sequence[Tuning]) -> Tuning:
    """Each fold is tuned by itself. The one that lacks the most trials gives the budget."""
    least = min(tunings, key=lambda tuning: (tuning.is_exhausted, tuning.trials))
    unusual = " or ".join(dict.fromkeys(tuning.unusual for tuning in tunings))
    is_stale = any(tuning.is_stale for tuning in tunings)
    return least.model_copy(update={"unusual": unusual, "is_stale": is_stale})


def _sums(rows: Sequence[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*rows, strict=False)]
