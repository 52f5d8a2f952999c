"""The verdict on a pair of entries, and on an entry among its rivals.

Both are read from one table's pair tests, so they cannot disagree. An entry is worse exactly if
some rival that can win is better than it. Higher scores are better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedbench.metrics.predictions import Floats, Mask
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import ALPHA, BySeed, MeanEstimate, estimate, paired
from fedbench.statistics.pair_tests import (
    ALONE_SHARE,
    MAX_SEEDS,
    PairTests,
    pair_tests,
    score_matrix,
)

POWER = 0.8  # `more_seeds` would detect a gap with this probability.

# Why a verdict seems to disagree with the interval of its gap:
# - "many entries": the interval excludes zero, but the table's corrected test does not.
# - "test sample": the seeds decide it, but another test sample might not.
# - "pooled noise": the table's test decides it, although the interval includes zero.
Doubt = Literal["", "many entries", "test sample", "pooled noise"]


class Difference(NamedTuple):
    """The first of two entries against the second."""

    gap: MeanEstimate | None  # It is first minus second on their shared seeds, if they have any.
    verdict: Literal["better", "worse", "undecided", "no claim"]
    p: float = math.nan  # The p-value is corrected for the number of entries and of steps.
    doubt: Doubt = ""


class Judgement(NamedTuple):
    """One entry against all its rivals."""

    verdict: Literal["best", "undecided", "worse", "no claim"]
    gap: MeanEstimate | None = None  # This is the distance behind the best, which has none itself.
    p: float = math.nan  # It is that of the pair with `rival`, or else with the best.
    # About this many more seeds would decide the verdict. It is infinite if too many are needed.
    more_seeds: float = math.nan
    rival: CellResult | None = None  # It shows a cell to be worse. Plain numbers have none.
    doubt: Doubt = ""


@dataclass(frozen=True)
class TableVerdicts:
    """The verdicts of one table, whose entries are known by their index."""

    entries: Sequence[BySeed]
    resolution: float
    tests: PairTests
    # At [i, j], it tells whether i's lead over j would survive another test sample.
    find_surviving_leads: Callable[[], Mask] | None = None

    def between(self, first: int, second: int) -> Difference:
        gap = shared_gap(self.entries[first], self.entries[second], self.resolution)
        p_ahead = float(self.tests.p_values[first, second])
        p_behind = float(self.tests.p_values[second, first])
        if gap is None or math.isnan(p_ahead):
            return Difference(gap, "no claim")

        if p_ahead < ALPHA:
            if not self._survives(first, second):
                return Difference(gap, "undecided", p_ahead, "test sample")
            return Difference(gap, "better", p_ahead, _doubt_of_lead(gap.mean, gap.margin))
        if p_behind < ALPHA:
            if not self._survives(second, first):
                return Difference(gap, "undecided", p_behind, "test sample")
            return Difference(gap, "worse", p_behind, _doubt_of_lead(-gap.mean, gap.margin))
        doubt: Doubt = "many entries" if abs(gap.mean) > gap.margin else ""
        return Difference(gap, "undecided", min(p_ahead, p_behind), doubt)

    def best_of(self, rivals: Sequence[int]) -> int:
        """With unlike seeds, the highest mean can be behind on the seeds that it shares."""
        is_beaten = np.asarray((self.tests.p_values[np.ix_(rivals, rivals)] < ALPHA).any(0))
        unbeaten = [rival for rival, beaten in zip(rivals, is_beaten, strict=True) if not beaten]
        return max(unbeaten or rivals, key=self.means.__getitem__)

    def judge(self, entry: int, best: int, is_rival: Mask) -> tuple[Judgement, int | None]:
        """Return the entry's judgement, and the rival that shows it to be worse."""
        if entry == best:
            return Judgement("best"), None
        from_best = self.between(best, entry)
        gap = from_best.gap
        if from_best.verdict == "better":
            return Judgement("worse", gap, from_best.p, doubt=from_best.doubt), best

        p_values = self.tests.p_values[:, entry]
        ahead_on_seeds = np.flatnonzero(is_rival & (p_values < ALPHA)).tolist()
        for rival in sorted(ahead_on_seeds, key=p_values.__getitem__):
            if self._survives(rival, entry):
                from_rival = self.between(rival, entry)
                return Judgement("worse", gap, from_rival.p, doubt=from_rival.doubt), rival

        if gap is None or from_best.verdict == "no claim" or not is_rival[entry]:
            return Judgement("no claim", gap), None
        if ahead_on_seeds:
            return Judgement("undecided", gap, from_best.p, doubt="test sample"), None
        if not self._survives(best, entry):  # More seeds would leave it undecided.
            return Judgement("undecided", gap, from_best.p, doubt=from_best.doubt), None
        noise = math.sqrt(self.tests.variances[entry] + self.tests.variances[best])
        more_seeds = _more_seeds(gap, noise, self.tests.comparisons)
        if not math.isnan(more_seeds):
            alone = _more_seeds(gap, gap.sd, round(self.tests.comparisons / ALONE_SHARE))
            more_seeds = min(more_seeds, alone)
        return Judgement("undecided", gap, from_best.p, more_seeds, doubt=from_best.doubt), None

    @cached_property
    def means(self) -> list[float]:
        return [estimate(list(entry.values())).mean for entry in self.entries]

    @cached_property
    def _surviving_leads(self) -> Mask | None:
        if self.find_surviving_leads is None:
            return None
        return self.find_surviving_leads()

    def _survives(self, ahead: int, behind: int) -> bool:
        return self._surviving_leads is None or bool(self._surviving_leads[ahead, behind])


