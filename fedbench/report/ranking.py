"""The ranking of a table: the best entry, and those that are not significantly worse."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fedbench.report import cell_text
from fedbench.report.cell_result import CellResult
from fedbench.report.factorial import Factorial
from fedbench.report.statistics import MAX_SEEDS, BySeed, Standing, estimate, standings
from fedbench.report.table import Table, TableCell
from fedbench.utils.text import count, listed

UNDECIDED = "†"


class Ranking:
    """One table's cells by accuracy, without those that lost a seed or are not federated."""

    def __init__(self, cells: Sequence[CellResult]) -> None:
        self.cells = sorted((cell for cell in cells if cell.is_ranked), key=lambda c: -c.accuracy)
        self._resolution = cells[0].resolution
        found = standings([cell.accuracies for cell in self.cells], self._resolution)
        self._standings = dict(zip(self.cells, found, strict=True))
        self._lost = [cell for cell in cells if not (cell.is_whole or cell.is_pooled)]
        self._is_tested = len(self.cells) > 1 and any(len(cell.runs) > 1 for cell in self.cells)

    def of(self, cell: CellResult) -> Standing:
        return self._standings.get(cell, Standing("no claim"))

    def table_cell(self, cell: CellResult) -> TableCell:
        mark = f" {UNDECIDED}" if self.of(cell).verdict == "undecided" else ""
        return TableCell(cell_text.accuracy(cell) + mark, cell.accuracy, cell=cell)

    def notes(self) -> Iterator[str]:
        if self._lost and self.cells:
            names = listed([cell.name for cell in self._lost])
            yield f"Not ranked, since not all of their seeds are done: {names}."
        if not self._is_tested:
            return
        best, second = self.cells[:2]
        rivals = [self.of(cell) for cell in self.cells[1:]]
        if undecided := sum(rival.verdict == "undecided" for rival in rivals):
            yield (
                f"{UNDECIDED} {undecided} of the other {len(rivals)} cannot be told from "
                f"{best.name} by a paired test at 5%, corrected for all pairs."
            )
        elif all(rival.verdict == "worse" for rival in rivals):
            yield f"{best.name} beats every other ranked entry by more than seed noise."
        if untested := sum(rival.verdict == "no claim" for rival in rivals):
            yield f"No claim is made of {untested}, since they and the best have unlike seeds."
        if math.isfinite(more := rivals[0].more_seeds):
            seeds = count(int(more), "more seed")
            yield (
                f"If the gap from {best.name} to {second.name} is as large as it looks, about "
                f"{seeds} would show it."
            )

    def tables(self, factorial: Factorial | None) -> Iterator[Table]:
        if self._is_tested:
            names = [TableCell(cell.name, cell=cell) for cell in self.cells]
            accuracies = [cell.accuracies for cell in self.cells]
            table = self._verdict_table("Is the difference real?", "entry", names, accuracies)
            for cell in self._lost:
                first, blank = (
                    [TableCell(cell.name, cell=cell), self.table_cell(cell)],
                    TableCell("", math.nan),
                )
                table.rows.append([*first, blank, blank, TableCell("no claim"), blank])
            yield table
        if factorial and len(factorial.seeds) > 1:
            for axis, (kind, other) in enumerate(
                [("architecture", "algorithm"), ("algorithm", "architecture")]
            ):
                means = np.mean(factorial.accuracies, axis=1 - axis)
                order = np.argsort(-means.mean(1), kind="stable")
                others = count(len(factorial.labels[1 - axis]), other)
                yield self._verdict_table(
                    f"Each {kind}, as the mean over {others}",
                    kind,
                    [TableCell(factorial.labels[axis][at]) for at in order],
                    [dict(zip(factorial.seeds, means[at].tolist(), strict=True)) for at in order],
                    factorial,
                )

    def _verdict_table(
        self,
        title: str,
        kind: str,
        names: list[TableCell],
        entries: list[BySeed],
        factorial: Factorial | None = None,
    ) -> Table:
        rows, found = [], standings(entries, self._resolution)
        if factorial and not factorial.is_fair:
            found = [Standing("no claim", each.gap) for each in found]
        for name, entry, standing in zip(names, entries, found, strict=True):
            own = estimate(list(entry.values()), self._resolution)
            gap, more = standing.gap, standing.more_seeds
            wanted = f"{more:g}" if math.isfinite(more) else f"over {MAX_SEEDS - own.n}"
            rows.append(
                [
                    name,
                    TableCell(cell_text.percent(own), own.mean, standing.verdict == "best"),
                    TableCell(cell_text.percent(gap), gap.mean) if gap else TableCell("", 0),
                    TableCell(cell_text.p_value(standing.p), standing.p),
                    TableCell(standing.verdict),
                    TableCell(wanted if standing.verdict == "undecided" else "", more),
                ]
            )
        header = [kind, "accuracy (%)", "behind the best", "corrected p", "verdict", "more seeds"]
        note = "± is a 95% interval for that row alone. The verdict is corrected for all pairs."
        return Table(title, header, rows, note=note + (factorial.note if factorial else ""))
