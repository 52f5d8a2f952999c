"""The figures of one leaderboard's final scores: the heat map, the bytes, and each client's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.ticker import EngFormatter

from fedbench.metrics.catalog import CLIENT_ACCURACY
from fedbench.metrics.predictions import Floats
from fedbench.report.leaderboards import Leaderboard
from fedbench.report.plots.layout import LINE_HEIGHT, PAD, Chart, Sheet, fitted, height_of, width_of
from fedbench.report.plots.selection import (
    MAX_NAMED,
    Scale,
    Selection,
    far_behind,
    interval_of,
    main_kind,
    no_room,
    not_drawn,
    notes_on_seeds,
    off_the_scale,
    scale_of_scores,
    tagged,
    usual_range,
    with_scores,
)
from fedbench.report.plots.style import COLOURS, FAINT_INK, INK, MARKERS, Look, line_look
from fedbench.report.tables.breakdown import client_accuracies
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.estimates import pareto_front
from fedbench.statistics.joining import has_same_clients
from fedbench.utils.text import listed

MAX_ROWS = 30
MAX_CLIENT_ROWS = 20
MAX_COLUMNS = 12
# Labels are wrapped to these widths, in inches.
ROW_LABEL_WIDTH = 3.6
COLUMN_LABEL_WIDTH = 0.85

# The heat map.

FAR_COLOUR_SHARE = 0.02  # A score within this share of the median is always on the colour scale.
# The text in a coloured box is the same in a dark figure, so it is neither ink nor paper.
_ON_BRIGHT = "#000000"
_ON_DARK = "#fefefe"


def heat_map_charts(board: Leaderboard) -> Iterator[Chart]:
    scored = with_scores(board.best_first)
    if not scored:
        return
    metric = board.metric
    selection = Selection(board.names, scored, main_kind(board.names), MAX_ROWS, MAX_COLUMNS)
    scores = [cell.score for cell in selection.cells]
    low, high = usual_range(scores, FAR_COLOUR_SHARE)
    usual = [score for score in scores if low <= score <= high]
    limits = (min(usual), max(usual))

    notes = [*selection.notes(), *notes_on_seeds(board.cells, selection.cells, board.names.entry)]
    if len(usual) < len(scores):
        span = " to ".join(map(metric.brief, limits))
        notes.append(f"The colours span {span}. A score beyond has the colour of the nearer end.")
    description = f"{metric.opening(metric.title)} of the final model, as the mean over seeds."
    yield Chart("heat-map", description, notes, partial(_draw_heat_map, board, selection, limits))


def _draw_heat_map(
    board: Leaderboard, selection: Selection, limits: tuple[float, float], sheet: Sheet
) -> None:
    metric = board.metric
    rows = [fitted(label, ROW_LABEL_WIDTH) for label in selection.lines]
    column_width = max(COLUMN_LABEL_WIDTH, ROW_LABEL_WIDTH / len(selection.panels))
    columns = [_column_label(label, column_width) for label in selection.panels]
    texts = {cell: _box_text(board, cell) for cell in selection.cells}
    box_width = PAD + max(map(width_of, [*columns, *texts.values()]))
    box_height = 1.5 * PAD + max(map(height_of, [*rows, *texts.values()]))
    (axes,) = sheet.add_panels(1, (box_width * len(columns), box_height * len(rows)))

    low, high = limits
    brightness = np.full((len(rows), len(columns)), np.nan)
    for cell, text in texts.items():
        row = selection.line_of(cell)
        column = selection.panel_of(cell)
        shade = 0.5 + metric.sign * (cell.score - (low + high) / 2) / (high - low or 1e-12)
        brightness[row, column] = np.clip(shade, 0, 1)
        colour = _ON_BRIGHT if shade > 0.55 else _ON_DARK
        axes.text(column, row, text, ha="center", va="center", color=colour)
    edges = (np.arange(len(columns) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5)
    axes.pcolormesh(*edges, brightness, cmap="viridis", vmin=0, vmax=1)

    title = f"{metric.opening(metric.heading)}. Brighter is better"
    if board.ranking.best:
        title += "; * is the best"
    axes.set_title(f"{title}.")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(left=False, bottom=False, pad=0)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)


def _column_label(label: str, width: float) -> str:
    """Options and tags get their own lines, if the label needs several."""
    if width_of(label) > width:
        label = label.replace(" (", "\n(")
    return fitted(label, width)


def _box_text(board: Leaderboard, cell: CellResult) -> str:
    text = cell.metric.number(cell.score)
    if cell.metric.is_percent:
        text = f"{100 * cell.score:.1f}"
    if cell is board.ranking.best:
        text += "*"
    if not cell.has_scores:
        text += f"\n{len(cell.seed_scores)} of {len(cell.seeds)} seeds"
    return text


# The bytes.

_RING_LOOK: Look = {
    "color": INK,
    "linestyle": "",
    "marker": "o",
    "markersize": 11,
    "markeredgewidth": 0.6,
    "markerfacecolor": "none",
}


def bytes_charts(board: Leaderboard) -> Iterator[Chart]:
    names = board.names
    scored = with_scores(board.best_first)
    # A reference that pools the data sends the images themselves, which no run counts.
    pooled = [cell for cell in scored if cell.is_pooled]
    uncounted = [cell for cell in scored if math.isnan(cell.bytes) and not cell.is_pooled]
    counted = [cell for cell in scored if not math.isnan(cell.bytes)]
    if not any(cell.bytes for cell in counted):
        return

    rivals = [cell for cell in counted if cell.can_win and cell not in board.ranking.variants]
    places = pareto_front([cell.bytes for cell in rivals], [cell.signed_score for cell in rivals])
    front = [rivals[place] for place in places]
    far = far_behind(counted, [board.ranking.best])
    # The front gets its room next after the best entry.
    wanted = dict.fromkeys([counted[0], *reversed(front), *counted])
    near = [cell for cell in wanted if cell not in far]
    selection = Selection(names, near, main_kind(names), max_panels=len(MARKERS))
    ringed = [cell for cell in front if cell in selection.cells]
    scale = scale_of_scores(selection.cells, board.metric)

    notes = [*selection.notes(), *notes_on_seeds(board.cells, selection.cells, names.entry)]
    if pooled:
        notes.append(f"Not drawn, since it is not federated: {names.listed(pooled)}.")
    notes += not_drawn("since no bytes are recorded", list(map(names.entry, uncounted)))
    notes += off_the_scale(far, names.entry)
    hidden_front = [names.entry(cell) for cell in front if cell not in ringed]
    if hidden_front:
        notes.append(f"On the Pareto front, but not drawn: {listed(hidden_front, MAX_NAMED)}.")
    notes += scale.notes()
    score = board.metric.opening(board.metric.title)
    description = (
        f"{score} against all that is sent, with 95% intervals. Rings "
        "mark the Pareto front: no ranked entry is better and sends as little."
    )
    yield Chart("bytes", description, notes, partial(_draw_bytes, board, selection, ringed, scale))


def _draw_bytes(
    board: Leaderboard,
    selection: Selection,
    ringed: Sequence[CellResult],
    scale: Scale,
    sheet: Sheet,
) -> None:
    metric = board.metric
    (axes,) = sheet.add_panels(1, (5.6, 2.9))
    sheet.right_margin = 0.35
    scale.apply([axes])
    sent = Scale.around([cell.bytes for cell in selection.cells], is_percent=False)
    if sent.is_logarithmic:
        axes.set_xscale("log")
    axes.set_xlim(sent.low, sent.high)
    sent.set_ticks(axes.xaxis)
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.set_xlabel(sent.label("sent in a whole run, up and down"))
    axes.set_ylabel(scale.label(metric.heading))

    # With both kinds of label, the colour tells one and the marker the other.
    has_two_kinds = len(selection.panels) > 1
    colours = []
    for cell in selection.cells:
        look = line_look(selection.line_of(cell))
        look["linestyle"] = ""
        if has_two_kinds:
            look["marker"] = MARKERS[selection.panel_of(cell)]
        axes.plot(cell.bytes, metric.scale * cell.score, label=board.names.entry(cell), **look)
        colours.append(look["color"])
    lows, highs = np.array(list(map(interval_of, selection.cells))).clip(scale.low, scale.high).T
    places = [cell.bytes for cell in selection.cells]
    axes.vlines(places, lows, highs, colors=colours, linewidth=0.6, alpha=0.6)

    for index, label in enumerate(selection.lines):
        if has_two_kinds:
            sheet.add_to_legend(label, color=line_look(index)["color"], linewidth=4)
        else:
            sheet.add_to_legend(label, **line_look(index), linestyle="")
    if has_two_kinds:
        for label, marker in zip(selection.panels, MARKERS, strict=False):
            look = line_look(0) | {"color": INK, "marker": marker, "linestyle": ""}
            sheet.add_to_legend(label, **look)
    else:
        axes.set_title(selection.panels[0])
    if ringed:
        scores = [metric.scale * cell.score for cell in ringed]
        axes.plot([cell.bytes for cell in ringed], scores, label="Pareto front", **_RING_LOOK)
        sheet.add_to_legend("Pareto front", **_RING_LOOK | {"markersize": 8})


# Each client's accuracy.

_DOT_LOOK: Look = {"color": FAINT_INK, "marker": "o", "markersize": 3, "alpha": 0.6}
_BAR_LOOK: Look = {"marker": "|", "markersize": 9, "markeredgewidth": 1.8}
_BARS = {
    "mean": (CLIENT_ACCURACY.column, COLOURS[0]),
    "worst tenth": ("worst_tenth_accuracy", COLOURS[3]),
}


def by_client_charts(board: Leaderboard) -> Iterator[Chart]:
    """The entries that serve their clients best come first. The leaderboard's best is kept too."""
    names = board.names
    accuracies = {cell: client_accuracies(cell) for cell in board.best_first}
    served = [cell for cell in accuracies if np.isfinite(accuracies[cell]).any()]
    # With a client left out, the test images are all its own, and say nothing of the others.
    if not served or board.record.left_out:
        return
    leader = served[0]
    served.sort(key=lambda cell: -_client_mean(cell, accuracies[cell]))
    cells = served[:MAX_CLIENT_ROWS]
    if leader not in cells:
        cells[-1] = leader

    notes = []
    hidden = [names.entry(cell) for cell in served if cell not in cells]
    if hidden:
        notes.append(no_room(len(hidden), len(served), listed(hidden, 3)))
    unknown = [names.entry(cell) for cell in board.cells if cell not in served]
    notes += not_drawn("since no client has a score", unknown)
    notes += notes_on_seeds([], cells, names.entry)
    if any(_lacks_clients(cell) for cell in cells):
        notes.append("Some clients have no score here, so the worst client may be missing.")
    if not all(map(has_same_clients, cells)):
        notes.append(
            "Each seed draws other clients, so a dot is the mean of each seed's worst client, of "
            "its second worst, and so on."
        )
    description = "Each client's accuracy on its own data under its own model, the best mean first."
    rows = {cell: accuracies[cell] for cell in cells}
    yield Chart("by-client", description, notes, partial(_draw_by_client, board, rows))


