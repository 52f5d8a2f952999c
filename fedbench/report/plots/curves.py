"""The figures that follow a run: the metric's curves, and the clients' drift."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from fedbench.metrics.predictions import Floats, mean_of_known, ratio
from fedbench.report.answer import shared_label
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.plots.layout import Chart, Sheet
from fedbench.report.plots.selection import (
    LOGARITHMIC_FROM,
    MAX_LINES,
    Scale,
    Selection,
    far_behind,
    main_kind,
    not_drawn,
    notes_on_seeds,
    off_the_scale,
    tagged,
    with_scores,
)
from fedbench.report.plots.style import FAINT_INK, Look, line_look
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import estimate
from fedbench.store.records import SIMULATED_SECONDS
from fedbench.store.runs import StoredRun

TIME_CURVES = "time-curves"
_TARGET_LOOK: Look = {"color": FAINT_INK, "linestyle": "--", "linewidth": 0.8}
_STOPPED_NOTE = "A mean ends where its first run stopped. Thin lines are the runs that went on."
_CHOSEN_NOTE = "The tables score the round that validation chose, which need not be the last."

ValuesOf = Callable[[StoredRun], ArrayLike]  # It gives a run's value at each evaluated round.


class MeanCurve:
    """The mean over a cell's seeds, at the rounds where every run has a value.

    A mean over the runs that are left would jump whenever one of them stops.
    """

    def __init__(self, runs: Sequence[StoredRun], values_of: ValuesOf) -> None:
        all_rounds = np.unique(np.concatenate([run.state.curve["round"] for run in runs]))
        table = np.full((len(runs), len(all_rounds)), np.nan)
        for row, run in enumerate(runs):
            table[row, all_rounds.searchsorted(run.state.curve["round"])] = values_of(run)
        is_common = np.isfinite(table).all(axis=0)
        self.rounds = all_rounds[is_common]

        # A seed's folds are one draw, so they are averaged first.
        seeds = np.array([run.seed for run in runs])
        common = table[:, is_common]
        self._by_seed = np.array([common[seeds == seed].mean(axis=0) for seed in np.unique(seeds)])
        self.means: Floats = self._by_seed.mean(axis=0)

        # Each tail holds the rounds and values of one run, from the mean's last round on.
        self.tails: list[tuple[Floats, Floats]] = []
        is_late = all_rounds >= self.rounds.max(initial=0)
        for values in table:
            is_in_tail = is_late & np.isfinite(values)
            if is_in_tail.sum() > 1:
                self.tails.append((all_rounds[is_in_tail], values[is_in_tail]))

    def in_time(self, runs: Sequence[StoredRun]) -> "MeanCurve":
        """Return a copy that has each round at its mean simulated time, and has no tails."""
        times = MeanCurve(runs, lambda run: run.state.column(SIMULATED_SECONDS))
        timed = copy.copy(self)
        timed.rounds = np.interp(self.rounds, times.rounds, times.means)
        timed.tails = []
        return timed

    def bounds(self, resolution: float) -> Floats:
        """Return the two ends of the 95% interval at each round. They are NaN for one seed."""
        margins = [estimate(seeds, resolution).margin for seeds in self._by_seed.T.tolist()]
        return np.array([self.means - margins, self.means + margins])

    def draw(self, axes: Axes, label: str, index: int, lines: int) -> None:
        look = line_look(index, lines, len(self.rounds))
        axes.plot(self.rounds, self.means, label=label, **look)
        for rounds, values in self.tails:
            axes.plot(rounds, values, color=look["color"], linewidth=0.5, alpha=0.6)

    def values(self) -> Floats:
        return np.concatenate([self.means, *(values for _, values in self.tails)])

    @property
    def last_round(self) -> float:
        return float(max([self.rounds[-1], *(rounds[-1] for rounds, _ in self.tails)]))


def _set_rounds(axes: Axes, curves: Sequence[MeanCurve]) -> None:
    first = min(curve.rounds[0] for curve in curves)
    last = max(curve.last_round for curve in curves)
    pad = 0.04 * (last - first) or 0.5
    axes.set_xlim(first - pad, last + pad)
    locator = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter("{x:z.0f}")


def _set_times(axes: Axes, curves: Sequence[MeanCurve]) -> None:
    """A small model may be done before a large one has begun, which a linear axis would hide."""
    ends = [curve.last_round for curve in curves]
    first = min(curve.rounds[0] for curve in curves)
    if first > 0 and LOGARITHMIC_FROM * min(ends) <= max(ends):
        axes.set_xscale("log")
        axes.set_xlim(first / 1.2, 1.2 * max(ends))
    else:
        axes.set_xlim(0, 1.04 * max(ends) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:zg}")
    axes.xaxis.set_minor_locator(NullLocator())


# The metric.


def curve_charts(board: Leaderboard) -> Iterator[Chart]:
    """With several architectures and several algorithms, each kind has the lines in turn."""
    curves = {}
    without_curve = []
    for cell in with_scores(board.best_first):
        curve = _metric_curve(cell)
        if len(curve.rounds):
            curves[cell] = curve
        else:
            without_curve.append(board.names.entry(cell))
    if not curves:
        return
    notes = not_drawn("since no round has a value from every run", without_curve)
    if board.has_clock:
        timed = {cell: curve.in_time(cell.scored) for cell, curve in curves.items()}
        yield _curve_chart(TIME_CURVES, board, main_kind(board.names), timed, notes)
    yield _curve_chart("curves", board, main_kind(board.names), curves, notes)
    if len(board.names.kinds) > 1 and len(board.cells) > 1:
        yield _curve_chart("algorithm-curves", board, "algorithm", curves, notes)


def _metric_curve(cell: CellResult) -> MeanCurve:
    runs = cell.scored
    return MeanCurve(runs, lambda run: cell.metric.scale * np.array(run.curve(cell.metric), float))


def _curve_chart(
    name: str,
    board: Leaderboard,
    line_kind: str,
    all_curves: Mapping[CellResult, MeanCurve],
    notes: Sequence[str],
) -> Chart:
    metric = board.metric
    selection = Selection(board.names, list(all_curves), line_kind)
    curves = {cell: all_curves[cell] for cell in selection.cells}
    bounds = {cell: curves[cell].bounds(metric.scale * cell.resolution) for cell in curves}

    # Curves in percent climb through most of their range, so none can flatten the others.
    far = [] if metric.is_percent else far_behind(selection.cells, [board.ranking.best])
    near = [cell for cell in curves if cell not in far]
    scale = Scale.around(
        np.concatenate([curves[cell].values() for cell in near]),
        np.hstack([bounds[cell] for cell in near]).T,
        is_percent=metric.is_percent,
    )
    far = [cell for cell in far if not scale.holds(cell.score)]
    for cell in far:  # The edge of a band would show without its line.
        bounds[cell] = np.full_like(bounds[cell], np.nan)

    notes = [*selection.notes(), *notes, *notes_on_seeds(board.cells, curves, board.names.entry)]
    notes += [*off_the_scale(far, board.names.entry), *scale.notes()]
    if any(curve.tails for curve in curves.values()):
        notes.append(_STOPPED_NOTE)
    if any(run.state.chosen_round for cell in curves for run in cell.done):
        notes.append(_CHOSEN_NOTE)
    if math.isfinite(board.target) and not scale.holds(metric.scale * board.target):
        notes.append(f"The target of {metric.target_text(board.target)} is off the scale.")

    axis = "round"
    set_axis = _set_rounds
    if name == TIME_CURVES:
        axis = "simulated seconds"
        set_axis = _set_times
        notes.append("Each round is drawn at its mean time.")

    def draw(sheet: Sheet) -> None:
        panels = sheet.add_shared_panels(selection.panels, axis, scale.label(metric.heading))
        scale.apply(panels)
        set_axis(panels[0], list(curves.values()))
        for index, axes in enumerate(panels):
            bands = []
            for cell in curves:
                if selection.panel_of(cell) == index:
                    line = selection.line_of(cell)
                    curves[cell].draw(axes, selection.lines[line], line, len(selection.lines))
                    bands.append(Band(curves[cell].rounds, bounds[cell], line_look(line)["color"]))
            _draw_bands(axes, bands, scale, is_percent=metric.is_percent)
        for line, label in enumerate(selection.lines):
            sheet.add_to_legend(label, **line_look(line))
        if scale.holds(metric.scale * board.target):
            sheet.add_to_legend("target", **_TARGET_LOOK)
            for axes in panels:
                axes.axhline(metric.scale * board.target, label="target", **_TARGET_LOOK)

    description = (
        f"{metric.opening(metric.title)} by {axis}: the mean over seeds, and its 95% interval."
    )
    return Chart(name, description, notes, draw)


class Band(NamedTuple):
    rounds: Floats
    bounds: Floats
    colour: str


def _draw_bands(axes: Axes, bands: Sequence[Band], scale: Scale, *, is_percent: bool) -> None:
    outlines = []
    colours = []
    for rounds, bounds, colour in bands:
        if np.isnan(bounds).any():
            continue
        if is_percent:
            bounds = bounds.clip(0, 100)
        low, high = bounds.clip(scale.low, scale.high)
        if len(rounds) == 1:
            axes.vlines(rounds, low, high, color=colour, linewidth=0.7)
        outlines.append(np.column_stack([[*rounds, *rounds[::-1]], [*low, *high[::-1]]]))
        colours.append(colour)
    collection = PolyCollection(outlines, facecolors=colours, alpha=0.15, linewidths=0)
    axes.add_collection(collection, autolim=False)


# The drift.


def _drift_share(run: StoredRun) -> Floats:
    """Drift is a share of an update, since models differ in scale."""
    drift = np.array(run.state.column("drift"), float)
    return ratio(drift, np.array(run.state.column("update_norm"), float))


_DRIFT_PANELS: dict[str, ValuesOf] = {
    "agreement of updates": lambda run: run.state.column("agreement"),
    "drift, as a share of an update": _drift_share,
    "spread of BatchNorm's means": lambda run: run.state.column("batch_norm_spread"),
}


def drift_charts(board: Leaderboard) -> Iterator[Chart]:
    """Architectures are compared under the first algorithm. The best entry is drawn too."""
    names = board.names
    diagnosed = [cell for cell in board.best_first if _is_diagnosed(cell)]
    if not diagnosed:
        return
    in_spec_order = [cell for cell in board.cells if cell in diagnosed]
    compared = in_spec_order
    notes = []
    if main_kind(names) == "architecture":
        algorithm = names.of("algorithm", in_spec_order[0])
        compared = [cell for cell in in_spec_order if names.of("algorithm", cell) == algorithm]
        # The best entry comes last, so that each architecture keeps the colour of its curves.
        compared = list(dict.fromkeys([*compared, diagnosed[0]]))
        if len(compared) < len(diagnosed):
            notes.append(f"Only the entries with {algorithm}, and the best entry, are drawn.")
    best_first = [cell for cell in diagnosed if cell in compared]
    cells = [cell for cell in compared if cell in best_first[:MAX_LINES]]

    notes += not_drawn("for lack of room", [names.entry(cell) for cell in best_first[MAX_LINES:]])
    unknown = [cell for cell in board.cells if cell not in diagnosed]
    if unknown:
        notes.append(f"Not drawn, since no agreement is recorded: {names.listed(unknown)}.")
    notes += notes_on_seeds([], cells, names.entry)

    panels = {}
    for heading, values_of in _DRIFT_PANELS.items():
        curves = {cell: MeanCurve(cell.done, values_of) for cell in cells}
        curves = {cell: curve for cell, curve in curves.items() if len(curve.rounds)}
        if curves:
            panels[heading] = curves
    if any(curve.tails for curves in panels.values() for curve in curves.values()):
        notes.append(_STOPPED_NOTE)
    labels = {cell: tagged(names.entry(cell), cell) for cell in cells}
    if panels:
        description = "How the clients' updates part. An agreement of 1 is one direction."
        description = f"{description} {shared_label(board)}".strip()
        yield Chart("drift", description, notes, partial(_draw_drift, labels, panels))


def _is_diagnosed(cell: CellResult) -> bool:
    """A report that was read for its tables has only the last value of each diagnostic."""
    states = [run.state for run in cell.done]
    if any(len(state.column("agreement")) < len(state.column("round")) for state in states):
        return False
    return not math.isnan(cell.mean_of("agreement"))


def _draw_drift(
    labels: Mapping[CellResult, str],
    by_round: Mapping[str, Mapping[CellResult, MeanCurve]],
    sheet: Sheet,
) -> None:
    cells = list(labels)
    by_layer = {cell: _layer_agreement(cell) for cell in cells}
    by_layer = {cell: values for cell, values in by_layer.items() if np.isfinite(values).sum() > 1}
    panels = sheet.add_panels(len(by_round) + bool(by_layer))

    for axes, (heading, curves) in zip(panels, by_round.items(), strict=False):
        values = np.concatenate([curve.values() for curve in curves.values()])
        scale = Scale.around(values, is_percent=False)
        scale.apply([axes])
        _set_rounds(axes, list(curves.values()))
        axes.set(xlabel="round", ylabel=scale.label(heading))
        for cell, curve in curves.items():
            curve.draw(axes, labels[cell], cells.index(cell), len(cells))

    if by_layer:
        axes = panels[-1]
        scale = Scale.around(np.concatenate(list(by_layer.values())), is_percent=False)
        scale.apply([axes])
        axes.set(xlabel="layer", ylabel=scale.label("agreement, over all rounds"))
        axes.set_xticks([0, 1], ["first", "last"])
        for cell, values in by_layer.items():
            look = line_look(cells.index(cell), len(cells), len(values))
            axes.plot(np.linspace(0, 1, len(values)), values, label=labels[cell], **look)
    for index, label in enumerate(labels.values()):
        sheet.add_to_legend(label, **line_look(index))


def _layer_agreement(cell: CellResult) -> Floats:
    rows = [run.state.layer_agreement for run in cell.done if run.state.layer_agreement]
    if not rows:
        return np.zeros(0)
    return mean_of_known(np.array(rows, float).T)
