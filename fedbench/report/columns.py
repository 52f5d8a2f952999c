"""The columns of a leaderboard: for each entry one value, and the text that shows it.

A ranking lists several columns, and a matrix spreads one over architectures and algorithms. So a
value has the same text in every table. A seed that failed or missed the target is noted beside it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from rich.filesize import decimal

from fedbench.metrics.catalog import ATTACK_SUCCESS, BUILT_IN, Metric
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.names import tag_of
from fedbench.report.table import MISSED, TableCell
from fedbench.statistics import joining
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import MeanEstimate
from fedbench.statistics.ranking import Ranking
from fedbench.statistics.samples import Interval, sample_unit, score_interval
from fedbench.store.runs import StoredRun
from fedbench.utils.text import count, duration, short

NO_VALUE = TableCell("", math.nan)


class Column(NamedTuple):
    heading: str
    fill: Callable[[CellResult], TableCell]


def entry(board: Leaderboard) -> Column:
    def fill(cell: CellResult) -> TableCell:
        return TableCell(board.names.entry(cell), cell=cell, tag=tag_of(cell))

    return Column(board.names.heading, fill)


def number(
    heading: str, value_of: Callable[[CellResult], float], show: Callable[[float], str]
) -> Column:
    """Return a column that is empty where the value is not known."""

    def fill(cell: CellResult) -> TableCell:
        value = value_of(cell)
        return NO_VALUE if math.isnan(value) else TableCell(show(value), value)

    return Column(heading, fill)


# The score.


def score(board: Leaderboard, *, is_marked: bool = False) -> Column:
    """A marked score stands alone, so it shows its verdict and any attack's success itself."""

    def fill(cell: CellResult) -> TableCell:
        text = score_text(cell, sd=board.sweep_record.shows_sd, with_attack=is_marked)
        table_cell = TableCell(text, cell.score)
        return marked(table_cell, board.ranking, cell) if is_marked else table_cell

    return Column(board.metric.heading, fill)


def marked(table_cell: TableCell, ranking: Ranking, cell: CellResult) -> TableCell:
    verdict = ranking.of(cell).verdict
    return table_cell._replace(is_best=verdict == "best", is_undecided=verdict == "undecided")


def score_text(cell: CellResult, *, sd: bool = False, with_attack: bool = False) -> str:
    remarks = score_remarks(cell)
    if with_attack:
        remarks += attack_remarks(cell)
    return with_remarks(mean_text(cell.estimate, cell.metric, sd=sd), remarks)


def score_remarks(cell: CellResult) -> list[str]:
    remarks = failures(cell)
    lacking = cell.unrecorded
    if lacking and cell.run_scores:
        remarks.append(f"not recorded for {lacking}")
    elif lacking:
        remarks.append("not recorded")
    return remarks + rounding_remarks(cell)


def attack_remarks(cell: CellResult) -> list[str]:
    """A backdoor hardly lowers a score, so a score alone would recommend a model that has one."""
    if math.isnan(cell.attack_success) or cell.metric == ATTACK_SUCCESS:
        return []
    return [f"{ATTACK_SUCCESS.title} {attack_text(cell)}"]


def attack_text(cell: CellResult) -> str:
    if cell.record.has_rounded_scores:
        return f"about {cell.attack_success:.0%}"
    return ATTACK_SUCCESS.brief(cell.attack_success)


def beside_attack(board: Leaderboard) -> list[Column]:
    """Return the attack's success beside a score, or the accuracy beside that success."""
    if not board.has_attack_success:
        return []
    metric = ATTACK_SUCCESS if board.shows_attack_success else BUILT_IN["accuracy"]

    def fill(cell: CellResult) -> TableCell:
        other = cell.by(metric)
        text = mean_text(other.estimate, metric, sd=board.sweep_record.shows_sd)
        return TableCell(with_remarks(text, rounding_remarks(other)), other.score)

    return [Column(metric.heading, fill)]


def rounding_remarks(cell: CellResult) -> list[str]:
    step = rounding_step(cell)
    if not (step and cell.scores):
        return []
    unit = "-point" * cell.metric.is_percent
    return [f"rounded in {cell.metric.scale * step:g}{unit} steps"]


