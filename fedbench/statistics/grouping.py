"""How a folder's runs are grouped, and by which metric and target they are judged.

Runs that differ only in seed and fold form a cell. Cells that have the same data, partition,
scenario and number of rounds form a table. Only the cells of one table are ranked together.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedbench.metrics.catalog import (
    ATTACK_SUCCESS,
    LOGGED,
    LOWER,
    OTHER_MEASURES,
    Metric,
    find_metric,
    is_scored,
    logged_metric,
)
from fedbench.statistics.cell_result import CellResult
from fedbench.statistics.defaults import choose_target
from fedbench.store.folders import OutputFolder
from fedbench.store.records import RunRecord, SweepRecord, has_scenarios
from fedbench.store.runs import StoredRun, read_runs
from fedbench.utils.errors import InputError, at
from fedbench.utils.hashing import digest
from fedbench.utils.text import count

IID_PARTITIONS = ("iid", "split-1")


class ScenarioKey(NamedTuple):
    """Two sweeps may give one label to different scenarios."""

    label: str
    digest: str


def group_cells(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> list[list[CellResult]]:
    """Return the cells of each table, without the runs that a later sweep replaced."""
    check_class(sweep_record, runs)
    runs_by_cell: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if not run.superseded:
            runs_by_cell[run.record.cell_id].append(run)

    tables: dict[object, list[CellResult]] = defaultdict(list)
    for cell_runs in runs_by_cell.values():
        record = cell_runs[0].record
        metric = sweep_record.metric.for_finding(record.positive_class).for_folds(record.folds)
        tables[table_of(record)].append(CellResult(cell_runs, target_of(sweep_record), metric))
    return list(tables.values())


def table_of(record: RunRecord) -> tuple[object, ...]:
    """Return the key that the runs of one table share."""
    return *data_of(record), *_partition_of(record)


def clients_of(record: RunRecord) -> tuple[object, ...]:
    """Return the key that runs must share to be compared across scenarios."""
    return *_dataset_of(record), *_partition_of(record)


def data_of(record: RunRecord) -> tuple[object, ...]:
    """Return the key that runs must share to be compared across partitions."""
    return *_dataset_of(record), *scenario_of(record)


def scenario_of(record: RunRecord) -> ScenarioKey:
    return ScenarioKey(record.labels.scenario, _scenario_digest(record))


def _dataset_of(record: RunRecord) -> tuple[object, ...]:
    dataset = record.label_parts.short.dataset
    return dataset, record.data_id, record.positive, record.settings.train.rounds


def _partition_of(record: RunRecord) -> tuple[str, str]:
    return record.label_parts.short.partition, digest(record.settings.partition.without_digest())


def _scenario_digest(record: RunRecord) -> str:
    scenario = record.settings.scenario
    return digest(scenario.as_dict()) if scenario else ""


def is_iid(record: RunRecord) -> bool:
    return record.settings.partition.name in IID_PARTITIONS


# The metric and the target.


def judged_by(
    folder: OutputFolder,
    target: float | None = None,
    metric: str | None = None,
    bandwidth: float | None = None,
) -> SweepRecord:
    """Return how the latest sweep wanted its runs judged, with the changes that are asked for."""
    stored = folder.sweep_record()
    record = stored.model_copy()
    name = record.metric.name if metric is None else metric
    with at("metric"):
        if not is_scored(name, record.plugged_metrics) and (metric or record.metric.logged):
            record = by_metric(record, _find_logged(name, record, read_runs(folder)))
        elif metric is not None:
            record = by_metric(record, find_metric(metric, record.plugged_metrics))
    if target is not None:
        record.target = target
    if record.target is not None:
        with at("target"):
            record.metric.check_target(record.target)
    if bandwidth is not None:
        if not 0 < bandwidth < math.inf:
            raise InputError(f"should be megabits a second, not {bandwidth:g}", "bandwidth")
        record.bandwidth = bandwidth
    record.asked_for = list(_changes(stored, record))
    return record


def _changes(stored: SweepRecord, record: SweepRecord) -> Iterator[str]:
    if record.metric.name != stored.metric.name:
        yield record.metric.name
    if record.target not in (None, stored.target):
        yield f"target {record.target:g}"
    if record.bandwidth != stored.bandwidth:
        yield f"bandwidth {record.bandwidth:g}"


def by_metric(sweep_record: SweepRecord, metric: Metric) -> SweepRecord:
    """Return a copy that judges by `metric`, without a target that was for another.

    Each claim stays about the metric that it was made for. One about rounds, TMS or a drop cannot
    name that metric, so it is left out.
    """
    earlier = sweep_record.metric
    if metric.column == earlier.column:
        return sweep_record.model_copy(update={"metric": metric})
    claims = []
    for claim in sweep_record.claims:
        measure = claim.measure or earlier.name
        if measure.casefold() not in OTHER_MEASURES:
            claims.append(claim.model_copy(update={"measure": measure}))
    plugged = {known.column: known for known in sweep_record.plugged_metrics}
    if earlier.logged:
        plugged[earlier.column] = earlier
    changes = {"metric": metric, "target": None, "target_is_chosen": False, "claims": claims}
    return sweep_record.model_copy(update=changes | {"plugged_metrics": list(plugged.values())})


def logged_metrics(runs: Sequence[StoredRun], plugged: Sequence[Metric] = ()) -> list[Metric]:
    """Return a metric for each name that the runs logged, unless they mean different things by it.

    With the sweep's `plugged` metrics, no logged one has the name of one of those.
    """
    meanings = _meanings_of_logs(runs, plugged).values()
    return [metrics[0] for metrics in meanings if len(metrics) == 1]


def _meanings_of_logs(
    runs: Sequence[StoredRun], plugged: Sequence[Metric]
) -> dict[str, list[Metric]]:
    """Return for each logged name a metric for each direction and reduction that it has."""
    loggers: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        for column in run.state.curve:
            if column.startswith(LOGGED) and not run.superseded:
                loggers[column.removeprefix(LOGGED)].append(run)
    meanings = {}
    for name, its_runs in sorted(loggers.items()):
        directions = {run.record.logs[name] for run in its_runs if name in run.record.logs}
        reductions = {run.state.reductions.get(name, "mean") for run in its_runs}
        kinds = itertools.product(directions or [LOWER], reductions)
        meanings[name] = [logged_metric(name, *kind, plugged) for kind in kinds]
    return meanings


def _find_logged(name: str, sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> Metric:
    meanings = _meanings_of_logs(runs, sweep_record.plugged_metrics)
    # What the spec names may yet be logged, until all its runs are done.
    is_done = all(run.state.status == "done" for run in runs if not run.superseded)
    known = []
    for metric in (*sweep_record.plugged_metrics, sweep_record.metric):
        if not (metric.logged and is_done):
            known.append(metric)
    metric = find_metric(name, [*known, *(metrics[0] for metrics in meanings.values())])
    if len(meanings.get(str(metric.logged), ())) > 1:
        raise InputError(
            f"the runs reduce or rank {metric.logged!r} in different ways, so they cannot be "
            "compared by it; log each under a name of its own"
        )
    return metric


def with_target(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> SweepRecord:
    """Choose a target from these runs' scores, unless there is one."""
    if sweep_record.target is not None:
        return sweep_record
    tables = group_cells(sweep_record, runs)
    # An attack that ruins every entry must not make the target trivial in the other scenarios.
    honest = [cells for cells in tables if not cells[0].is_attacked]
    if not any(cell.has_scores for cells in honest for cell in cells):
        honest = tables
    target = choose_target(honest, sweep_record.metric)
    return sweep_record.model_copy(update={"target": target, "target_is_chosen": True})


def target_of(sweep_record: SweepRecord) -> float:
    """Return NaN until a target is chosen."""
    return math.nan if sweep_record.target is None else sweep_record.target


def check_class(sweep_record: SweepRecord, runs: Sequence[StoredRun]) -> None:
    """Refuse a metric of a class, or of an attack, that none of the runs has."""
    if runs:
        with at("metric"):
            if not any(run.record.task.offers(sweep_record.metric) for run in runs):
                runs[0].record.task.require_metric(sweep_record.metric)
            sweep_record.metric.check_fits(any(run.record.positive is not None for run in runs))
    if sweep_record.metric == ATTACK_SUCCESS and runs:
        scenarios = [run.record.settings.scenario for run in runs]
        if not any(scenario and scenario.attack for scenario in scenarios):
            raise InputError("needs a scenario with an attack, and these runs have none", "metric")
    if sweep_record.metric.class_name:
        classes = dict.fromkeys(name for run in runs for name in run.record.classes)
        with at("metric"):
            find_metric(sweep_record.metric.name, classes=list(classes))


# What a table is called.


def setting_name(record: RunRecord, *, with_scenario: bool) -> str:
    labels = record.labels
    name = f"{labels.dataset} on {labels.partition}"
    return f"{name} in scenario {labels.scenario}" if with_scenario else name


def table_titles(tables: Sequence[Sequence[CellResult]]) -> list[str]:
    """Tables that would have the same title are told apart by the digests of their settings."""
    records = [cells[0].record for cells in tables]
    with_scenario = has_scenarios(records)
    titles = [_title(cells, with_scenario) for cells in tables]
    uses = Counter(titles)
    for index, record in enumerate(records):
        if uses[titles[index]] > 1:
            digests = f"data {record.data_id[:6]}"
            if record.settings.scenario:
                digests += f", scenario {_scenario_digest(record)[:6]}"
            titles[index] += f" ({digests})"
    return titles


def _title(cells: Sequence[CellResult], with_scenario: bool) -> str:
    record = cells[0].record
    seeds = count(count_seeds(cells), "seed")
    if record.seed_steps and record.seed_steps[0] < count_seeds(cells):
        seeds = f"{record.seed_steps[0]} to {seeds}"
    if record.folds:
        seeds = f"{record.folds} folds × {seeds}"
    return (
        f"{setting_name(record, with_scenario=with_scenario)}: "
        f"{count(len(record.client_sizes), 'client')}, KS {mean_ks(cells):.2f}, "
        f"{count(record.settings.train.rounds, 'round')}, {seeds}"
    )


def mean_ks(cells: Sequence[CellResult]) -> float:
    """Return how much the clients' labels differ, as the mean over each run's partition."""
    ks_by_repeat = {run.repeat: run.record.ks for cell in cells for run in cell.runs}
    return sum(ks_by_repeat.values()) / len(ks_by_repeat)


def count_seeds(cells: Sequence[CellResult]) -> int:
    return len({run.seed for cell in cells for run in cell.runs})
