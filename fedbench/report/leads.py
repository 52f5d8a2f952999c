"""One side's paired lead over another, which comparisons and claims are both judged by."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fedbench.report.cell_result import CellResult
from fedbench.report.statistics import ALPHA, BySeed, Estimate, paired
from fedbench.report.verdict_tables import rounds_by_seed

Verdict = Literal["better", "worse", "equivalent", "undecided"]


class Side(NamedTuple):
    scores: BySeed  # Higher is better.
    resolution: float
    is_whole: bool  # No seed was lost, which would flatter it.
    is_exact: bool = True  # No seed missed the target, which flatters it too.
    looks: int = 1


class Lead(NamedTuple):
    gap: Estimate
    can_be_ahead: bool
    can_be_behind: bool
    looks: int  # Sequential seeds widen the interval.

    def interval(self, tests: int = 1) -> tuple[float, float]:
        margin = self.gap.margin_at(ALPHA / self.looks / tests)
        return self.gap.mean - margin, self.gap.mean + margin

    def verdict(self, margin: float = 0.0) -> Verdict:
        low, high = self.interval()
        if self.can_be_ahead and self.can_be_behind and -margin <= low <= high <= margin:
            return "equivalent"
        if self.can_be_ahead and low > 0:
            return "better"
        return "worse" if self.can_be_behind and high < 0 else "undecided"


def side_of(cell: CellResult, measure: str = "score") -> Side:
    """`measure` is "score", "rounds" or "tms"."""
    looks = len(cell.record.looks) or 1
    if measure == "score":
        return Side(cell.signed_scores, cell.resolution, cell.has_scores, looks=looks)
    unit = cell.record.message_size if measure == "tms" else 1
    scores = {seed: -unit * rounds for seed, rounds in rounds_by_seed(cell).items()}
    is_whole = cell.is_whole and not math.isnan(cell.rounds_to_target)
    resolution = unit * cell.record.settings["train"]["eval_every"]
    # A model that only guesses may be at the target from the start, and has won nothing by that.
    is_exact = cell.reached == len(cell.runs) and not (cell.predicts_one_class or cell.only_guesses)
    return Side(scores, resolution, is_whole, is_exact, looks)


def combined(sides: Sequence[Side], weights: Sequence[float]) -> Side:
    """Return their weighted sum, on the seeds that all have."""
    seeds = set(sides[0].scores).intersection(*(side.scores for side in sides))
    pairs = list(zip(sides, weights, strict=True))
    return Side(
        {seed: sum(weight * side.scores[seed] for side, weight in pairs) for seed in sorted(seeds)},
        max(side.resolution for side in sides),
        all(side.is_whole for side in sides),
        all(side.is_exact for side in sides),
        max(side.looks for side in sides),
    )


def lead_of(first: Side, second: Side) -> Lead:
    gap = paired(first.scores, second.scores, max(first.resolution, second.resolution))
    is_whole = first.is_whole and second.is_whole
    looks = max(first.looks, second.looks)
    return Lead(gap, is_whole and first.is_exact, is_whole and second.is_exact, looks)
