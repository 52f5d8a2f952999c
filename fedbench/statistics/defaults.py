"""The metric and the target that fedbench chooses where a spec has none.

The metric follows from the class sizes, so that a model cannot score well by missing a rare class.
The target follows from the scores: it lies near the best one, and out of the reach of guessing.
"""

import math
import statistics
from collections.abc import Iterator, Sequence

from fedbench.metrics.catalog import (
    ACCURACY,
    AUROC,
    BALANCED_ACCURACY,
    CLIENT_ACCURACY,
    OF_CLIENTS,
    Metric,
)
from fedbench.spec.schema import USUAL_TARGET
from fedbench.statistics.cell_result import CellResult, best_guess
from fedbench.store.records import RunRecord, SweepRecord

STEPS = 1000  # A target is a whole number of these parts of 1.
SHARE_OF_BEST = 0.9  # The target lies this far along the way from the start to the best score.
SHARE_OF_PERFECT = 0.2  # It lies at least this far along the way from guessing to 100%.


def choose_metric(records: Sequence[RunRecord]) -> Metric:
    """Return accuracy, unless the test images of one of these runs have a rare class."""
    metrics = [record.task.default_metric(record.label_counts) for record in records]
    if AUROC in metrics:  # It suits all data that has a rare class, so one metric serves the study.
        return AUROC
    for metric in metrics:
        if metric != ACCURACY:
            return metric
    return ACCURACY


def has_rare_class(record: RunRecord) -> bool:
    return choose_metric([record]) != ACCURACY


def choose_target(tables: Sequence[Sequence[CellResult]], metric: Metric) -> float:
    """Return one target for all tables: the easiest of theirs that guessing reaches in none."""
    # Until the end, targets are multiplied by the metric's sign, so that higher is harder.
    table_targets = [_signed_target(cells) for cells in tables]
    usual = USUAL_TARGET if metric.higher_is_better else USUAL_TARGET - 1  # No run has a score.
    signed = min(filter(math.isfinite, table_targets), default=usual)
    signed = max(signed, _floor(tables))

    # Rounding towards the easier side keeps it within the best entry's reach.
    steps = STEPS
    if not metric.is_percent and 0 < abs(signed) < 0.1:  # It keeps three digits.
        steps = 10 ** (2 - math.floor(math.log10(abs(signed))))
    target = metric.sign * math.floor(round(steps * signed, 6)) / steps
    if metric.is_percent:
        return max(target, 0.001)
    return target


def _floor(tables: Sequence[Sequence[CellResult]]) -> float:
    """Return a score well above guessing, or just above it if a table's best entry needs that."""
    clear_floor = -math.inf
    lucky_floor = -math.inf
    reaches = []
    for cells in tables:
        guess = _guess(cells)
        lucky_score = _lucky_score(cells)
        if guess is None or lucky_score is None or guess >= 1:
            continue
        clear_floor = max(clear_floor, lowest_target(guess, lucky_score))
        lucky_floor = max(lucky_floor, lucky_score)
        reaches.append(_reach(cells))
    if any(lucky_floor <= reach < clear_floor for reach in reaches):
        return lucky_floor
    return clear_floor


def lowest_target(guess: float, lucky_score: float) -> float:
    """Return a score that is clearly better than guessing, even with luck."""
    return max(guess + SHARE_OF_PERFECT * (1 - guess), lucky_score)


def choices_made(sweep_record: SweepRecord, cells: Sequence[CellResult]) -> Iterator[str]:
    """Say what fedbench chose for the table of these cells."""
    metric = cells[0].metric
    if metric.name == sweep_record.chosen_metric and metric in (AUROC, BALANCED_ACCURACY):
        yield (
            f"fedbench chose {metric.title} as the metric, since accuracy can hide a rare class "
            "of this study. Write a metric in the spec for another."
        )
    yield from target_chosen(sweep_record, cells)


def target_chosen(sweep_record: SweepRecord, cells: Sequence[CellResult]) -> Iterator[str]:
    if sweep_record.target_is_chosen:
        target = cells[0].metric.target_text(cells[0].target)
        yield (
            f"fedbench chose the target, {target}, {_reason(cells)}. "
            "Write a target in the spec to compare rounds with another study."
        )


def _signed_target(cells: Sequence[CellResult]) -> float:
    """Return the target that would suit this table alone, or NaN if it has no scores."""
    scored = _scored(cells)
    if not scored:
        return math.nan
    leader = max(scored, key=lambda cell: cell.signed_score)

    # From guessing alone, a task that is nearly learnt in one round would tell none apart.
    start = _worst_signed_score(scored)
    if not leader.metric.is_percent:  # It has no bound, so one bad entry could make it trivial.
        start = _worst_signed_score([leader])
    guess = _guess(cells)
    if guess is not None:
        start = max(start, leader.metric.sign * guess)
    return min(start + SHARE_OF_BEST * (leader.signed_score - start), _reach(cells))


def _scored(cells: Sequence[CellResult]) -> list[CellResult]:
    ranked = [cell for cell in cells if cell.is_ranked]
    return ranked or [cell for cell in cells if cell.has_scores]


def _reach(cells: Sequence[CellResult]) -> float:
    """Return the hardest signed target that most seeds of one entry reach in some round."""
    reach = -math.inf
    for cell in _scored(cells):
        peaks = []
        for run in cell.done:
            scores = [score for score in run.curve(cell.metric) if not math.isnan(score)]
            peaks.append(max(cell.metric.sign * score for score in scores))
        reach = max(reach, statistics.median_low(peaks))
    return reach


def _worst_signed_score(cells: Sequence[CellResult]) -> float:
    """Return the worst score of any run in any round."""
    metric = cells[0].metric
    scores = []
    for cell in cells:
        for run in cell.done:
            scores += run.curve(metric)
    return min(metric.sign * score for score in scores if not math.isnan(score))


def _reason(cells: Sequence[CellResult]) -> str:
    """Say why the chosen target is where it is."""
    cell = cells[0]
    lucky_score = _lucky_score(cells)
    guess = _guess(cells)
    if guess is None or lucky_score is None or cell.target > lowest_target(guess, lucky_score):
        return "from this study's test scores"
    if cell.target > lucky_score:
        return "since a lower one would be too near to guessing"
    if lucky_score == 1:
        return f"but on so few test {cell.record.noun}s guessing may reach even that"
    return f"since on so few test {cell.record.noun}s guessing may reach a lower one"


def _guess(cells: Sequence[CellResult]) -> float | None:
    guess = best_guess(cells, cells[0].metric)
    if guess is None:
        return best_guess(cells, _guessed_metric(cells[0]))
    return guess


def _lucky_score(cells: Sequence[CellResult]) -> float | None:
    """A run reaches the target on its own fold, where luck goes further than on them all.

    It is rounded up to a step of the target, which may then be rounded down.
    """
    cell = cells[0]
    if not cell.metric.is_share_right:  # The rules that use it need a best score of 1.
        return None
    records = cell.fold_records
    if cell.metric.name in OF_CLIENTS and any(other.own_class_scores for other in cells):
        changes = {"client_guess": _guess(cells)}
        records = [record.model_copy(update=changes) for record in records]
    scores = [record.lucky_score(_guessed_metric(cell)) for record in records]
    known = [score for score in scores if score is not None]
    if not known:
        return None
    return math.ceil(round(STEPS * max(known), 6)) / STEPS


def _guessed_metric(cell: CellResult) -> Metric:
    """Guessing serves the worst clients no better than the mean client."""
    if cell.metric.name in OF_CLIENTS:
        return CLIENT_ACCURACY
    return cell.metric
