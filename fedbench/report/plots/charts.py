"""The plots of a report. An architecture has the same colour and marker in all of them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from fedbench.metrics.catalog import ACCURACY, Metric
from fedbench.report.cell_result import CellResult
from fedbench.report.client_tables import client_accuracies
from fedbench.report.grouping import data_of, mean_ks
from fedbench.report.leaderboards import Report, Section
from fedbench.report.plots.class_counts import draw_clients
from fedbench.report.plots.drift import draw_drift
from fedbench.report.plots.style import COLOURS, MARKERS, wrapped
from fedbench.report.statistics import estimate, pareto_front
from fedbench.store.records import RunRecord
from fedbench.utils.text import capitalised, listed

MAX_PANELS, PANELS_ACROSS, MAX_ROWS, MAX_COLUMNS = 6, 3, 30, 10


class Chart(NamedTuple):
    name: str
    caption: str
    draw: Callable[[Figure], None]


class Selection:
    """The best architectures and algorithms, as many as a plot has room for."""

    def __init__(self, cells: Sequence[CellResult], rows: int, columns: int) -> None:
        done = sorted((c for c in cells if c.scores), key=lambda c: -c.metric.sign * c.score)
        self.metric = cells[0].metric if cells else ACCURACY
        self.architectures, self.algorithms = (
            [name for name in _labels(cells, kind) if name in _labels(done, kind)[:most]]
            for kind, most in (("architecture", rows), ("algorithm", columns))
        )
        self.cells = [
            cell
            for cell in done
            if cell.record.labels.architecture in self.architectures
            and cell.record.labels.algorithm in self.algorithms
        ]
        self.remark = ""
        if lost := [cell.name for cell in done if not cell.is_whole]:
            self.remark += f" Only the seeds that are done are shown of {listed(lost)}."
        if missing := [cell.name for cell in cells if not cell.scores]:
            self.remark += f" Not drawn, since no seed has a score: {listed(missing)}."
        if len(self.cells) < len(done):
            self.remark += (
                f" Only {len(self.cells)} of {len(done)} entries are drawn, the best first."
            )

    def look(self, architecture: str) -> dict[str, Any]:
        at = self.architectures.index(architecture)
        return {"color": COLOURS[at], "marker": MARKERS[at], "markersize": 4}

    def panels(self, figure: Figure, xlabel: str) -> dict[str, Axes]:
        across = min(len(self.algorithms), PANELS_ACROSS)
        down = math.ceil(len(self.algorithms) / across)
        width = 2.2 + 2.6 * across + (1.5 if across == 1 else 0)
        figure.set_size_inches(width, 0.6 + 2.5 * down)
        panels: dict[str, Axes] = {}
        for at, name in enumerate(self.algorithms):
            first = next(iter(panels.values()), None)
            panels[name] = axes = figure.add_subplot(
                down, across, at + 1, sharex=first, sharey=first
            )
            ylabel = self.metric.heading if at % across == 0 else ""
            axes.set(title=wrapped(name, 30), xlabel=xlabel, ylabel=ylabel)
        handles = [Line2D([], [], **self.look(name)) for name in self.architectures]
        figure.legend(handles, map(wrapped, self.architectures), loc="outside right upper")
        return panels


def charts(report: Report, section: Section) -> Iterator[Chart]:
    few = Selection(section.cells, len(COLOURS), MAX_PANELS)
    title = capitalised(report.metric.title)
    if few.cells:
        caption = f"{title} by round: the mean, its 95% interval, and the target as dashes."
        yield Chart("curves", caption + few.remark, partial(_curves, few, report.target))
        many = Selection(section.cells, MAX_ROWS, MAX_COLUMNS)
        yield Chart(
            "heat-map", f"{title} after the last round." + many.remark, partial(_heat, many)
        )
        caption = f"{title} against all that is sent. Rings mark the ranked Pareto front."
        yield Chart(
            "bytes",
            caption + few.remark,
            partial(_bytes, few, [c for c in section.ranking.cells if c.can_win]),
        )
    first = section.cells[0].record
    related = [each for each in report.sections if data_of(each.cells[0].record) == data_of(first)]
    across = Selection(_in_several(related), len(COLOURS), MAX_PANELS)
    if section is related[0] and across.cells:
        caption = f"{title} by label skew, with 95% intervals, for entries with several partitions."
        yield Chart("skew", caption + across.remark, partial(_skew, across, related))
    served = [cell for cell in section.ranking.cells if len(client_accuracies(cell))]
    if served and not first.left_out:
        caption = "Each client's accuracy under its own model. Bars mark the mean and worst tenth."
        yield Chart("by-client", caption, partial(_by_client, served[:MAX_ROWS]))
    if len(diagnosed := _one_algorithm(few.cells)):
        name = diagnosed[0].record.labels.algorithm
        caption = f"How the clients' updates part under {name}. An agreement of 1 is one direction."
        yield Chart("drift", caption, partial(draw_drift, diagnosed, few.look))
    if first.class_counts:
        caption = f"Training images by client and class, for seed {first.settings['seed']}."
        if first.is_rounded:
            caption += " The counts may be rounded up to tens."
        yield Chart("clients", caption, partial(_clients, first))


def _in_several(sections: Sequence[Section]) -> list[CellResult]:
    cells = [cell for section in sections for cell in section.cells]
    counts = Counter(cell.name for cell in cells)
    return [cell for cell in cells if counts[cell.name] > 1]


def _one_algorithm(cells: Sequence[CellResult]) -> list[CellResult]:
    """Return the diagnosed cells of the first algorithm that has any, since they are alike."""
    known = [cell for cell in cells if not math.isnan(cell.mean_of("agreement"))]
    first = min(known, key=lambda cell: cell.record.position, default=None)
    return [
        c for c in known if first and c.record.labels.algorithm == first.record.labels.algorithm
    ]


def _labels(cells: Sequence[CellResult], kind: str) -> list[str]:
    return list(dict.fromkeys(getattr(cell.record.labels, kind) for cell in cells))


def _curves(shown: Selection, target: float, figure: Figure) -> None:
    panels = shown.panels(figure, "round")
    for cell in shown.cells:
        labels, curves = cell.record.labels, [run.curve(cell.metric) for run in cell.done]
        points = [estimate(seeds) for seeds in zip(*curves, strict=True)]
        mean, margin = (
            shown.metric.scale * np.array([(point.mean, point.margin) for point in points]).T
        )
        axes, rounds, look = (
            panels[labels.algorithm],
            cell.done[0].state.curve["round"],
            shown.look(labels.architecture),
        )
        axes.plot(rounds, mean, markevery=max(1, len(rounds) // 8), linewidth=1.3, **look)
        low, high = mean - margin, mean + margin
        if shown.metric.is_percent:
            low, high = low.clip(0), high.clip(max=100)
        axes.fill_between(rounds, low, high, color=look["color"], alpha=0.16, linewidth=0)
    for axes in panels.values():
        axes.axhline(
            shown.metric.scale * target,
            color=mpl.rcParams["text.color"],
            linestyle="--",
            linewidth=0.8,
        )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _heat(shown: Selection, figure: Figure) -> None:
    rows, columns = shown.architectures, shown.algorithms
    figure.set_size_inches(3 + 1.05 * len(columns), 1.2 + 0.5 * len(rows))
    values, axes = np.full((len(rows), len(columns)), np.nan), figure.add_subplot()
    places = [
        (rows.index(cell.record.labels.architecture), columns.index(cell.record.labels.algorithm))
        for cell in shown.cells
    ]
    for cell, place in zip(shown.cells, places, strict=True):
        values[place] = shown.metric.scale * cell.score
    image = axes.imshow(values, cmap="viridis", aspect="auto", interpolation="nearest")
    figure.colorbar(image, label=shown.metric.heading)
    light = np.interp(0.55, (0, 1), image.get_clim())
    for cell, (row, column) in zip(shown.cells, places, strict=True):
        text = f"{values[row, column]:.{1 if shown.metric.is_percent else 3}f}"
        text += "" if cell.is_whole else f"\n{len(cell.done)} of {len(cell.runs)} seeds"
        ink = "black" if values[row, column] > light else "white"
        axes.text(column, row, text, ha="center", va="center", color=ink)
    axes.set_xticks(range(len(columns)), [wrapped(name, 12) for name in columns])
    axes.set_yticks(range(len(rows)), list(map(wrapped, rows)))
    axes.spines[:].set_visible(False)


def _bytes(shown: Selection, whole: Sequence[CellResult], figure: Figure) -> None:
    figure.set_size_inches(8, 4.2)
    axes, ink = figure.add_subplot(), mpl.rcParams["text.color"]
    front = pareto_front(
        [cell.bytes for cell in whole], [cell.metric.sign * cell.score for cell in whole]
    )
    sent, accuracy = (
        [whole[at].bytes for at in front],
        [shown.metric.scale * whole[at].score for at in front],
    )
    axes.step(
        sent, accuracy, "o-", where="post", color=ink, linewidth=0.8, markersize=13, mfc="none"
    )
    for cell in shown.cells:
        labels = cell.record.labels
        look = shown.look(labels.architecture)
        look.update(marker=MARKERS[shown.algorithms.index(labels.algorithm)], markersize=6)
        axes.errorbar(
            cell.bytes, shown.metric.scale * cell.score, _margin(cell), elinewidth=0.7, **look
        )
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.set(xlabel="sent, up and down", ylabel=shown.metric.heading)
    _within_percent(axes, shown.metric)
    handles = [
        Line2D([], [], color=shown.look(name)["color"], lw=4) for name in shown.architectures
    ]
    handles += [
        Line2D([], [], color=ink, marker=m, ls="") for m in MARKERS[: len(shown.algorithms)]
    ]
    figure.legend(
        handles, map(wrapped, shown.architectures + shown.algorithms), loc="outside right upper"
    )


def _skew(shown: Selection, related: Sequence[Section], figure: Figure) -> None:
    panels = shown.panels(figure, "label skew (KS)")
    skews = {cell: ks for each in related for ks in [mean_ks(each.cells)] for cell in each.cells}
    for name in dict.fromkeys(cell.name for cell in shown.cells):
        line = sorted((cell for cell in shown.cells if cell.name == name), key=skews.__getitem__)
        labels = line[0].record.labels
        panels[labels.algorithm].errorbar(
            [skews[cell] for cell in line],
            [shown.metric.scale * cell.score for cell in line],
            list(map(_margin, line)),
            linewidth=1.3,
            elinewidth=0.7,
            **shown.look(labels.architecture),
        )
    _within_percent(next(iter(panels.values())), shown.metric)


def _clients(record: RunRecord, figure: Figure) -> None:
    figure.set_size_inches(6.5, 3.8)
    names = record.client_names or list(map(str, range(len(record.class_counts))))
    clients = [wrapped(name, 24) for name in names[: len(record.class_counts)]]
    classes = [wrapped(name, 16) for name in record.classes]
    draw_clients(figure.add_subplot(), record.class_counts, classes, clients)


def _by_client(cells: Sequence[CellResult], figure: Figure) -> None:
    figure.set_size_inches(7.5, 1.2 + 0.35 * len(cells))
    axes = figure.add_subplot()
    for row, cell in enumerate(cells):
        points = 100 * client_accuracies(cell)
        axes.plot(points, [row] * len(points), "o", color=COLOURS[-1], alpha=0.6, markersize=4)
    for column, label, colour in (
        ("client_accuracy", "mean", COLOURS[0]),
        ("worst_tenth_accuracy", "worst tenth", COLOURS[3]),
    ):
        values = [100 * cell.mean_of(column) for cell in cells]
        axes.plot(values, range(len(cells)), "|", color=colour, markersize=14, mew=2, label=label)
    axes.set_yticks(range(len(cells)), [wrapped(cell.name, 40) for cell in cells])
    axes.set(xlabel="a client's accuracy (%)", ylim=(len(cells) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)


def _margin(cell: CellResult) -> float:
    return float(np.nan_to_num(cell.metric.scale * cell.estimate.margin))


def _within_percent(axes: Axes, metric: Metric) -> None:
    low, high = axes.get_ylim()
    if metric.is_percent:
        axes.set_ylim(max(low, -2), min(high, 102))