def _client_mean(cell: CellResult, accuracies: Floats) -> float:
    """A site with small counts may withhold the mean. Then the dots give the order."""
    mean = cell.mean_of(CLIENT_ACCURACY.column)
    return float(np.nanmean(accuracies)) if math.isnan(mean) else mean


def _lacks_clients(cell: CellResult) -> bool:
    return any(np.isnan(np.array(run.state.client_accuracies, float)).any() for run in cell.done)


def _draw_by_client(board: Leaderboard, rows: Mapping[CellResult, Floats], sheet: Sheet) -> None:
    labels = [fitted(tagged(board.names.entry(cell), cell), ROW_LABEL_WIDTH) for cell in rows]
    row_height = max(map(height_of, labels)) + LINE_HEIGHT / 4
    (axes,) = sheet.add_panels(1, (3.4, row_height * len(rows) + PAD))

    dots = 100 * np.concatenate(list(rows.values()))
    heights = np.repeat(range(len(rows)), list(map(len, rows.values())))
    axes.plot(dots, heights, label="a client", linestyle="", **_DOT_LOOK)
    sheet.add_to_legend("a client", linestyle="", **_DOT_LOOK)
    shown = list(dots)
    for label, (column, colour) in _BARS.items():
        bars = [100 * cell.mean_of(column) for cell in rows]
        if np.isfinite(bars).any():
            axes.plot(bars, range(len(rows)), label=label, color=colour, linestyle="", **_BAR_LOOK)
            sheet.add_to_legend(label, color=colour, linestyle="", **_BAR_LOOK)
            shown += bars

    scale = Scale.around(shown, is_percent=True)
    axes.set(xlim=(scale.low, scale.high), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("a client's accuracy on its own data (%)")
    scale.set_ticks(axes.xaxis)
    axes.set_yticks(range(len(rows)), labels)
    axes.tick_params(left=False)
    axes.yaxis.grid(visible=True, linewidth=0.5)
