"""The standing of each cell in a table: which is best, and which are significantly worse."""

import math
from collections.abc import Callable, Sequence

from fedbench.report import cell_text
from fedbench.report.cell_result import CellResult
from fedbench.report.statistics import BySeed, paired
from fedbench.report.table import TableCell
from fedbench.report.verdicts import MAX_SEEDS, Standing, sequential_standings, standings

UNDECIDED = "†"


class Ranking:
    """A cell that lost a seed, lacks the metric or is not federated takes no part."""

    def __init__(self, cells: Sequence[CellResult]) -> None:
        self.metric, self.rule = cells[0].metric, cells[0].rule
        self.looks = max((cell.record.looks for cell in cells), key=lambda each: (len(each), each))
        ranked = [cell for cell in cells if cell.is_ranked]
        if self.looks and all(cell.record.looks == self.looks for cell in cells):
            self._standings = _with_one_best(ranked, _sequential(cells, MAX_SEEDS))
        else:
            self._standings = judge(ranked, lambda cell: cell.signed_scores, cells[0].resolution)
        self.cells = sorted(
            ranked, key=lambda c: (self.of(c).verdict != "best", -c.metric.sign * c.score)
        )
        self.best = next((cell for cell in self.cells if self.of(cell).verdict == "best"), None)
        self.is_tested = len(distinct(ranked)) > 1 and any(len(cell.runs) > 1 for cell in ranked)

    def of(self, cell: CellResult) -> Standing:
        return self._standings.get(cell, Standing("no claim"))

    def table_cell(self, cell: CellResult) -> TableCell:
        mark = f" {UNDECIDED}" if self.of(cell).verdict == "undecided" else ""
        return TableCell(cell_text.score(cell) + mark, cell.score, cell=cell)


def distinct(cells: Sequence[CellResult]) -> list[CellResult]:
    """Of cells that share their runs, keep the first."""
    first: dict[str, CellResult] = {}
    for cell in cells:
        first.setdefault(cell.computation, cell)
    return list(first.values())


def judge(
    cells: Sequence[CellResult],
    scores: Callable[[CellResult], BySeed],
    resolution: float,
    can_win: Callable[[CellResult], bool] = lambda cell: cell.can_win,
) -> dict[CellResult, Standing]:
    """Judge all seeds at once. If they were sequential, that takes one look's share of error."""
    if not (entries := distinct(cells)):
        return {}
    found = standings(
        list(map(scores, entries)),
        resolution,
        rule=cells[0].rule,
        can_win=list(map(can_win, entries)),
        looks=max(len(cell.record.looks) for cell in cells) or 1,
    )
    return _shared(cells, entries, found)


def contenders(cells: Sequence[CellResult], seeds: int) -> list[CellResult]:
    """Return the cells that may still be best after this many sequential seeds, if several may."""
    left = [
        cell
        for cell, standing in _sequential(cells, seeds).items()
        if standing.verdict in ("best", "undecided") and cell.scores.keys() >= set(range(seeds))
    ]
    return left if len(distinct(left)) > 1 else []


def _sequential(cells: Sequence[CellResult], up_to: int) -> dict[CellResult, Standing]:
    federated = [cell for cell in cells if not cell.is_pooled]
    entries = distinct(federated)
    found = sequential_standings(
        [cell.signed_scores for cell in entries],
        cells[0].record.looks,
        cells[0].resolution,
        rule=cells[0].rule,
        can_win=lambda at, seeds: entries[at].with_first_seeds(seeds).can_win,
        up_to=up_to,
    )
    return _shared(federated, entries, found)


def _with_one_best(
    ranked: Sequence[CellResult], found: dict[CellResult, Standing]
) -> dict[CellResult, Standing]:
    """Different looks had different leaders. The best is the best of those that are left."""
    left = [cell for cell in ranked if cell.can_win and found[cell].verdict != "worse"]
    if not left:
        return {cell: Standing("no claim") for cell in ranked}
    best = max(left, key=lambda cell: cell.metric.sign * cell.score)

    def standing(cell: CellResult) -> Standing:
        if cell.computation == best.computation:
            return Standing("best")
        gap, own = paired(best.signed_scores, cell.signed_scores, cell.resolution), found[cell]
        if own.verdict == "best":
            own = Standing("undecided")
        return own._replace(gap=gap if gap.n else None, more_seeds=math.nan)

    return {cell: standing(cell) for cell in ranked}


def _shared(
    cells: Sequence[CellResult], entries: Sequence[CellResult], found: Sequence[Standing]
) -> dict[CellResult, Standing]:
    by_computation = {cell.computation: each for cell, each in zip(entries, found, strict=True)}
    return {cell: by_computation[cell.computation] for cell in cells}
