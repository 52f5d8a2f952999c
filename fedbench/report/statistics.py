"""Pure functions that test whether a difference exceeds seed noise. See docs/statistics.md."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

ALPHA, POWER, MAX_SEEDS = 0.05, 0.8, 100

BySeed = Mapping[int, float]


class Estimate(NamedTuple):
    mean: float
    n: int
    sd: float
    # The values move in steps of this size, so a few of them can be equal by chance.
    resolution: float = 0.0

    @property
    def spread(self) -> float:
        return max(self.sd, self.resolution / 2)

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval. It is NaN for one seed."""
        return quantile(self.n - 1) * self.spread / math.sqrt(self.n) if self.n > 1 else math.nan


class Standing(NamedTuple):
    verdict: Literal["best", "undecided", "worse", "no claim"]
    gap: Estimate | None = None  # This is the distance behind the best, paired by seed.
    p: float = math.nan  # The p-value is corrected for all pairs.
    # About this many more seeds would decide the verdict. It is infinite if too many are needed.
    more_seeds: float = math.nan


@cache
def quantile(degrees: int, alpha: float = ALPHA) -> float:
    return float(stdtrit(degrees, 1 - alpha / 2))


def estimate(values: Sequence[float], resolution: float = 0.0) -> Estimate:
    n = len(values)
    mean = math.fsum(values) / n if n else math.nan
    squares = math.fsum((value - mean) ** 2 for value in values)
    return Estimate(mean, n, math.sqrt(squares / (n - 1)) if n > 1 else math.nan, resolution)


def paired(first: BySeed, second: BySeed, resolution: float = 0.0) -> Estimate:
    """Estimate `first` minus `second`, over the seeds that both have."""
    return estimate([first[seed] - second[seed] for seed in first if seed in second], resolution)


def standings(entries: Sequence[BySeed], resolution: float = 0.0) -> list[Standing]:
    """Compare each entry with the one that has the highest mean, by a paired t-test.

    The best entry is chosen from the data, so the Bonferroni correction covers every pair.
    """
    if not entries:
        return []
    best = int(np.argmax([estimate(list(entry.values())).mean for entry in entries]))
    pairs = math.comb(len(entries), 2)
    return [
        Standing("best")
        if at == best
        else _against(paired(entries[best], entry, resolution), pairs)
        for at, entry in enumerate(entries)
    ]


def _against(gap: Estimate, pairs: int) -> Standing:
    if gap.n < 2:
        return Standing("no claim", gap if gap.n else None)
    size = abs(gap.mean) / gap.spread if gap.spread else math.inf if gap.mean else 0.0
    p = min(1.0, pairs * 2 * float(stdtr(gap.n - 1, -size * math.sqrt(gap.n))))
    if p < ALPHA:  # An entry can lead on the shared seeds if the best entry also has other seeds.
        return Standing("worse" if gap.mean > 0 else "no claim", gap, p)
    enough = np.flatnonzero(size >= _detectable(pairs)[gap.n + 1 :])
    return Standing("undecided", gap, p, float(enough[0] + 1) if len(enough) else math.inf)


@cache
def _detectable(pairs: int) -> NDArray[np.float64]:
    """Approximate the smallest detectable gap, in standard deviations, for each seed count."""
    seeds = np.arange(MAX_SEEDS + 1).clip(2)
    needed = stdtrit(seeds - 1, 1 - ALPHA / 2 / pairs) + stdtrit(seeds - 1, POWER)
    return np.asarray(needed / np.sqrt(seeds))


def variation(values: NDArray[np.float64]) -> dict[str, float]:
    """Split the sum of squares of an architectures × algorithms × seeds array into shares."""
    centred = values - values.mean()
    cells = centred.mean(2, keepdims=True)
    rows, columns = cells.mean(1, keepdims=True), cells.mean(0, keepdims=True)
    parts = {
        "architecture": rows,
        "algorithm": columns,
        "interaction": cells - rows - columns,
        "seed": centred - cells,
    }
    total = np.mean(centred**2)
    return {name: float(np.mean(part**2) / total) for name, part in parts.items()}


def variation_by_chance(shape: tuple[int, ...], seed_share: float) -> dict[str, float]:
    """Return the shares that seed noise alone would give: the same for each degree of freedom."""
    rows, columns, seeds = shape
    each = seed_share / (rows * columns * (seeds - 1))
    return {
        "architecture": each * (rows - 1),
        "algorithm": each * (columns - 1),
        "interaction": each * (rows - 1) * (columns - 1),
    }


def agreement(first: Sequence[float], second: Sequence[float]) -> float:
    """Return Kendall's tau-b, or NaN if either list is all ties. Missed targets tie for last."""
    from scipy.stats import kendalltau  # This import is slow.

    if len(set(first)) < 2 or len(set(second)) < 2:
        return math.nan
    return float(kendalltau(np.nan_to_num(first), np.nan_to_num(second)).statistic)


def pareto_front(costs: Sequence[float], gains: Sequence[float]) -> list[int]:
    """Return the indices of the points that no other beats in both, the cheapest first."""
    front: list[int] = []
    for index in sorted(range(len(costs)), key=lambda at: (costs[at], -gains[at])):
        if not front or gains[index] > gains[front[-1]]:
            front.append(index)
    return front
