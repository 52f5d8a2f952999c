"""A table as plain text in rows and columns, which any format can draw."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedbench.report.cell_result import CellResult
from fedbench.utils.text import short


class TableCell(NamedTuple):
    text: str
    value: float | None = None  # to sort by, where it is a figure
    is_best: bool = False
    cell: CellResult | None = None  # whose runs it comes from
    follows: str = ""  # "rounds" or "tms", if it moves with the target


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[TableCell]]  # the first of each row names it
    is_headline: bool = False  # a sweep prints only these
    note: str = ""

    def texts(self, escape: Callable[[str], str], bold: Callable[[str], str]) -> list[list[str]]:
        """The header, then the rows."""
        return [list(map(escape, self.header))] + [
            [bold(escape(each.text)) if each.is_best else escape(each.text) for each in row]
            for row in self.rows
        ]


def matrix(
    title: str,
    cells: Sequence[CellResult],
    table_cell: Callable[[CellResult], TableCell],
    cost: Callable[[CellResult], float] | None = None,
    *,
    with_parameters: bool = False,
) -> Table:
    """Architectures by algorithms. With a `cost`, it is a headline, in order of each row's best."""

    def rank(cell: CellResult) -> float:
        return cost(cell) if cost and cell.is_ranked else math.inf

    def shown(cell: CellResult | None) -> TableCell:
        if cell is None:
            return TableCell("not run", math.nan)
        is_best = math.isfinite(best) and math.isclose(rank(cell), best)
        return table_cell(cell)._replace(is_best=is_best, cell=cell)

    algorithms = list(dict.fromkeys(cell.record.labels.algorithm for cell in cells))
    by_architecture: dict[str, dict[str, CellResult]] = defaultdict(dict)
    for cell in cells:
        by_architecture[cell.record.labels.architecture][cell.record.labels.algorithm] = cell
    best, rows = min(map(rank, cells)), []
    for name in sorted(by_architecture, key=lambda n: min(map(rank, by_architecture[n].values()))):
        row, own = [TableCell(name)], by_architecture[name]
        if with_parameters:
            sizes = sorted({cell.record.parameters for cell in own.values()})
            row.append(TableCell(", ".join(map(short, sizes)), sizes[0]))
        rows.append(row + [shown(own.get(algorithm)) for algorithm in algorithms])
    header = ["architecture", *["parameters"] * with_parameters, *algorithms]
    return Table(title, header, rows, is_headline=cost is not None)
