"""The three leaderboards, as plain text in rows and columns that any format can draw."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fedbench.report.caveats import caveats
from fedbench.report.cells import Cell
from fedbench.report.runs import StoredRun, read_runs
from fedbench.store.folders import StudyFolder
from fedbench.store.records import Labels
from fedbench.wording import count


class Figure(NamedTuple):
    text: str
    is_best: bool = False


@dataclass(frozen=True)
class Board:
    title: str
    header: list[str]
    rows: list[list[Figure]]  # the first of each row names it


@dataclass(frozen=True)
class Section:
    """Cells that may be ranked together: the same data, partition and number of rounds."""

    title: str
    cells: list[Cell]
    boards: list[Board]
    notes: list[str]


@dataclass(frozen=True)
class Report:
    name: str
    target: float
    sections: list[Section]
    notes: list[str]


def build_report(folder: StudyFolder, target: float | None = None) -> Report:
    name, target = folder.study().name, folder.target(target)
    runs = read_runs(folder)
    by_labels: dict[Labels, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if not run.superseded:
            by_labels[run.listing.labels].append(run)
    comparable: dict[object, list[Cell]] = defaultdict(list)
    for labels, seeds in by_labels.items():
        settings = seeds[0].listing.settings
        data = (settings["dataset"]["digest"], str(settings["partition"]["options"]))
        key = (labels.dataset, labels.partition, data, settings["train"]["rounds"])
        comparable[key].append(Cell(seeds, target))
    notes = []
    if superseded := sum(run.superseded for run in runs):
        notes.append(f"Left out: {superseded} of the runs, whose settings a later sweep replaced.")
    return Report(name, target, [_section(cells, target) for cells in comparable.values()], notes)


def _section(cells: list[Cell], target: float) -> Section:
    first = cells[0].listing
    rounds = first.settings["train"]["rounds"]
    ks_by_seed = {run.listing.settings["seed"]: run.listing.ks for c in cells for run in c.runs}
    title = (
        f"{first.labels.dataset} on {first.labels.partition}: "
        f"{count(len(first.client_sizes), 'client')}, "
        f"KS {sum(ks_by_seed.values()) / len(ks_by_seed):.2f}, "
        f"{count(rounds, 'round')}, {count(len(ks_by_seed), 'seed')}"
    )
    several = len(ks_by_seed) > 1
    spread, median = (", mean ± s.d.", ", median") if several else ("", "")
    goal = f"{100 * target:g}%"
    boards = [
        _board(
            f"Accuracy (%) after the last round{spread}", cells, _accuracy, lambda c: -c.accuracy
        ),
        _board(f"Rounds to {goal}{median}", cells, _rounds, lambda c: c.rounds_to_target),
        _board(f"TMS: parameters × rounds to {goal}{median}", cells, _tms, lambda c: c.tms, True),
    ]
    return Section(title, cells, boards, list(caveats(cells)))


def _board(
    title: str,
    cells: list[Cell],
    describe: Callable[[Cell], str],
    cost: Callable[[Cell], float],
    with_parameters: bool = False,
) -> Board:
    """Rows in the order of their best cell. A cell with a seed missing cannot be the best."""

    def rank(cell: Cell) -> float:
        return cost(cell) if cell.is_whole else math.inf

    def figure(cell: Cell | None) -> Figure:
        if cell is None:
            return Figure("not run")
        return Figure(describe(cell), math.isfinite(best) and math.isclose(rank(cell), best))

    algorithms = list(dict.fromkeys(cell.listing.labels.algorithm for cell in cells))
    by_architecture: dict[str, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        by_architecture[cell.listing.labels.architecture][cell.listing.labels.algorithm] = cell
    best = min(map(rank, cells))
    rows = []
    for name, own in sorted(
        by_architecture.items(), key=lambda row: min(map(rank, row[1].values()))
    ):
        row = [Figure(name)]
        if with_parameters:
            sizes = sorted({cell.listing.parameters for cell in own.values()})
            row.append(Figure(", ".join(map(_short, sizes))))
        row += [figure(own.get(algorithm)) for algorithm in algorithms]
        rows.append(row)
    return Board(title, ["architecture", *["parameters"] * with_parameters, *algorithms], rows)


def _accuracy(cell: Cell) -> str:
    value = "" if math.isnan(cell.accuracy) else f"{100 * cell.accuracy:.2f}"
    if not math.isnan(cell.accuracy_sd):
        value += f" ± {100 * cell.accuracy_sd:.2f}"
    return _with_remarks(value, _mishaps(cell))


def _rounds(cell: Cell) -> str:
    return _to_target(cell, f"{cell.rounds_to_target:g}")


def _tms(cell: Cell) -> str:
    return _to_target(cell, _short(cell.tms))


def _to_target(cell: Cell, value: str) -> str:
    if not cell.ended:
        value = ""
    elif math.isinf(cell.rounds_to_target):
        value = "∞"
    some = [f"{cell.reached} of {cell.ended} reached"] if 0 < cell.reached < cell.ended else []
    return _with_remarks(value, [*some, *_mishaps(cell)])


def _mishaps(cell: Cell) -> Iterator[str]:
    for status, word in (("diverged", "diverged"), ("failed", "failed"), ("running", "unfinished")):
        if number := cell.statuses[status]:
            yield word if len(cell.runs) == 1 else f"{number} of {len(cell.runs)} {word}"


def _with_remarks(value: str, remarks: Iterable[str]) -> str:
    said = ", ".join(remarks)
    return f"{value} ({said})" if value and said else value or said


def _short(number: float) -> str:
    if number >= 1e6:
        return f"{number / 1e6:,.1f}M" if number >= 1e7 else f"{number / 1e6:.2f}M"
    return f"{number / 1e3:.1f}k" if number >= 1e4 else f"{number:g}"