def from_scores_of(cell: CellResult, text: str) -> str:
    """Mark a mean over entries, or a gap between two, if a site has rounded their scores."""
    if text and rounding_step(cell):
        return f"{text} (from rounded scores)"
    return text


def rounding_step(cell: CellResult) -> float:
    """Return the step to which a site has rounded each seed's score, or zero."""
    record = cell.record
    if not (record.has_rounded_scores and record.before_rounding):
        return 0.0
    return record.before_rounding.resolutions.get(cell.metric.for_classes(record.classes).column, 0)


def on_other_samples(board: Leaderboard) -> Column:
    def fill(cell: CellResult) -> TableCell:
        return range_cell(score_interval(cell), board.metric)

    return Column(f"on other {tested_on(board)}", fill)


def at_threshold(board: Leaderboard, rate: str) -> Column:
    """`rate` is "sensitivity" or "specificity"."""
    return number(rate, lambda cell: cell.at_threshold.get(rate, math.nan), board.metric.number)


def tested_on(board: Leaderboard) -> str:
    """Return what another test sample would be made of."""
    return "patients" if sample_unit(board.cells[0]) == "groups" else f"test {board.record.noun}s"


def label_noun(board: Leaderboard) -> str:
    """Return what the clients have unlike mixes of."""
    return "classes" if board.record.task.has_classes else "labels"


def worst_client(board: Leaderboard) -> Column:
    """Each seed has its own worst client. Some metrics are not recorded for each client."""
    if not all(math.isnan(joining.worst_client(cell)) for cell in board.cells):
        return number("worst client", joining.worst_client, board.metric.number)
    metric = BUILT_IN["worst_client_accuracy"].for_folds(board.record.folds)
    return number(metric.heading, lambda cell: cell.mean_of(metric.column), metric.number)


# The verdict.


def verdict(ranking: Ranking, heading: str = "verdict") -> Column:
    return Column(heading, lambda cell: TableCell(verdict_text(ranking, cell)))


def verdict_text(ranking: Ranking, cell: CellResult) -> str:
    if cell.is_pooled:
        return "reference"
    if not cell.is_ranked:
        return "not ranked"
    if cell in ranking.variants:
        return "variant"
    return ranking.of(cell).verdict


def gap_cell(gap: MeanEstimate | None, first: CellResult, second: CellResult) -> TableCell:
    """A gap is paired by seed. With unlike seeds it is not the difference of the two means."""
    if gap is None or not gap.n:
        return TableCell("no shared seed", math.nan)
    text = mean_text(gap, first.metric)
    if first.scores.keys() != second.scores.keys():
        text += f" (on {count(gap.n, 'shared seed')})"
    return TableCell(from_scores_of(first, text), gap.mean)


def doubt_text(doubt: str, board: Leaderboard) -> str:
    """Say why a verdict is not what its interval suggests."""
    reasons = {
        "": "",
        "many entries": "one of many tests",
        "test sample": f"may not hold on other {tested_on(board)}",
        "pooled noise": "by the noise of all entries",
    }
    if board.record.has_rounded_scores:
        reasons["test sample"] = "the scores are rounded"
    return reasons[doubt]


# The costs of reaching the target.


def rounds(board: Leaderboard) -> Column:
    return _to_target("rounds", lambda cell: cell.rounds_to_target, "{:g}".format)


def tms(board: Leaderboard) -> Column:
    return _of_federations(_to_target("TMS", lambda cell: cell.tms, short))


def bytes_to_target(board: Leaderboard) -> Column:
    return _of_federations(_to_target("bytes", lambda cell: cell.bytes_to_target, bytes_text))


def time_to_target(board: Leaderboard) -> Column:
    """A scenario's clock gives it. Ideal clients have none, so only their transfers are timed."""
    if board.record.settings.scenario:
        return _to_target("time", lambda cell: cell.seconds_to_target, seconds_text)
    megabits = board.sweep_record.bandwidth or math.nan

    def seconds(cell: CellResult) -> float:
        return 8 * cell.median_at_target(StoredRun.busiest_bytes_until) / (megabits * 1e6)

    transfers = _to_target("time", seconds, time_text)

    def fill(cell: CellResult) -> TableCell:
        if cell.record.is_asynchronous:  # It never waits for a round's busiest client.
            return TableCell("needs a scenario", math.nan)
        return transfers.fill(cell)

    return _of_federations(Column(transfers.heading, fill))


