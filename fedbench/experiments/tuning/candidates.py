"""The cells that are tuned, and the studies that tune them. Mistakes are found before any trial.

A cell is tuned in stages, and each stage starts from the best values of those before it.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from fedbench.experiments.planning.inputs import Inputs, PlannedPartition
from fedbench.experiments.planning.planner import Plan, planning
from fedbench.experiments.planning.run_settings import PlannedRun, labels_of, plan_run
from fedbench.experiments.planning.tuned_values import (
    digest_of_test_images,
    digest_of_validation_images,
)
from fedbench.experiments.planning.validation import check_can_be_scored, check_default_positive
from fedbench.experiments.progress import titles
from fedbench.experiments.tuning.holdout import Holdout
from fedbench.experiments.tuning.objective import objective_of, per_client_objective
from fedbench.experiments.tuning.search_space import SearchParameter, search_spaces
from fedbench.experiments.tuning.study import StudyPlan, StudyResult
from fedbench.hooks.algorithm import own_hooks
from fedbench.metrics.catalog import ATTACK_SUCCESS, OF_CLIENTS
from fedbench.registry.metrics import loggable_names
from fedbench.registry.options import plain
from fedbench.spec.ranges import Range
from fedbench.spec.schema import Spec, Tune, TunedBlock, TunedEntry
from fedbench.spec.source import SpecSource
from fedbench.statistics.defaults import choose_metric
from fedbench.store.migration.later_keys import metric_settings
from fedbench.utils.errors import InputError, at
from fedbench.utils.hashing import digest

FIRST_SEED = 1000

Stage = Literal["all", "recipe", "options", "clients' models"]
STAGES: dict[str, tuple[Stage, ...]] = {
    "full": ("all", "clients' models"),
    "cheap": ("recipe", "options", "clients' models"),
}


@dataclass
class Candidate:
    """A cell of the leaderboard, with the results of its studies so far."""

    untuned: PlannedRun  # This is the sweep's own run, so no trial may get its data.
    run: PlannedRun  # This run has the spec's own values, and is tested on the validation images.
    space: list[SearchParameter]
    results: dict[Stage, StudyResult] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for result in self.results.values():
            if result.best:
                values |= result.plan.values_of(result.best)
        return values

    @property
    def has_failed(self) -> bool:
        return any(result.best is None for result in self.results.values())


class Candidates:
    """All of a spec's candidates. A cell with `like` is none, since it takes another's values."""

    def __init__(self, source: SpecSource, planned: Plan) -> None:
        self._source = source
        self._options = source.spec.tune
        self._inputs = planned.inputs
        self.scoring = planned.scoring
        self.stages = STAGES[self._options.mode]
        self._takes_own_split = "validation" not in self._options.model_fields_set
        self._is_metric_of_clients = self.scoring.metric.name in OF_CLIENTS

        first_seed = planned.runs[0].seed
        runs = [run for run in planned.runs if run.seed == first_seed and not run.cell.like]
        with planning(source):
            if self.scoring.metric == ATTACK_SUCCESS:
                raise InputError(
                    "cannot be tuned for, since a model that learns nothing may do best; remove "
                    "it, and rank by it later with --metric attack_success",
                    "metric",
                )
            self.seed = tuning_seed(source.spec)
            spaces = search_spaces([run.cell for run in runs], self._options.ranges, source.paths)
            if not any(spaces):
                raise InputError(
                    "leaves nothing to tune, since a value that the spec writes is fixed; give a "
                    "range here, or remove a written value",
                    *("tune", "ranges"),
                )
            self._holdout = self._new_holdout(by_client=self._is_metric_of_clients)
            self._holdout_by_client = self._new_holdout(by_client=True)
            self.all = []
            for run, space in zip(runs, spaces, strict=True):
                self.all.append(Candidate(run, self._trial_run(run, self._holdout), space))
            if source.spec.fixed_metric is None:  # The test images have no say in this either.
                metric = choose_metric([candidate.run.record for candidate in self.all])
                self.scoring = replace(self.scoring, metric=metric)
            self._check_validation_images()
            self._titles = titles([candidate.run for candidate in self.all])
            self._refuse_entries_without_the_metric()
            self._refuse_duplicates()
            self._check_ranges()

    def with_values(self, run: PlannedRun, values: Mapping[str, Any]) -> PlannedRun:
        with planning(self._source):
            cell = run.cell.with_tuned(values, self._source.paths)
            inputs = self._inputs
            if cell.architecture.options != run.cell.architecture.options:
                # A model that only one trial uses is not kept, since it may hold large weights.
                inputs = Inputs(self._source.paths)
            split = PlannedPartition(run.data, run.partition)
            return plan_run(cell, run.data, split, run.whole_scenario, run.seed, inputs)

    def studies(self, stage: Stage) -> list[tuple[StudyPlan, list[Candidate]]]:
        """Plan a stage. Candidates that are duplicates for all values share one study."""
        groups = [[candidate] for candidate in self.all if not candidate.has_failed]
        if stage == "recipe":
            groups = self._sharing_a_recipe()
        studies: dict[str, tuple[StudyPlan, list[Candidate]]] = {}
        for group in groups:
            space = self._space(group[0], stage)
            if space:
                study = self._study(group[0], space, stage)
                studies.setdefault(study.id, (study, []))[1].extend(group)
        return list(studies.values())

    def tuned_block(self) -> TunedBlock:
        return TunedBlock(
            objective=self._options.objective,
            mode=self._options.mode,
            seed=self.seed,
            metric=self.scoring.metric.name,
            entries=[self._entry(candidate) for candidate in self.all if candidate.values],
        )

    def _new_holdout(self, *, by_client: bool) -> Holdout:
        fraction = self._options.validation
        return Holdout(fraction, self.seed, by_client=by_client, takes_own=self._takes_own_split)

    def _trial_run(self, run: PlannedRun, holdout: Holdout) -> PlannedRun:
        cell = run.cell
        clients = self._inputs.split(cell.dataset, cell.partition, self.seed).clients
        data, split = holdout.split(run.data, clients, cell.dataset.key)
        return plan_run(cell, data, split, run.whole_scenario, self.seed, self._inputs)

    def _space(self, candidate: Candidate, stage: Stage) -> list[SearchParameter]:
        """Return those of the candidate's parameters that the stage searches.

        A client that trains alone wants a model for its own data. To tune it for everyone's data,
        or to give it FedAvg's recipe, would make joining look better than it is.
        """
        shared = []
        per_client = []
        for parameter in candidate.space:
            is_per_client = parameter.is_per_client or candidate.run.trains_alone
            if is_per_client and not self._is_metric_of_clients:
                per_client.append(parameter)
            else:
                shared.append(parameter)
        if stage == "clients' models":
            return per_client
        if stage == "recipe":
            return [parameter for parameter in shared if parameter.section != "algorithm"]
        if stage == "options":
            options = [parameter for parameter in shared if parameter.section == "algorithm"]
            return self._client_lr(candidate) + options
        return shared

    def _client_lr(self, candidate: Candidate) -> list[SearchParameter]:
        """With another step on the server, FedAvg's best learning rate is not the best."""
        if "update_server" not in self._hooks(candidate):
            return []
        for parameter in candidate.space:
            if parameter.name == "train.lr":
                return [replace(parameter, start=candidate.values.get("train.lr", parameter.start))]
        return []

    def _sharing_a_recipe(self) -> list[list[Candidate]]:
        """Group the candidates that differ only in their algorithm. A group's first one is tuned.

        It should favour no algorithm. So one that changes nothing comes first, and one that moves
        images comes last.
        """

        def bias(candidate: Candidate) -> tuple[bool, bool]:
            return not candidate.run.is_plain, "arrange" in self._hooks(candidate)

        groups = defaultdict(list)
        for candidate in sorted(self.all, key=bias):
            space = self._space(candidate, "recipe")
            settings = candidate.run.settings_without(parameter.name for parameter in space)
            settings["algorithm"] = None
            identity = [settings, _identity(space, candidate.run), candidate.run.trains_alone]
            groups[digest(identity)].append(candidate)
        return list(groups.values())

    def _hooks(self, candidate: Candidate) -> set[str]:
        return set(own_hooks(self._inputs.algorithm(candidate.run.algorithm)))

    def _study(self, candidate: Candidate, space: list[SearchParameter], stage: Stage) -> StudyPlan:
        run = candidate.run
        with planning(self._source):
            if stage == "clients' models":
                run = self._trial_run(candidate.untuned, self._holdout_by_client)
                objective = per_client_objective(self.scoring.metric, run.record)
            else:
                objective = objective_of(self._source.spec, self.scoring.metric, run.record)
        if candidate.values:
            run = self.with_values(run, candidate.values)
        prunes = self._options.prune and objective.has_curve
        is_only_recipe = all(parameter.section == "train" for parameter in space)
        identity = [
            run.result_key if is_only_recipe else run.run_id,
            _identity(space, run),
            objective.name,
            objective.target if objective.name == "rounds-to-target" else None,
            prunes,
            *metric_settings(objective.metric, run.record.positive),
        ]
        if objective.is_client_mean:
            identity.append(objective.score_name)
        title = self._title(candidate)
        if stage != "all":
            title += f": {stage}"
        is_valid = partial(self._is_valid, run)
        return StudyPlan(digest(identity), title, run, space, objective, prunes, is_valid)

    def _is_valid(self, run: PlannedRun, name: str, value: Any) -> bool:
        try:
            self.with_values(run, {name: value})
        except InputError:
            return False
        return True

    def _title(self, candidate: Candidate) -> str:
        return self._titles[candidate.run.run_id]

    def _check_validation_images(self) -> None:
        """If they give no score, all trials tie, and untuned values would pass for tuned ones."""
        metric = self.scoring.metric
        for candidate in self.all:
            cell = candidate.untuned.cell
            data = candidate.run.data
            with at(*cell.dataset.key):
                check_default_positive(cell, candidate.untuned.data, metric)
                if candidate.space and not metric.logged:
                    check_can_be_scored(data, data.y_test, metric.for_classes(data.classes))

    def _refuse_entries_without_the_metric(self) -> None:
        logged = self.scoring.metric.logged
        for candidate in self.all:
            algorithm = candidate.run.algorithm
            if logged and candidate.space and logged not in loggable_names(algorithm.entry):
                problem = f"{algorithm.label} does not log {logged!r}, so it cannot be tuned by it"
                raise InputError(f"{problem}; remove it, or choose another metric", "metric")

    def _refuse_duplicates(self) -> None:
        """Refuse entries that differ only in tuned values, since they could become duplicates."""
        candidate_by_mark: dict[object, Candidate] = {}
        for candidate in self.all:
            run = candidate.run
            starts = {parameter.name: parameter.start for parameter in candidate.space}
            cell = run.cell.with_tuned(starts, self._source.paths)
            place = (labels_of(cell, run.model).texts, run.record.fold)
            for mark in (digest(run.settings_without(starts)), place):
                earlier = candidate_by_mark.setdefault(mark, candidate)
                if earlier is not candidate:
                    raise InputError(
                        f"{self._title(earlier)} and {self._title(candidate)} differ only in what "
                        "is tuned; remove one, or give that option a range of null",
                        *("tune", "ranges"),
                    )

    def _check_ranges(self) -> None:
        """Plan a run at each choice, and at both ends of each range, that the spec gives."""
        for candidate in self.all:
            for parameter in candidate.space:
                if parameter.key:
                    for value in parameter.extremes:
                        self._check_value(candidate.run, parameter, value)

    def _check_value(self, run: PlannedRun, parameter: SearchParameter, value: Any) -> None:
        try:
            self.with_values(run, {parameter.name: value})
        except InputError as error:
            problem = f"at {value}: {error.problem}"
            if parameter.section == "train" and parameter.option in run.cell.required_keys:
                problem = (
                    f"{run.algorithm.label} is not defined for {parameter.name}={value}; give "
                    "this range a `when` without it"
                )
            raise InputError(problem, *parameter.key) from None

    def _entry(self, candidate: Candidate) -> TunedEntry:
        values = candidate.values
        results = candidate.results
        # The study with the fewest trials counts, but one that ran out of values lacked none.
        unexhausted = [result for result in results.values() if not result.is_exhausted]
        budget: dict[str, Any] = {
            "trials": min(len(result.trials) for result in unexhausted or results.values()),
            "rounds": candidate.run.train.rounds,
            "terms": ", ".join(self._terms(candidate)),
            "is_exhausted": not unexhausted,
        }
        if "clients' models" in results:
            budget["per_client_metric"] = results["clients' models"].plan.objective.score_name
        entry: dict[str, Any] = {
            "cell": dict(candidate.untuned.record.labels),
            "fold": candidate.untuned.record.fold,
            "budget": budget,
            "basis": candidate.untuned.tuning_digest(values),
            "test_images": digest_of_test_images(candidate.untuned.data),
            "replaces": {name: candidate.untuned.cell.value_of(name) for name in values},
        }
        if self._takes_own_split:
            entry["validation_images"] = digest_of_validation_images(candidate.untuned.data)
        for name, value in values.items():
            section, option = name.split(".", 1)
            entry.setdefault(section, {})[option] = value
        return TunedEntry.check(entry)

    def _terms(self, candidate: Candidate) -> list[str]:
        """Say how the recipe's search differs from the default search.

        Every entry has a recipe, so a leaderboard can use these terms to detect unequal searches.
        """
        recipe = [parameter for parameter in candidate.space if parameter.section == "train"]
        terms = [str(parameter) for parameter in recipe if parameter.key]
        searched = [parameter.name for parameter in recipe]
        for name in candidate.run.cell.default_ranges:
            if name.startswith("train.") and name not in searched:
                terms.append(f"{name.removeprefix('train.')} fixed")
        if self._options.validation != Tune.model_fields["validation"].default:
            terms.append(f"validation {self._options.validation:g}")
        if self._options.prune:
            terms.append("pruning")
        return terms


def tuning_seed(spec: Spec) -> int:
    """Return a seed that the sweep does not use, so that its runs are fresh."""
    if spec.tuned:
        raise InputError("this spec is tuned already; give its original more --trials", "tuned")
    if spec.tune.seed in spec.seeds:
        raise InputError("is one of seeds, which would not be fresh; change it", "tune", "seed")
    if spec.tune.seed is not None:
        return spec.tune.seed
    return next(seed for seed in itertools.count(FIRST_SEED) if seed not in spec.seeds)


def _identity(space: Sequence[SearchParameter], run: PlannedRun) -> dict[str, Any]:
    """Return what a study's id holds of its search space."""
    identity = {}
    for parameter in space:
        values = plain(parameter.values)
        if isinstance(parameter.values, Range):
            del values["per_client"]  # The id holds the metric.
            default = run.cell.default_ranges.get(parameter.name)
            if parameter.key and default and replace(default, per_client=False) == parameter.values:
                values["widens"] = False  # Nothing else tells it from the default range.
        identity[parameter.name] = values
    return identity
