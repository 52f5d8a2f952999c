"""The figures of the score against a number: one that a spec's `grid` varies, or the label skew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from matplotlib.transforms import ScaledTranslation

from fedbench.report.leaderboards import Leaderboard, Report
from fedbench.report.names import ENTRY_KINDS, Names, short_labels
from fedbench.report.plots.layout import PAD, POINT, Chart, Sheet, width_of
from fedbench.report.plots.selection import (
    MAX_LINES,
    Scale,
    Selection,
    far_behind,
    interval_of,
    main_kind,
    not_drawn,
    notes_on_seeds,
    off_the_scale,
    scale_of_scores,
    tagged,
    with_scores,
)
from fedbench.report.plots.style import FAINT_INK, Look, line_look
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.grouping import mean_ks
from fedbench.store.records import RunRecord
from fedbench.utils.text import slug

DODGE = 1.5 * POINT  # Lines stand this far apart, so that their intervals can be seen.
LOGARITHMIC_GRID_FROM = 20  # This is the ratio of the largest value to the smallest above 0.
_BEST_LOOK: Look = {"color": FAINT_INK, "linestyle": "--", "linewidth": 0.8}

Trend = dict[CellResult, float]  # The cells of one line, each with its place on the axis.


def _draw_trend(axes: Axes, trend: Trend, label: str, index: int, lines: int) -> None:
    """A cell without a score leaves a gap in the line."""
    cells = sorted(trend, key=trend.__getitem__)
    places = [trend[cell] for cell in cells]
    scores = [cell.metric.scale * cell.score for cell in cells]
    shift = DODGE * (index - (lines - 1) / 2)
    moved = axes.transData + ScaledTranslation(shift, 0, axes.figure.dpi_scale_trans)
    look = line_look(index)
    axes.plot(places, scores, label=label, transform=moved, **look)

    # All the intervals are one line, which NaN breaks into bars.
    ends = np.array([(*interval_of(cell), np.nan) for cell in cells])
    if cells[0].metric.is_percent:
        ends = ends.clip(0, 100)
    ends = ends.clip(*axes.get_ylim()).ravel()
    axes.plot(np.repeat(places, 3), ends, color=look["color"], linewidth=0.7, transform=moved)


def _scale_of(
    cells: Sequence[CellResult], boards: Sequence[Leaderboard]
) -> tuple[Scale, list[CellResult]]:
    """Return the scale and the cells that are off it. In percent, a deep fall is the finding."""
    scored = with_scores(cells)
    metric = scored[0].metric
    far = []
    if not metric.is_percent:
        far = far_behind(scored, [board.ranking.best for board in boards])
    scale = scale_of_scores([cell for cell in scored if cell not in far], metric)
    return scale, [cell for cell in far if not scale.holds(cell.score)]


def _best_first(boards: Sequence[Leaderboard]) -> list[CellResult]:
    """Return each leaderboard's best, then each one's second best, and so on."""
    by_rank = zip_longest(*(board.best_first for board in boards))
    return [cell for cell in chain.from_iterable(by_rank) if cell]


# The label skew.


def skew_charts(report: Report, board: Leaderboard) -> Iterator[Chart]:
    """The figure spans the leaderboards with the same data. The first of them gets it."""
    boards = [other for other in report.boards if other.whole in board.related]
    if len(boards) < 2 or board is not boards[0]:
        return
    skews: Trend = {}
    for related in boards:
        skews |= dict.fromkeys(related.cells, mean_ks(related.cells))
    trends: dict[str, Trend] = defaultdict(dict)
    for cell in _best_first(boards):
        trends[cell.name][cell] = skews[cell]

    # One cell stands for each entry.
    entries = list({cell.name: cell for cell in skews}.values())
    names = Names(entries, entries)
    best_first = []
    single = []
    for trend in trends.values():
        cell = next(iter(trend))
        if len(trend) == 1:
            single.append(names.entry(cell))
        elif with_scores(trend):
            best_first.append(cell)
    if not best_first:
        return
    selection = Selection(names, best_first, main_kind(names))
    cells = [cell for entry in selection.cells for cell in trends[entry.name]]
    scale, far = _scale_of(cells, boards)

    def name_of(cell: CellResult) -> str:
        return f"{names.entry(cell)} on {cell.record.labels.partition}"

    def draw(sheet: Sheet) -> None:
        heading = scale.label(board.metric.heading)
        panels = sheet.add_shared_panels(selection.panels, "label skew (KS)", heading)
        scale.apply(panels)
        _set_places(panels[0], [round(skews[cell], 2) for cell in cells], sheet.panel_width)
        for entry in selection.cells:
            axes = panels[selection.panel_of(entry)]
            line = selection.line_of(entry)
            _draw_trend(axes, trends[entry.name], selection.lines[line], line, len(selection.lines))
        for line, label in enumerate(selection.lines):
            sheet.add_to_legend(label, **line_look(line))

    notes = [*selection.notes(), *not_drawn("since it has only one partition", single)]
    notes += [*notes_on_seeds(skews, cells, name_of), *off_the_scale(far, name_of), *scale.notes()]
    description = (
        f"{board.metric.opening(board.metric.title)} against the label skew, with 95% intervals."
    )
    yield Chart("skew", description, notes, draw)


def _set_places(axes: Axes, places: Sequence[float], panel_width: float) -> None:
    """Put ticks at the places that were tried, as far as their labels have room."""
    values = sorted(set(places))
    transform = axes.xaxis.get_transform()
    positions = transform.transform(np.array(values))
    pad = 0.08 * np.ptp(positions) or 0.05
    limits = np.array([positions[0] - pad, positions[-1] + pad])
    axes.set_xlim(*transform.inverted().transform(limits))

    ticks = {}
    free_from = -np.inf
    for value, inches in zip(values, positions * panel_width / np.ptp(limits), strict=True):
        label = f"{value:g}"
        if inches - width_of(label) / 2 >= free_from:
            ticks[value] = label
            free_from = inches + width_of(label) / 2 + PAD
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.xaxis.set_minor_locator(NullLocator())


# A grid.


def grid_charts(report: Report, board: Leaderboard) -> Iterator[Chart]:
    """A grid over the data spans several leaderboards. The first of them gets its figure."""
    for key in dict.fromkeys(key for cell in board.cells for key in cell.record.grid):
        boards = [board]
        if len(_grid_values(board, key)) == 1:
            boards = [other for other in report.boards if _grid_values(other, key)]
        if boards[0] is board:
            yield from _grid_chart(boards, key)


def _grid_values(board: Leaderboard, key: str) -> set[float]:
    return {cell.record.grid[key] for cell in board.cells if key in cell.record.grid}


def _grid_chart(boards: Sequence[Leaderboard], key: str) -> Iterator[Chart]:
    option = key.partition(".")[2]
    metric = boards[0].metric
    title, all_trends = _grid_trends(_best_first(boards), key)
    if not all_trends:
        return
    trends = dict(list(all_trends.items())[:MAX_LINES])
    point_names: dict[CellResult, str] = {}
    for label, trend in trends.items():
        point_names |= {cell: f"{label} at {option}={value:g}" for cell, value in trend.items()}
    cells = list(point_names)

    # A best entry that lacks this number is a level to compare with.
    best = boards[0].ranking.best
    levels = [best] if best and len(boards) == 1 and best not in cells else []
    scale, far = _scale_of([*cells, *levels], boards)
    if title and levels:
        title = f"Solid lines: {title}"

    notes = not_drawn("for lack of room", list(all_trends)[MAX_LINES:])
    covered = set(levels).union(*all_trends.values())
    others = []
    for board in boards:
        others += [board.names.entry(cell) for cell in board.cells if cell not in covered]
    notes += not_drawn(f"since {option} is not varied", others)
    notes += notes_on_seeds(cells, cells, point_names.__getitem__)
    notes += [*off_the_scale(far, point_names.__getitem__), *scale.notes()]

    def draw(sheet: Sheet) -> None:
        (axes,) = sheet.add_shared_panels([title], option, scale.label(metric.heading))
        scale.apply([axes])
        values = [cell.record.grid[key] for cell in cells]
        _set_grid_scale(axes, values)
        _set_places(axes, values, sheet.panel_width)
        # The lines have the order of the spec, and so the colours that they have elsewhere.
        labels = sorted(trends, key=lambda label: _position(trends[label]))
        for index, label in enumerate(labels):
            _draw_trend(axes, trends[label], label, index, len(trends))
            if len(trends) > 1 or levels:
                sheet.add_to_legend(label, **line_look(index))
        for cell in levels:
            label = f"best: {tagged(boards[0].names.entry(cell), cell)}"
            axes.axhline(metric.scale * cell.score, label=label, **_BEST_LOOK)
            sheet.add_to_legend(label, **_BEST_LOOK)

    description = f"{metric.opening(metric.title)} against {key}, with 95% intervals."
    yield Chart(f"grid-{slug(key)}", description, notes, draw)


def _position(trend: Trend) -> int:
    return min(cell.record.position for cell in trend)


def _set_grid_scale(axes: Axes, values: Sequence[float]) -> None:
    """Values such as 0, 0.01, 0.1 and 1 stand evenly, with 0 one step before the next."""
    smallest = min((value for value in values if value > 0), default=0)
    if min(values) < 0 or not 0 < LOGARITHMIC_GRID_FROM * smallest <= max(values):
        return
    if min(values) == 0:
        axes.set_xscale("symlog", linthresh=smallest, linscale=0.9)
    else:
        axes.set_xscale("log")
    axes.set_xlabel(f"{axes.get_xlabel()}, log scale")


def _grid_trends(best_first: Sequence[CellResult], key: str) -> tuple[str, dict[str, Trend]]:
    """Group the cells that differ in this number alone. Return what all share, and each line."""
    groups: dict[object, Trend] = defaultdict(dict)
    for cell in best_first:
        if key in cell.record.grid:
            groups[_without_option(cell.record, key).labels][cell] = cell.record.grid[key]
    lines = []
    for trend in groups.values():
        if len(set(trend.values())) == len(trend) > 1 and with_scores(trend):
            lines.append(trend)
    if not lines:
        return "", {}

    cells = [next(iter(trend)) for trend in lines]
    records = [_without_option(cell.record, key) for cell in cells]
    parts_by_kind = {}
    for kind in (*ENTRY_KINDS, "dataset", "partition", "scenario"):
        short = short_labels(records, kind)
        parts_by_kind[kind] = [short[getattr(record.labels, kind)] for record in records]
    parts_by_kind["algorithm"] = list(map(tagged, parts_by_kind["algorithm"], cells))

    differing = [kind for kind, parts in parts_by_kind.items() if len(set(parts)) > 1]
    shared = [kind for kind in ENTRY_KINDS if kind not in differing]
    trends = {}
    for index, trend in enumerate(lines):
        trends[_joined(parts_by_kind, differing or shared, index)] = trend
    return _joined(parts_by_kind, shared, 0), trends


def _joined(parts_by_kind: Mapping[str, Sequence[str]], kinds: Sequence[str], index: int) -> str:
    return " + ".join(parts_by_kind[kind][index] for kind in kinds)


def _without_option(record: RunRecord, key: str) -> RunRecord:
    """A label shows each value of a grid. The algorithm's shows those of `train`."""
    section, _, option = key.partition(".")
    kind = "algorithm" if section == "train" else section
    label = record.label_parts.of(kind)
    varied = key if key in label.options else option
    options = {name: text for name, text in label.options.items() if name != varied}
    label = replace(label, options=options)
    if label.weights:  # Each size has weights of its own.
        label = replace(label, weights=replace(label.weights, digest=""))
    return record.model_copy(update={"label_parts": record.label_parts.with_label(kind, label)})