def _of_federations(column: Column) -> Column:
    """Leave a cost of sending empty for an entry that pools the data."""
    return Column(column.heading, lambda cell: NO_VALUE if cell.is_pooled else column.fill(cell))


def time_in_all() -> Column:
    return number("time in all", lambda cell: cell.simulated_seconds, seconds_text)


def with_misses(column: Column, *, and_failures: bool = False) -> Column:
    """Say beside a cost how many seeds reached the target. One column of a row is enough."""

    def fill(cell: CellResult) -> TableCell:
        remarks = []
        if 0 < cell.reached < cell.ended:
            remarks.append(f"{cell.reached} of {cell.ended} reached")
        if and_failures:
            remarks += failures(cell)
        table_cell = column.fill(cell)
        return table_cell._replace(text=with_remarks(table_cell.text, remarks))

    return Column(column.heading, fill)


def _to_target(
    heading: str, cost_of: Callable[[CellResult], float], show: Callable[[float], str]
) -> Column:
    def fill(cell: CellResult) -> TableCell:
        if not cell.ended:
            return NO_VALUE
        cost = cost_of(cell)
        if math.isnan(cost):
            return TableCell("not recorded", cost)
        return TableCell(MISSED if math.isinf(cost) else show(cost), cost)

    return Column(heading, fill)


# Texts.


def mean_text(estimate: MeanEstimate, metric: Metric, *, sd: bool = False) -> str:
    if estimate.n < 2:
        return metric.number(estimate.mean)
    return metric.with_margin(estimate.mean, estimate.sd if sd else estimate.margin)


def direction(metric: Metric) -> str:
    """Return what follows a title. A logged value's heading says it already."""
    if metric.higher_is_better or metric.states_direction:
        return ""
    return " (lower is better)"


def rounded_text(value: float, metric: Metric) -> str:
    """Write a score for a glance. Near the ends of the scale, entries differ by hundredths."""
    if metric.is_percent and 0.005 < value < 0.995:
        return f"{100 * value:.1f}"
    return metric.number(value)


def range_cell(interval: Interval | None, metric: Metric) -> TableCell:
    if interval is None:
        return NO_VALUE
    low, high = interval
    return TableCell(f"{metric.number(low)} to {metric.number(high)}", low)


def signed(table_cell: TableCell) -> TableCell:
    """Put a plus before a change above zero."""
    has_digits = table_cell.text.partition(" ")[0].strip("0.")
    if has_digits and table_cell.value and table_cell.value > 0:
        return table_cell._replace(text=f"+{table_cell.text}")
    return table_cell


def p_cell(p: float) -> TableCell:
    if math.isnan(p):
        return NO_VALUE
    return TableCell("<0.001" if p < 0.001 else f"{p:.3f}", p)


def bytes_text(number_of_bytes: float) -> str:
    return decimal(round(number_of_bytes))


def seconds_text(seconds: float) -> str:
    """Simulated times keep one unit, so that their ratios can be seen."""
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def time_text(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 60 else duration(seconds)


def failures(cell: CellResult) -> list[str]:
    remarks = []
    for status in ("diverged", "failed", "withdrawn", "running"):
        runs = cell.statuses[status]
        word = "unfinished" if status == "running" else status
        if runs and len(cell.runs) == 1:
            remarks.append(word)
        elif runs:
            remarks.append(f"{runs} of {len(cell.runs)} {word}")
    if len(cell.runs) < cell.expected_runs:
        remarks.append(f"{cell.expected_runs - len(cell.runs)} of {cell.expected_runs} missing")
    if cell.predicts_one_class:
        remarks.append("one class")
    return remarks


def with_remarks(text: str, remarks: list[str]) -> str:
    said = ", ".join(remarks)
    if text and said:
        return f"{text} ({said})"
    return text or said