def judgements(
    entries: Sequence[BySeed],
    resolution: float = 0.0,
    *,
    can_win: Sequence[bool] | None = None,
    steps: int = 1,
) -> list[Judgement]:
    """Judge plain numbers. An entry that cannot win, as one that guesses, makes no other worse.

    The scores move in steps of `resolution`. The 5% of error is shared among `steps` such calls.
    """
    if can_win is None:
        can_win = [True] * len(entries)
    is_rival = np.array(can_win, bool)
    if not is_rival.any():
        return [Judgement("no claim")] * len(entries)
    tests = pair_tests(score_matrix(entries), resolution, is_rival, len(entries), steps)
    verdicts = TableVerdicts(entries, resolution, tests)
    best = verdicts.best_of(np.flatnonzero(is_rival).tolist())
    return [verdicts.judge(entry, best, is_rival)[0] for entry in range(len(entries))]


def shared_gap(first: BySeed, second: BySeed, resolution: float) -> MeanEstimate | None:
    """Return first minus second, or None if they share no seed."""
    gap = paired(first, second, resolution)
    return gap if gap.n else None


def _doubt_of_lead(lead: float, margin: float) -> Doubt:
    return "" if lead > margin else "pooled noise"


def _more_seeds(gap: MeanEstimate, noise: float, comparisons: int) -> float:
    """Return how many more seeds would detect this gap, or infinity beyond `MAX_SEEDS`."""
    if math.isnan(noise):
        return math.nan
    noise = max(noise, gap.resolution / 2)
    if not noise:
        return math.inf
    effect_size = abs(gap.mean) / noise
    is_enough = effect_size >= _detectable_sizes(comparisons)[gap.n + 1 :]
    if not is_enough.any():
        return math.inf
    return float(is_enough.argmax() + 1)


@cache
def _detectable_sizes(comparisons: int) -> Floats:
    """Approximate the smallest detectable gap, in standard deviations, for each seed count."""
    seeds = np.arange(MAX_SEEDS + 1).clip(2)
    needed_t = stdtrit(seeds - 1, 1 - ALPHA / comparisons) + stdtrit(seeds - 1, POWER)
    return np.asarray(needed_t / np.sqrt(seeds))
