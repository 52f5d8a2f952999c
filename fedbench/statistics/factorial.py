"""The largest part of a table that has every architecture with every algorithm, on equal seeds.

Means over a row or a column are fair only in such a part, and so are the shares of variation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fedbench.metrics.predictions import Floats
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import variation
from fedbench.statistics.over_groups import judge_groups
from fedbench.statistics.verdicts import Judgement


@dataclass(frozen=True)
class Factorial:
    cells: list[list[CellResult]]  # It has a row for each architecture.
    seeds: list[int]  # With folds, these are the folds.
    left_out: list[CellResult]  # Their row or column has a gap.
    alone: list[CellResult]  # These are left out because their clients train alone.
    repeats: list[CellResult] = field(default_factory=list)  # One cell of each dropped column.

    @cached_property
    def scores(self) -> Floats:
        """Its axes are architecture, algorithm and seed."""
        rows = []
        for row in self.cells:
            rows.append([[cell.scores[seed] for seed in self.seeds] for cell in row])
        return np.array(rows)

    @property
    def is_fair(self) -> bool:
        """To leave out an entry that lost a seed would flatter its row and column."""
        return all(cell.has_scores for cell in self.left_out)

    @cached_property
    def shares(self) -> dict[str, float]:
        """The share of the variation that has each source. It is empty if nothing varies."""
        rows = []
        for row in self.cells:
            rows.append([[cell.measured_scores[seed] for seed in self.seeds] for cell in row])
        measured = np.array(rows)
        return variation(measured) if np.ptp(measured) else {}

    def without_repeats(self) -> "Factorial":
        """Drop each algorithm that has all the scores of an earlier one, unless one would be left.

        Without BatchNorm, FedBN is FedAvg. To count it twice would make algorithms seem alike.
        """
        kept: list[int] = []
        repeats = []
        for column, cell in enumerate(self.cells[0]):
            scores = self.scores[:, column]
            if any(np.array_equal(scores, self.scores[:, earlier]) for earlier in kept):
                repeats.append(cell)
            else:
                kept.append(column)
        if len(kept) < 2:
            return self
        cells = [[row[column] for column in kept] for row in self.cells]
        return replace(self, cells=cells, repeats=repeats)

    def groups(self, kind: str) -> list[list[CellResult]]:
        """Return the cells of each architecture, or of each algorithm."""
        if kind == "architecture":
            return self.cells
        return [list(column) for column in zip(*self.cells, strict=True)]

    def seed_means(self, kind: str) -> Floats:
        """Return the mean score of each of `groups`, for each seed."""
        return np.asarray(self.scores.mean(axis=1 if kind == "architecture" else 0))

    def judge(self, kind: str, steps: int) -> list[Judgement]:
        groups = self.groups(kind)
        signed_means = groups[0][0].metric.sign * self.seed_means(kind)
        entries = [dict(zip(self.seeds, means, strict=True)) for means in signed_means]
        results = judge_groups(groups, entries, steps)
        if self.is_fair:
            return results
        return [Judgement("no claim", judgement.gap) for judgement in results]


def complete_factorial(cells: Sequence[CellResult]) -> Factorial | None:
    """Drop the rows or the columns that have gaps. Return None if less than 2 × 2 is left."""
    # On all clients' images, training alone is so far behind that it would hide the differences
    # between federated algorithms. On a client's own images it is a real rival.
    alone = []
    rivals = []
    for cell in cells:
        if cell.trains_alone and not cell.metric.is_of_clients:
            alone.append(cell)
        elif not cell.is_pooled:
            rivals.append(cell)

    ranked = {}
    for cell in rivals:
        if cell.is_ranked:
            ranked[cell.record.labels.architecture, cell.record.labels.algorithm] = cell
    rows = list(dict.fromkeys(row for row, _ in ranked))
    columns = list(dict.fromkeys(column for _, column in ranked))
    whole_rows = [row for row in rows if all((row, column) in ranked for column in columns)]
    whole_columns = [column for column in columns if all((row, column) in ranked for row in rows)]
    choices = [(rows, whole_columns), (whole_rows, columns)]
    choices = [choice for choice in choices if min(map(len, choice)) > 1]
    if not choices:
        return None
    rows, columns = max(choices, key=lambda choice: len(choice[0]) * len(choice[1]))

    grid = [[ranked[row, column] for column in columns] for row in rows]
    kept = {cell for row in grid for cell in row}
    seeds = sorted(set.intersection(*(set(cell.scores) for cell in kept)))
    if not seeds:
        return None
    return Factorial(grid, seeds, [cell for cell in rivals if cell not in kept], alone)
