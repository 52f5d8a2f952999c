"""One entry's runs, which differ only in seed and fold, summarised by one metric and target.

A seed that missed the target, diverged or failed is never hidden. A number that cannot be known
is NaN, and the cost of a missed target is infinite.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fedbench.metrics.catalog import (
    ATTACK_SUCCESS,
    AUROC,
    BALANCED_ACCURACY,
    CLIENT_ACCURACY,
    Metric,
    on_own_data,
)
from fedbench.statistics.estimates import BySeed, MeanEstimate, estimate
from fedbench.statistics.folds import measured_values, paired_values, pooled_record, widening
from fedbench.statistics.guessing import own_class_scores
from fedbench.store.records import SIMULATED_SECONDS, RunRecord
from fedbench.store.runs import Repeat, StoredRun


@dataclass(frozen=True, eq=False)
class CellResult:
    runs: Sequence[StoredRun]
    target: float
    metric: Metric

    def by(self, metric: Metric) -> "CellResult":
        """Return the same runs, judged by another metric."""
        titled = metric.for_finding(self.record.positive_class).for_folds(self.folds)
        return replace(self, metric=titled)

    def with_first_seeds(self, seeds: int) -> "CellResult":
        runs = [run for run in self.runs if 0 <= run.seed < seeds]
        if len(runs) == len(self.runs):  # What it has computed then still holds.
            return self
        return replace(self, runs=runs)

    # What was trained.

    @cached_property
    def record(self) -> RunRecord:
        """The first run's record, which describes them all. It counts all folds' test images."""
        return pooled_record(self.fold_records)

    @cached_property
    def fold_records(self) -> list[RunRecord]:
        """A record of each fold. Without folds there is one."""
        by_fold: dict[int, RunRecord] = {}
        for run in self.runs:
            by_fold.setdefault(run.record.fold or 0, run.record)
        return [by_fold[fold] for fold in sorted(by_fold)]

    @property
    def folds(self) -> int | None:
        return self.runs[0].record.folds

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({run.seed for run in self.runs})

    @property
    def paired_by(self) -> str:
        """What the keys of `scores` are, and what an interval is over."""
        return "fold" if self.folds else "seed"

    @property
    def expected_runs(self) -> int:
        """A folder may lack some folds, as a shard's does."""
        return len(self.seeds) * self.folds if self.folds else len(self.runs)

    @property
    def name(self) -> str:
        return f"{self.record.labels.architecture} + {self.record.labels.algorithm}"

    @property
    def key(self) -> str:
        return self.record.run_id

    @property
    def weights(self) -> str:
        return self.record.weights_origin

    @property
    def tuning_trials(self) -> int:
        return self.record.tuning.trials if self.record.tuning else 0

    @cached_property
    def computation(self) -> str:
        """An id that two cells share if one's runs are copies of the other's."""
        firsts = [run for run in self.runs if run.seed == self.seeds[0]]
        return " ".join(sorted(run.state.same_as or run.record.run_id for run in firsts))

    @cached_property
    def is_pooled(self) -> bool:
        """Whether one client got all the data, which makes the cell an unranked reference."""
        has_one_client = any(run.state.clients == 1 for run in self.runs)
        return has_one_client and len(self.record.client_sizes) > 1

    @cached_property
    def trains_alone(self) -> bool:
        """Whether the clients send nothing: no parameters, and nothing in their place."""
        return not (self.record.parameters_sent or any(run.state.bytes_up for run in self.runs))

    @property
    def is_attacked(self) -> bool:
        scenario = self.record.settings.scenario
        return bool(scenario and scenario.attack)

    def is_trained_like(self, other: "CellResult") -> bool:
        ours = self.record.settings
        theirs = other.record.settings
        if self.name == other.name and ours.algorithm != theirs.algorithm:
            return False
        return ours.train == theirs.train and ours.architecture == theirs.architecture

    # How the runs ended.

    @cached_property
    def statuses(self) -> Counter[str]:
        return Counter(run.state.status for run in self.runs)

    @cached_property
    def done(self) -> list[StoredRun]:
        return [run for run in self.runs if run.state.status == "done"]

    @property
    def ended(self) -> int:
        """How many runs have a result. Divergence is one."""
        return self.statuses["done"] + self.statuses["diverged"]

    @property
    def is_whole(self) -> bool:
        """Whether every seed is done, with all its folds."""
        return len(self.done) == self.expected_runs

    def whole_seeds(self, runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
        """Group some of its runs by seed. A seed that lacks a fold would have other patients."""
        by_seed = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.repeat):
            by_seed[run.seed].append(run)
        return [folds for folds in by_seed.values() if len(folds) >= (self.folds or 1)]

    @cached_property
    def complete(self) -> list[StoredRun]:
        """The runs of the seeds that are done in every fold."""
        return [run for folds in self.whole_seeds(self.done) for run in folds]

    # The final scores.

    @cached_property
    def run_scores(self) -> dict[Repeat, float]:
        """The score of each run that is done, and recorded the metric."""
        scores = {run.repeat: run.score(self.metric) for run in self.done}
        return {repeat: score for repeat, score in scores.items() if not math.isnan(score)}

    @property
    def unrecorded(self) -> int:
        """How many runs are done, and lack the metric."""
        return len(self.done) - len(self.run_scores)

    @cached_property
    def scored(self) -> list[StoredRun]:
        """The runs that the scores come from: those of the seeds with a score in every fold."""
        recorded = [run for run in self.done if run.repeat in self.run_scores]
        return [run for folds in self.whole_seeds(recorded) for run in folds]

    @cached_property
    def seed_scores(self) -> BySeed:
        """The score of each seed that has one, as the mean over its folds."""
        scores = {}
        for folds in self.whole_seeds(self.scored):
            scores[folds[0].seed] = _mean([self.run_scores[run.repeat] for run in folds])
        return scores

    @cached_property
    def measured_scores(self) -> BySeed:
        """The score of each seed or, with folds, each fold's mean over the seeds."""
        return measured_values(self._counted_scores)

    @cached_property
    def scores(self) -> BySeed:
        """The same for tests and intervals. Those of folds are spread out, so never show one."""
        return paired_values(self._counted_scores, self.folds)

    @property
    def _counted_scores(self) -> dict[Repeat, float]:
        return {run.repeat: self.run_scores[run.repeat] for run in self.scored}

    @cached_property
    def signed_scores(self) -> BySeed:
        """The scores with their sign turned if need be, so that higher is better."""
        return {seed: self.metric.sign * score for seed, score in self.scores.items()}

    @cached_property
    def estimate(self) -> MeanEstimate:
        plain = estimate(list(self.measured_scores.values()), self._step_of_one_image)
        return plain._replace(widening=widening(self.folds))

    @property
    def score(self) -> float:
        return self.estimate.mean

    @property
    def signed_score(self) -> float:
        return self.metric.sign * self.score

    @cached_property
    def resolution(self) -> float:
        """How far one test image can move one of `scores`. They may be this close by chance."""
        return widening(self.folds) * self._step_of_one_image

    @property
    def _step_of_one_image(self) -> float:
        record = self.fold_records[0]
        exact = record.before_rounding
        if exact and self.metric.name in exact.resolutions:
            return exact.resolutions[self.metric.name]
        present_sizes = [size for size in record.test_sizes if size]
        if not (self.metric.is_percent and present_sizes):
            return 0.0
        if self.metric.is_overlap:  # Its step is a pixel, so seeds are not equal by chance.
            return 0.0
        metric = self.metric.for_classes(record.classes)
        class_sizes = dict(zip(record.classes, record.test_sizes, strict=False))
        if metric.name.startswith("sensitivity:") and metric.class_name in class_sizes:
            return 1 / max(class_sizes[str(metric.class_name)], 1)
        if metric.operating_point and record.positive is not None:
            is_sensitivity = metric.operating_point.measured == "sensitivity"
            label = record.positive if is_sensitivity else 1 - record.positive
            return 1 / max(record.test_sizes[label], 1)
        if metric.name in ("balanced_accuracy", "macro_f1"):
            return 1 / (len(present_sizes) * min(present_sizes))
        return 1 / record.test_size

    def mean_of(self, column: str) -> float:
        """Return the mean last value of a curve's column, over the seeds that are done."""
        return _mean([run.final(column) for run in self.complete])

    @cached_property
    def attack_success(self) -> float:
        """It is NaN unless the scenario's attack has a goal."""
        return self.mean_of(ATTACK_SUCCESS.column)

    def measure(self, name: str) -> float:
        """Return the mean of one of `StoredRun.measures`, over the runs that are done."""
        return _mean([run.measures()[name] for run in self.done])

    @cached_property
    def at_threshold(self) -> dict[str, float]:
        """The test sensitivity and specificity at the thresholds that validation data chose.

        They are shares of all folds' images. It is empty unless each scored run has a threshold.
        """
        rates = []
        sizes = []
        for run in self.scored:
            threshold = run.threshold(self.metric)
            if threshold is None:
                return {}
            class_sizes = run.record.test_sizes
            rates.append([threshold.sensitivity, threshold.specificity])
            sizes.append([class_sizes[threshold.positive], class_sizes[1 - threshold.positive]])
        if not rates:
            return {}
        sensitivity, specificity = np.average(rates, axis=0, weights=sizes).tolist()
        return {"sensitivity": sensitivity, "specificity": specificity}

    # Whether it may be ranked, and may win.

    @cached_property
    def has_scores(self) -> bool:
        """Whether every seed is done, and recorded the metric."""
        return len(self.scored) == self.expected_runs

    @cached_property
    def is_ranked(self) -> bool:
        return self.has_scores and not self.is_pooled

    @cached_property
    def can_win(self) -> bool:
        return self.is_ranked and not (self.is_barred_for_one_class or self.only_guesses)

    @cached_property
    def predicts_one_class(self) -> bool:
        """Whether half of its finished runs do so, or more, and have no threshold of their own."""
        one_class_runs = sum(run.predicts_one_class for run in self.done)
        if 2 * one_class_runs < max(len(self.done), 1):
            return False
        return not self.by(self.metric.of_each_client or self.metric).at_threshold

    @property
    def is_barred_for_one_class(self) -> bool:
        """A rare finding may never pass the threshold, and yet get the highest probabilities."""
        return self.predicts_one_class and not self.metric.is_threshold_free

    @cached_property
    def only_guesses(self) -> bool:
        """Whether it is no better than always guessing the commonest class."""
        # A client's own model need not know the others' images.
        if self.metric.of_each_client and self.record.task.has_accuracy:
            return self.by(on_own_data(AUROC)).score <= 0.5 + 1e-12
        guess = self.guessing_score(self.metric.of_each_client or self.metric)
        # One client may be hard for every model, so the worst clients' scores bar no entry.
        if guess is not None and not self.metric.is_of_worst_clients:
            return self.signed_score <= self.metric.sign * guess + 1e-12
        # Plain accuracy would bar a screening model, which accepts some false alarms.
        stand_in = AUROC if self.metric.is_threshold_free else BALANCED_ACCURACY
        return self.metric != stand_in and self.by(stand_in).only_guesses

    def guessing_score(self, metric: Metric) -> float | None:
        """Return the best score that this entry could get without learning, or None."""
        if metric != CLIENT_ACCURACY and not metric.is_of_worst_clients:
            return self.record.guessing_score(metric)
        guesses = []
        # Each seed and fold may have other clients.
        one_class = [run.record.guessing_score(metric) for run in self.runs]
        if None not in one_class:
            guesses.append(_mean([guess or 0.0 for guess in one_class]))
        if self.own_class_scores:
            guesses.append(self.own_class_scores[metric.name])
        return max(guesses, default=None)

    @cached_property
    def own_class_scores(self) -> dict[str, float]:
        """Its metrics of the clients, if each client's model guessed that client's own class."""
        return own_class_scores(self.done)

    # The costs. Those to a target are medians, since one miss would make a mean infinite.

    @property
    def bytes(self) -> float:
        """All that was sent, up and down, in a whole run."""
        return self.bytes_of("up") + self.bytes_of("down")

    def bytes_of(self, direction: Literal["up", "down"]) -> float:
        """Pooled data has no federation, so what the engine counted for it means nothing."""
        return math.nan if self.is_pooled else self.mean_of(f"bytes_{direction}")

    @property
    def simulated_seconds(self) -> float:
        """How long a whole run took on the scenario's clock."""
        return self.mean_of(SIMULATED_SECONDS)

    @cached_property
    def reached(self) -> int:
        """How many runs ended, and had reached the target."""
        return sum(map(math.isfinite, self._rounds_of_ended_runs(self.target)))

    @cached_property
    def rounds_to_target(self) -> float:
        return self.rounds_to(self.target)

    def rounds_to(self, target: float) -> float:
        rounds = self._rounds_of_ended_runs(target)
        if not rounds or any(map(math.isnan, rounds)):
            return math.nan
        return statistics.median(rounds)

    @property
    def tms(self) -> float:
        """The transmitted message size: the parameters sent, times the rounds to the target."""
        if self.is_pooled:
            return math.nan
        if not math.isfinite(self.rounds_to_target):
            return self.rounds_to_target
        return self.record.tms_parameters * self.rounds_to_target

    @cached_property
    def bytes_to_target(self) -> float:
        return math.nan if self.is_pooled else self.median_at_target(StoredRun.bytes_until)

    @cached_property
    def seconds_to_target(self) -> float:
        if self.done and math.isnan(self.simulated_seconds):
            return math.nan
        return self.median_at_target(StoredRun.seconds_until)

    def median_at_target(self, cost_until: Callable[[StoredRun, float], float]) -> float:
        """`cost_until` gives what a run had cost by a round."""
        if not math.isfinite(self.rounds_to_target):
            return self.rounds_to_target
        costs = map(cost_until, self._ended_runs, self._rounds_of_ended_runs(self.target))
        return statistics.median(costs)

    @property
    def _ended_runs(self) -> list[StoredRun]:
        """To count unfinished seeds once they reach the target would favour the quick ones."""
        return [run for run in self.runs if run.state.is_final]

    def _rounds_of_ended_runs(self, target: float) -> list[float]:
        if self.metric == ATTACK_SUCCESS:  # An untrained model reaches any target of it at once.
            return []
        return [run.rounds_to_target(target, self.metric) for run in self._ended_runs]


def best_guess(cells: Sequence[CellResult], metric: Metric) -> float | None:
    """Return the best score that any entry of a table could get without learning, or None."""
    if not metric.is_of_clients:
        return cells[0].guessing_score(metric)
    guesses = [cell.guessing_score(metric) for cell in cells]
    return max((guess for guess in guesses if guess is not None), default=None)


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan
