"""The planner, which turns a spec into a list of runs.

For each dataset it takes every cell: one partition, scenario, architecture and algorithm. For each
cell and seed, run_settings.py makes a run with every setting resolved. The planner really loads the
data and builds the models (inputs.py), so it finds most mistakes before anything trains.

A cell whose data or weights are not on this machine gives waiting runs instead. A dry run lists
them, and a real sweep refuses to start.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fedbench.data.cache import downloads_allowed
from fedbench.data.dataset import Dataset
from fedbench.data.findings import Finding
from fedbench.engine.setup import Scoring
from fedbench.experiments.planning.cell_spec import CellSpecs
from fedbench.experiments.planning.inputs import Inputs, PlannedPartition
from fedbench.experiments.planning.run_settings import PlannedRun, labels_of, plan_run
from fedbench.experiments.planning.scenario_plan import check_attack_metric, plan_scenario
from fedbench.experiments.planning.tuned_values import TunedValues
from fedbench.metrics.catalog import OTHER_MEASURES, Metric, find_metric, is_scored
from fedbench.registry.metrics import find_logged, plugged_metrics, task_metrics
from fedbench.spec.cells import AXES, Cell, Cells
from fedbench.spec.choices import Choice
from fedbench.spec.labels import LabelParts, Labels, show_value
from fedbench.spec.scenario import RunScenario
from fedbench.spec.schema import TunedBlock, seed_steps_of
from fedbench.spec.source import SpecSource
from fedbench.statistics.defaults import choose_metric
from fedbench.statistics.naming import check_claims
from fedbench.store.records import Reported, RunRecord, Tuning
from fedbench.tasks.single_label import SINGLE_LABEL
from fedbench.tasks.task import Task
from fedbench.utils.errors import InputError, MissingInput, at, format_key
from fedbench.utils.hashing import digest
from fedbench.utils.notices import inform
from fedbench.utils.randomness import restoring_generators
from fedbench.utils.text import listed, shared_sentences

# These values let us check an architecture while its dataset is still missing.
PLACEHOLDER_TASK: Task = SINGLE_LABEL
PLACEHOLDER_CLASSES = 10
PLACEHOLDER_SHAPE = (224, 224)
MAX_COUNTS_KEPT = 10_000  # A run's record holds at most this many image counts by client and class.


class WaitingRun(NamedTuple):
    """A run that lacks an input. It has no id yet, since the id depends on data and weights."""

    labels: Labels
    seed: int
    needs: list[str]  # Each says which input is missing, and how to get it.


@dataclass
class Plan:
    inputs: Inputs
    scoring: Scoring
    runs: list[PlannedRun] = field(default_factory=list)
    waiting: list[WaitingRun] = field(default_factory=list)

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(need for run in self.waiting for need in run.needs))


def plan(source: SpecSource, *, dry: bool = False) -> Plan:
    """Plan a spec's runs. A dry plan downloads nothing, and lists runs that lack an input."""
    with planning(source):
        with downloads_allowed(not dry):
            planned = _Planner(source, Inputs(source.paths), dry).plan()
        if planned.waiting and not dry:
            raise InputError("\n  ".join(["some inputs are not here yet:", *planned.needs]))
    return planned


def plan_tuned(source: SpecSource, untuned: Plan, tuned: TunedBlock) -> Plan:
    """Plan the runs again with the values that tuning has just found. No data is loaded again."""
    spec = source.spec.model_copy(update={"tuned": tuned})
    tuned_source = replace(source, spec=spec, assignments=())  # The trials had each --set too.
    with planning(source):
        return _Planner(tuned_source, untuned.inputs, dry=False).plan_runs()


@contextmanager
def planning(source: SpecSource) -> Iterator[None]:
    """Name the spec in errors, and restore the global generator, which building models uses."""
    with at(source=source.origin), restoring_generators(torch.device("cpu")):
        yield


def _tell_of_weights(runs: Sequence[PlannedRun]) -> None:
    findings = []
    for run in runs:
        for note in run.model.notes(run.cell.train):
            findings.append((run.cell.architecture.label, note))
    for sentence in shared_sentences(findings):
        inform(sentence)


class _Planner:
    def __init__(self, source: SpecSource, inputs: Inputs, dry: bool) -> None:
        self._source = source
        self._spec = source.spec
        self._dry = dry
        self._cells = Cells(source)
        self._inputs = inputs
        self._plan = Plan(self._inputs, self._initial_scoring())
        self._cell_specs = CellSpecs(source, self._plan.scoring.entry)
        self._tuned = TunedValues(source)
        self._listed_at = time.time()
        self._cell_by_settings_id: dict[str, Cell] = {}
        self._cell_by_labels: dict[tuple[Labels, int], Cell] = {}
        self._scenarios: dict[object, RunScenario | None] = {}
        self._links: list[tuple[RunRecord, Labels]] = []  # Each has its original's labels.

    def plan(self) -> Plan:
        if self._spec.tuned and self._spec.tune.trials:
            problem = "this spec is tuned already; remove this key, or give it to the original spec"
            raise InputError(problem, "tune", "trials")
        self._tuned.refuse_changed_source()
        planned = self.plan_runs()
        self._cells.report_unused()
        _tell_of_weights(planned.runs)
        if not planned.waiting:
            self._tuned.check_fit()
        if any(run.train.warmup_rounds >= run.train.rounds for run in planned.runs):
            inform("warmup_rounds is not below rounds, so lr is never reached")
        return planned

    def plan_runs(self) -> Plan:
        """Plan without the notes on the spec, which a second plan of it would repeat."""
        for written_dataset in self._cells.datasets:
            datasets = self._inputs.expanded(written_dataset)
            try:
                for dataset in datasets:
                    self._add_dataset(dataset)
            finally:  # A finding may explain a refusal.
                self._inputs.tell_findings(written_dataset, datasets)
        runs = self._plan.runs
        if not (runs or self._plan.waiting):
            raise InputError("leaves no run to train; remove some of it", "exclude")

        records = [run.record for run in runs]
        self._number_repeats()
        self._link_originals()
        _join_folds(records)
        if self._spec.fixed_metric is None:
            self._plan.scoring = replace(self._plan.scoring, metric=choose_metric(records))
            with at("metric"):
                for record in records:
                    record.task.require_metric(self._plan.scoring.metric)
            if records:
                self._check_target(self._plan.scoring.metric)
        if not self._plan.waiting:
            scoring = self._plan.scoring
            check_claims(self._spec.claims, records, scoring.shown, scoring.metric)

        # Runs are ordered by seed, so that a sweep that stops early has a complete table.
        seed_positions = {seed: position for position, seed in enumerate(self._spec.seeds)}
        runs.sort(key=lambda run: seed_positions[run.seed])
        return self._plan

    def _initial_scoring(self) -> Scoring:
        """If the spec names no metric, accuracy stands in until the data is known."""
        plugged = plugged_metrics(self._cells.registry)
        shown = [plugin.metric for plugin in plugged] + task_metrics(self._cells.registry)
        with at("metric"):
            metric = self._find_metric(self._spec.fixed_metric or "accuracy", shown)
        named = [metric]
        for index, claim in enumerate(self._spec.claims):
            if claim.measure and claim.measure.casefold() not in OTHER_MEASURES:
                with at("claims", index, "measure"):
                    named.append(self._find_metric(claim.measure, shown))
        logged = tuple(dict.fromkeys(metric for metric in named if metric.logged))
        if self._spec.fixed_metric:
            self._check_target(metric)
        return Scoring(metric, plugged, logged)

    def _check_target(self, metric: Metric) -> None:
        if self._spec.target is not None:
            with at("target"):
                metric.check_target(self._spec.target)
        elif self._spec.fixed_target is not None:
            is_error_rate = metric.is_percent and not metric.higher_is_better
            if metric.logged or is_error_rate or (metric.is_of_task and not metric.is_percent):
                raise InputError(
                    f"is needed to tune for rounds by {metric.title}; set it", "target"
                )

    def _find_metric(self, name: str, plugged: list[Metric]) -> Metric:
        if is_scored(name, plugged):
            return find_metric(name, plugged)
        return find_logged(name, self._cells.algorithm_entries, plugged)

    def _add_dataset(self, dataset: Choice) -> None:
        data = None
        missing_data = []
        try:
            data = self._load(dataset)
        except MissingInput as missing:
            missing_data.append(missing.problem)
        has_clients = data is not None and data.client_train is not None
        for cell in self._cells.cells(dataset, has_clients):
            needs = missing_data + self._missing_for(cell, data)
            if data is None or needs:
                self._add_waiting(cell, needs)
            else:
                self._add_runs(cell, data)

    def _load(self, dataset: Choice) -> Dataset:
        data = self._inputs.dataset(dataset)
        self._inputs.audit(dataset)
        self._check_metrics(data)
        return data

    def _check_metrics(self, data: Dataset) -> None:
        of_tasks = dict.fromkeys(self._plan.scoring.of_tasks + data.task.own_metrics())
        scoring = replace(self._plan.scoring, of_tasks=tuple(of_tasks))
        self._plan.scoring = scoring
        if not data.task.is_known(data.y_test).any():
            raise InputError(
                f"every label of the test {data.task.noun}s is unknown; label some", "datasets"
            )
        with at("metric"):
            if self._spec.fixed_metric:
                data.task.require_metric(scoring.metric)
            find_metric(scoring.metric.name, scoring.shown, data.classes)
            scoring.metric.check_fits(data.positive is not None)
        for plugged in scoring.plugged:
            labels = np.concatenate([data.y_train, data.y_test])
            plugged.try_out(data.task, labels, data.num_classes)

    def _missing_for(self, cell: Cell, data: Dataset | None) -> list[str]:
        """Build the cell's algorithm and model, and return what they lack, such as weights."""
        # Nothing more is downloaded once a missing input means that the sweep cannot start.
        can_start = not (self._dry or data is None or self._plan.waiting)
        try:
            self._inputs.algorithm(cell.algorithm)
            with downloads_allowed(can_start):
                entry = cell.architecture.entry
                if data is not None:
                    self._inputs.model_for(cell, data)
                elif not (entry.inputs or entry.tasks):  # The placeholders suit no other.
                    self._inputs.model(
                        cell.architecture,
                        PLACEHOLDER_TASK,
                        PLACEHOLDER_CLASSES,
                        cell.train.image_size,
                        PLACEHOLDER_SHAPE,
                    )
        except MissingInput as missing:
            return [missing.problem]
        if cell.like:
            return self._missing_for(cell.like.original, data)
        return []

    def _add_waiting(self, cell: Cell, needs: list[str]) -> None:
        labels = labels_of(cell).texts
        self._plan.waiting += [WaitingRun(labels, seed, needs) for seed in self._spec.seeds]

    def _add_runs(self, cell: Cell, data: Dataset) -> None:
        original_labels = None
        if cell.like:
            original, _ = self._with_tuned_values(cell.like.original, data)
            original_labels = labels_of(original, self._inputs.model_for(original, data))
        cell, tuning = self._with_tuned_values(cell, data)
        for seed in self._spec.seeds:
            split = self._inputs.split(cell.dataset, cell.partition, seed)
            run = self._run_of(cell, data, seed)
            if seed == self._spec.seeds[0]:
                # Unlike `cell`, the run's cell has the values that its algorithm requires.
                spec_of_cell, files = self._cell_specs.of(run.cell, data)
                # It decides a validated run's result, and no other plug-in metric is in the spec.
                if cell.metric and (run.validation or cell.metric.version):
                    spec_of_cell["metric"] = cell.metric.name
            record = run.record
            self._refuse_duplicate(cell, record)
            record.tuning = tuning
            if original_labels:
                self._describe_likeness(record, cell, original_labels)
            record.spec = spec_of_cell
            record.files = list(files)
            record.needs = {file: note for file, note in files.items() if note}
            self._describe_place_in_spec(record, cell)
            if run.validation:
                split = replace(split, clients=run.validation.split.clients)
            self._describe_data(record, cell, split)
            self._plan.runs.append(run)

    def _with_tuned_values(self, cell: Cell, data: Dataset) -> tuple[Cell, Tuning | None]:
        values, tuning = self._values_from_elsewhere(cell, data)
        cell = self._with_metric(cell)
        if values:
            cell = cell.with_tuned(values, self._source.paths)
        return cell, tuning

    def _values_from_elsewhere(
        self, cell: Cell, data: Dataset
    ) -> tuple[dict[str, Any], Tuning | None]:
        """Return the values that a cell takes from tuning, or from the cell that it is like."""
        if not cell.like:
            if not self._spec.tuned:
                return {}, None
            return self._tuned.values_for(self._first_run(cell, data))
        values, tuning = self._values_from_elsewhere(cell.like.original, data)
        # What the original's algorithm requires is part of its recipe, and must not differ either.
        original = cell.like.original.with_tuned(values, self._source.paths)
        required = self._first_run(original, data).record.taken
        values = cell.like.taken(values | {f"train.{key}": required[key] for key in required})
        if tuning:
            keys = [key.casefold() for key in values]
            keys = [key for key in keys if key in tuning.keys or not key.startswith("train.")]
            tuning = tuning.model_copy(update={"keys": keys})
        return values, tuning

    def _may_repeat(self, cell: Cell) -> bool:
        """Tell whether an entry with `like` may rightly have the same runs as another.

        An ablation may end at a baseline, a grid may pass through its original's value, and
        tuning may end at a written one.
        """
        if not cell.like:
            return False
        if not cell.like.is_same_method or self._may_repeat(cell.like.original):
            return True
        is_tuned = bool(self._spec.tuned or self._spec.tune.trials)
        is_gridded = bool(getattr(cell, cell.like.kind).gridded)
        return is_gridded or (is_tuned and bool(cell.like.changed))

    def _number_repeats(self) -> None:
        """Give such a run an id of its own, so that no fold or line lacks it. It is copied."""
        uses: Counter[str] = Counter()
        for run in sorted(self._plan.runs, key=lambda run: self._may_repeat(run.cell)):
            record = run.record
            earlier_uses = uses[record.run_id]
            uses[record.run_id] += 1
            if earlier_uses:
                record.settings.repeat = earlier_uses
                record.run_id = record.settings.digest()
                record.settings_id = record.settings.digest_without_seed()

    def _link_originals(self) -> None:
        settings_ids = {}
        for run in self._plan.runs:
            settings_ids[run.record.labels, run.record.fold] = run.record.settings_id
        for record, labels in self._links:
            record.like_settings = settings_ids.get((labels, record.fold), "")

    def _first_run(self, cell: Cell, data: Dataset) -> PlannedRun:
        return self._run_of(self._with_metric(cell), data, self._spec.seeds[0])

    def _run_of(self, cell: Cell, data: Dataset, seed: int) -> PlannedRun:
        check_attack_metric(cell, self._cells.scenarios)
        split = self._inputs.split(cell.dataset, cell.partition, seed)
        key = (cell.scenario.place, id(split))  # `Inputs` keeps every split.
        if key not in self._scenarios:  # All the entries share one reading of its file.
            self._scenarios[key] = plan_scenario(cell.scenario, split.clients)
        return plan_run(cell, data, split, self._scenarios[key], seed, self._inputs)

    def _with_metric(self, cell: Cell) -> Cell:
        if not self._spec.fixed_metric:
            return cell
        return replace(cell, metric=self._plan.scoring.metric)

    def _describe_likeness(self, record: RunRecord, cell: Cell, original: LabelParts) -> None:
        assert cell.like
        self._links.append((record, original.texts))
        record.like = str(original.of(cell.like.kind))
        record.like_kind = "algorithm" if cell.like.kind == "algorithm" else "architecture"
        if record.like_kind == "algorithm" and cell.like.is_same_method:
            # The method's own description may name the very part that this entry removes.
            options = sorted(key.partition(".")[2] for key in cell.like.changed)
            record.description = f"It differs from its original in {listed(options)}."

    def _describe_place_in_spec(self, record: RunRecord, cell: Cell) -> None:
        record.note = self._spec.note
        record.reported = self._reported(cell)
        record.listed_at = self._listed_at
        record.position = len(self._plan.runs)
        record.seed_steps = seed_steps_of(self._spec.seeds)
        record.grid = cell.numbers_in_grids

    def _describe_data(self, record: RunRecord, cell: Cell, split: PlannedPartition) -> None:
        record.findings += self._inputs.audit(cell.dataset)
        if split.data.client_train is not None and split.clients.names is None:
            text = "The data has its own clients, which this partition does not use."
            record.findings.append(Finding("clients", text))
        record.client_guess = split.guessing_accuracy
        record.test_guesses = split.guessed_scores
        record.left_out = self._inputs.left_out(cell.dataset)
        if 0 < len(split.clients) * split.data.num_classes <= MAX_COUNTS_KEPT:
            record.class_counts = split.class_counts.tolist()

    def _reported(self, cell: Cell) -> Reported | None:
        """Return a paper's figures for the cell, and how this spec may differ from the paper."""
        reported = self._spec.reported
        if not (reported and cell.reported) or self._spec.tune.trials:  # They had another recipe.
            return None
        changes = []
        if not self._source.is_study:
            changes.append("fedbench checks only its own studies")
        for assignment in self._source.assignments:
            key, _, value = assignment.partition("=")
            changes.append(f"--set {key}={show_value(value)}")
        return Reported(
            source=reported.source, target=reported.target, figures=cell.reported, changes=changes
        )

    def _refuse_duplicate(self, cell: Cell, record: RunRecord) -> None:
        if not self._may_repeat(cell):
            earlier = self._cell_by_settings_id.setdefault(record.settings_id, cell)
            if earlier is not cell:
                raise _clash(cell, earlier, "asks for the same runs as {}; remove one")
        seat = (record.label_parts.short, record.fold or 0)
        earlier = self._cell_by_labels.setdefault(seat, cell)
        if earlier is not cell:
            problem = "would share its place in the tables with {}; give each its own label"
            raise _clash(cell, earlier, problem)


def _join_folds(records: list[RunRecord]) -> None:
    """Give the folds of each cell the digests that they share."""
    records_by_cell = defaultdict(list)
    for record in records:
        if record.folds:
            records_by_cell[record.labels].append(record)
    for cell_records in records_by_cell.values():
        settings = digest({run.fold: run.settings_id for run in cell_records})
        data = digest({run.fold: run.settings.dataset.digest for run in cell_records})
        for record in cell_records:
            record.folds_settings = settings
            record.folds_data = data


def _clash(cell: Cell, earlier: Cell, problem: str) -> InputError:
    """Return an error at the first entry in which two cells differ. It names the other entry."""
    for axis in AXES:
        choice = getattr(cell, axis)
        earlier_choice = getattr(earlier, axis)
        if choice.place == earlier_choice.place:
            continue
        if choice.key == earlier_choice.key:
            return InputError(problem.format("another value of its grid"), *choice.key)
        return InputError(problem.format(format_key(earlier_choice.key)), *choice.key)
    return InputError(problem.format("another of its values"), "train", "grid")
