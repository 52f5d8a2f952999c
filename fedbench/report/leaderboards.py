"""Stored runs as a report: a section for each set of cells that may be ranked together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedbench.report import analyses, cell_text, reported
from fedbench.report.caveats import caveats
from fedbench.report.cell_result import CellResult
from fedbench.report.factorial import complete_factorial
from fedbench.report.ranking import Ranking
from fedbench.report.table import Table, TableCell, matrix
from fedbench.store.folders import OutputFolder
from fedbench.store.records import RunRecord, SweepRecord
from fedbench.store.runs import StoredRun, count_unreadable, read_runs
from fedbench.utils.hashing import digest
from fedbench.utils.text import count

UNBALANCED = 1.5  # Test classes are unbalanced if the largest is more than this times the smallest.


@dataclass(frozen=True)
class Section:
    """Cells with the same data, partition and number of rounds."""

    title: str
    cells: list[CellResult]
    ranking: Ranking
    tables: list[Table]
    notes: list[str]


@dataclass(frozen=True)
class Report:
    name: str
    target: float
    sections: list[Section]
    notes: list[str]


def build_report(folder: OutputFolder, target: float | None = None) -> Report:
    sweep_record = folder.sweep_record().model_copy(update={"target": folder.target(target)})
    runs = read_runs(folder, whole_curves=False)
    sweep_record.unreadable += count_unreadable(folder, runs)
    return report_on(sweep_record, runs)


def report_on(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> Report:
    target = sweep_record.target
    seeds: dict[str, list[StoredRun]] = defaultdict(list)
    for run in (run for run in runs if not run.superseded):
        seeds[run.record.settings_id].append(run)
    tables: dict[object, list[CellResult]] = defaultdict(list)
    for own in seeds.values():
        tables[table_of(own[0].record)].append(CellResult(own, target))
    related: dict[object, list[list[CellResult]]] = defaultdict(list)
    for cells in tables.values():
        related[data_of(cells[0].record)].append(cells)
    titles = Counter(map(_title, tables.values()))
    sections = []
    for cells in tables.values():
        title, first = _title(cells), cells[0].record
        if titles[title] > 1:
            title += f" (data {first.settings['dataset']['digest'][:6]})"
        sections.append(_section(title, cells, related[data_of(first)], target))
    notes = []
    if superseded := sweep_record.left_out + sum(run.superseded for run in runs):
        notes.append(f"Left out: {superseded} of the runs, whose settings a later sweep replaced.")
    if lost := sweep_record.unreadable:
        notes.append(f"Left out: {lost} of the runs, whose run.json is damaged or missing.")
    return Report(sweep_record.name, target, sections, notes)


def data_of(record: RunRecord) -> tuple[object, ...]:
    """Return the key that runs must share to be compared across partitions."""
    settings = record.settings
    return record.labels.dataset, settings["dataset"]["digest"], settings["train"]["rounds"]


def table_of(record: RunRecord) -> tuple[object, ...]:
    partition = record.settings["partition"] | {"digest": None}  # The digest changes with the seed.
    return *data_of(record), record.labels.partition, digest(partition)


def mean_ks(cells: Sequence[CellResult]) -> float:
    by_seed = {run.seed: run.record.ks for cell in cells for run in cell.runs}
    return sum(by_seed.values()) / len(by_seed)


def _seeds(cells: Sequence[CellResult]) -> int:
    return len({run.seed for cell in cells for run in cell.runs})


def _title(cells: Sequence[CellResult]) -> str:
    first = cells[0].record
    return (
        f"{first.labels.dataset} on {first.labels.partition}: "
        f"{count(len(first.client_sizes), 'client')}, KS {mean_ks(cells):.2f}, "
        f"{count(first.settings['train']['rounds'], 'round')}, {count(_seeds(cells), 'seed')}"
    )


def _section(
    title: str, cells: list[CellResult], related: list[list[CellResult]], target: float
) -> Section:
    ranking, factorial = Ranking(cells), complete_factorial(cells)
    tables, notes = list(_leaderboards(cells, ranking, target)), [*ranking.notes(), *caveats(cells)]
    for source, some in reported.by_source(cells).items():
        header, *rows = reported.side_by_side(some)
        body = [list(map(TableCell, row)) for row in rows]
        tables.append(Table(f"Ours beside those reported in {source}", header, body, True))
        notes += reported.notes(some)
    tables += [
        *ranking.tables(factorial),
        analyses.entries(cells, ranking),
        *analyses.shortfalls(cells, related),
        *analyses.sources_of_variation(factorial),
        *analyses.moving_target(ranking, target),
    ]
    return Section(title, cells, ranking, tables, notes)


def _leaderboards(cells: list[CellResult], ranking: Ranking, target: float) -> Iterator[Table]:
    spread, median = (", mean ± 95% interval", ", median") if _seeds(cells) > 1 else ("", "")
    goal = f"{100 * target:g}%{median}"
    title = f"Accuracy (%) after the last round{spread}"
    yield matrix(title, cells, ranking.table_cell, lambda cell: -cell.accuracy)
    yield matrix(
        f"Rounds to {goal}", cells, analyses.rounds_cell, lambda cell: cell.rounds_to_target
    )
    title = f"TMS: parameters × rounds to {goal}"
    yield matrix(title, cells, analyses.tms_cell, lambda cell: cell.tms, with_parameters=True)
    tested = [size for size in cells[0].record.test_sizes if size]
    if tested and max(tested) > UNBALANCED * min(tested):
        yield matrix(
            "Balanced accuracy (%), since the test classes are unequal",
            cells,
            lambda cell: TableCell(cell_text.balanced(cell), cell.mean_of("balanced_accuracy")),
            lambda cell: -cell.mean_of("balanced_accuracy"),
        )
    if any(cell.record.tuning for cell in cells):
        yield matrix(
            "Tuning trials", cells, lambda c: TableCell(str(c.tuning_trials), c.tuning_trials)
        )
