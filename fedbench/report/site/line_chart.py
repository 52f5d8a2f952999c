"""A line chart in percent of its box. The browser scales the lines, and the text keeps its size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from fedbench.metrics.catalog import Metric

MAX_POINTS = 100


class Series(NamedTuple):
    label: str
    rounds: Sequence[float]
    values: Sequence[float]


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def over(cls, values: Sequence[float], *, integer: bool = False) -> "Axis":
        known = [value for value in values if math.isfinite(value)] or [0, 1]
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=integer)
        ends = locator.nonsingular(min(known), max(known))
        ticks = [round(float(tick), 10) + 0.0 for tick in locator.tick_values(*ends)]
        return cls(ticks[0], max(ticks[-1], ticks[0] + 1e-9), ticks)

    def place(self, value: float) -> float:
        return round(
            100 * (min(max(value, self.low), self.high) - self.low) / (self.high - self.low), 1
        )


class LineChart:
    def __init__(self, series: Sequence[Series], metric: Metric, target: float) -> None:
        self.series, self.metric, self.target = series, metric, metric.scale * target
        self.x = Axis.over([0, *(each for own in series for each in own.rounds)], integer=True)
        self.y = Axis.over([metric.scale * value for own in series for value in own.values])

    def points(self, series: Series) -> str:
        """Return an SVG polyline's points. A long curve is thinned, and keeps its last round."""
        pairs = list(zip(series.rounds, series.values, strict=True))
        pairs = [(x, self.metric.scale * y) for x, y in pairs if math.isfinite(y)]
        pairs = pairs[:: -max(1, math.ceil(len(pairs) / MAX_POINTS))][::-1]
        if len(pairs) == 1:  # Round ends draw two equal points as a dot.
            pairs *= 2
        return " ".join(f"{self.x.place(x):g},{100 - self.y.place(y):.1f}" for x, y in pairs)
