"""The scheduler, which gives trials and runs to the worker pool and shows their progress.

A queue says what to train next: `RunQueue` here for a sweep's runs, and `TrialQueue` for tuning.

No work is done twice. Runs that must give the same result, such as FedAvg and FedBN on a model
without BatchNorm, are trained once and copied. A run that another sweep is training is left to
that sweep. The features of frozen layers are computed once, before the workers start.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import torch

from fedbench.engine.fast.fast_paths import FEATURES
from fedbench.engine.fast.frozen_features import FEATURE_KEYS, FrozenFeatures
from fedbench.engine.fast.parity import Unsupported
from fedbench.engine.numerics import repeatable
from fedbench.engine.setup import Scoring
from fedbench.experiments.planning.model_plan import PlannedModel
from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.progress import Progress, titles
from fedbench.experiments.tracking import Tracking
from fedbench.experiments.workers.job import Job, staging_folder
from fedbench.experiments.workers.pool import Submission, WorkerPool
from fedbench.models.measures import count_macs
from fedbench.store.folders import OutputFolder, RunFolder
from fedbench.store.records import RunState
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.randomness import restoring_generators

POLL_SECONDS = 0.5

# It gets the rounds done, the latest score and the curve's new rows. True stops the training.
RoundListener = Callable[[int, float | None, list[dict[str, float]]], bool]


@dataclass(frozen=True)
class WorkItem:
    """A trial or a run that is to be trained now."""

    run: PlannedRun
    folder: RunFolder
    scoring: Scoring
    title: str
    on_round: RoundListener
    on_end: Callable[[bool], None]  # It gets False if the run was left to another sweep.
    wait: bool  # If true, the worker waits while another process trains the run.
    is_trial: bool = False


class WorkQueue(Protocol):
    @property
    def runs(self) -> Sequence[PlannedRun]:
        """These have the data and the entries of every item to come."""

    def next_item(self) -> WorkItem | None:
        """Return None if nothing can start now."""

    def is_complete(self) -> bool: ...


@dataclass(frozen=True)
class Scheduler:
    pool: WorkerPool
    workers: int
    device: str
    fast: tuple[str, ...]
    progress: Progress

    def complete(self, queue: WorkQueue, folder: OutputFolder, scoring: Scoring) -> None:
        """Train all that the queue holds. The workers' data is staged in `folder` meanwhile."""
        with staging_folder(folder.path) as stage:

            def make_job(run: PlannedRun) -> Job:
                return self._job(run, folder.run(run.run_id), scoring, stage)

            if not self.pool.is_remote:
                compute_features(queue.runs, make_job)
            self.pool.check(map(make_job, queue.runs), stage)
            with self.progress:
                while True:
                    self.pool.work(self.workers, partial(self._next_submission, queue, stage))
                    if queue.is_complete():
                        return
                    time.sleep(POLL_SECONDS)  # Other processes hold the rest, and may still die.

    def _next_submission(self, queue: WorkQueue, stage: Path) -> Submission | None:
        item = queue.next_item()
        if item is None:
            return None
        job = self._job(item.run, item.folder, item.scoring, stage)
        job = replace(job, is_trial=item.is_trial)
        on_round = partial(self._on_round, item)
        return Submission(job, item.wait, on_round, item.on_end)

    def _job(self, run: PlannedRun, folder: RunFolder, scoring: Scoring, stage: Path) -> Job:
        is_remote = self.pool.is_remote
        return Job.stage(run, folder, stage, self.device, self.fast, scoring, is_remote=is_remote)

    def _on_round(
        self,
        item: WorkItem,
        rounds_done: int,
        score: float | None,
        rows: list[dict[str, float]],
    ) -> bool:
        metric = item.scoring.metric
        score_text = "" if score is None else f"{metric.title} {metric.brief(score)}"
        rounds = item.run.train.rounds
        self.progress.advance(item.folder, item.title, rounds_done, rounds, score_text)
        return item.on_round(rounds_done, score, rows)


class RunQueue:
    """It gives out `missing` in that order, but copies results where `copied_from` says so."""

    def __init__(
        self,
        missing: Sequence[PlannedRun],
        copied_from: dict[str, str],
        folder: OutputFolder,
        scoring: Scoring,
        progress: Progress,
        tracking: Tracking,
    ) -> None:
        self._run_by_id = {run.run_id: run for run in missing}
        self._titles = titles(missing)
        self._folder = folder
        self._scoring = scoring
        self._progress = progress
        self._tracking = tracking
        self.runs = [run for run in missing if run.run_id not in copied_from]
        self._waiting = deque(self._item(run.run_id, wait=False) for run in self.runs)
        self._duplicates_of: dict[str, list[str]] = defaultdict(list)
        for duplicate, original in copied_from.items():
            self._duplicates_of[original].append(duplicate)

    def next_item(self) -> WorkItem | None:
        return self._waiting.popleft() if self._waiting else None

    def is_complete(self) -> bool:
        return not self._waiting

    def copy_remaining_duplicates(self) -> None:
        """A duplicate is left if its original had finished before, or another sweep locked it."""
        for original in list(self._duplicates_of):
            self._copy_to_duplicates(original, wait=True)

    def _item(self, run_id: str, *, wait: bool) -> WorkItem:
        return WorkItem(
            run=self._run_by_id[run_id],
            folder=self._folder.run(run_id),
            scoring=self._scoring,
            title=self._titles[run_id],
            on_round=partial(self._on_round, run_id),
            on_end=partial(self._on_end, run_id),
            wait=wait,
        )

    def _on_round(
        self, run_id: str, rounds_done: int, score: float | None, rows: list[dict[str, float]]
    ) -> bool:
        self._tracking.add(run_id, rows)
        return False

    def _on_end(self, run_id: str, was_ours: bool) -> None:
        if was_ours:
            self._announce_result(run_id)
            self._copy_to_duplicates(run_id, wait=False)
        else:  # Another sweep is training this run, so we do the others first and then wait for it.
            self._waiting.append(self._item(run_id, wait=True))

    def _copy_to_duplicates(self, original: str, *, wait: bool) -> None:
        original_folder = self._folder.run(original)
        for duplicate in list(self._duplicates_of[original]):
            if self._folder.run(duplicate).copy_result(original_folder, wait=wait):
                self._duplicates_of[original].remove(duplicate)
                self._announce_result(duplicate)

    def _announce_result(self, run_id: str) -> None:
        run = self._run_by_id[run_id]
        folder = self._folder.run(run_id)
        state = folder.state()
        line = f"{self._titles[run_id]}: {self._outcome(run, state)}"
        self._progress.finish(folder, run.train.rounds, line, state.status)
        for fast_path, reason in state.declined_paths.items():
            architecture = run.record.labels.architecture
            self._progress.note_once(f"{architecture} ran without {fast_path}: {reason}")
        self._tracking.finish(run_id)

    def _outcome(self, run: PlannedRun, state: RunState) -> str:
        if state.status == "done":
            metric = self._scoring.metric.for_classes(run.record.classes)
            score = metric.brief(state.latest(metric) or 0)
            outcome = f"{metric.title} {score} after round {state.final_round}"
        else:
            outcome = f"{state.status}: {state.error}"
        if state.same_as:
            outcome += f" (the same as {self._titles.get(state.same_as, state.same_as)})"
        elif state.is_final and not self._progress.has_begun(self._folder.run(run.run_id)):
            outcome += " (trained by another sweep)"
        return outcome


def find_duplicates(runs: Sequence[PlannedRun], folder: OutputFolder) -> dict[str, str]:
    """Map the id of each unfinished duplicate to the id of the run whose result it copies."""
    ids_by_result = defaultdict(list)
    for run in runs:
        ids_by_result[run.result_key].append(run.run_id)
    copied_from: dict[str, str] = {}
    for run_ids in ids_by_result.values():
        if len(run_ids) == 1:
            continue
        finished = []
        unfinished = []
        for run_id in run_ids:
            if not folder.run(run_id).state_or_new().is_final:
                unfinished.append(run_id)
            elif folder.run(run_id).has_its_weights():
                finished.append(run_id)
        if unfinished:
            original = finished[0] if finished else unfinished.pop(0)
            copied_from |= dict.fromkeys(unfinished, original)
    return copied_from


def longest_first(runs: Sequence[PlannedRun], folder: OutputFolder) -> list[PlannedRun]:
    """Sort the runs by remaining computation, so that no long run starts after the rest end."""
    models = {id(run.model): run.model for run in runs}
    macs = {model_id: _macs_per_image(model) for model_id, model in models.items()}

    def remaining_macs(run: PlannedRun) -> float:
        sizes = run.record.client_sizes
        cohort_size = run.train.clients_per_round or len(sizes)
        images_per_round = cohort_size * sum(map(run.train.images, sizes)) / len(sizes)
        rounds = run.train.rounds - folder.run(run.run_id).state_or_new().rounds_done
        return macs[id(run.model)] * images_per_round * rounds

    return sorted(runs, key=remaining_macs, reverse=True)


def _macs_per_image(model: PlannedModel) -> int:
    with restoring_generators(torch.device("cpu")):
        try:
            return count_macs(model.model_spec.build(), model.model_spec.task, model.input_shape)
        except (Exception, SystemExit):  # The run itself will report this error of a plug-in.
            return 0


def compute_features(runs: Iterable[PlannedRun], make_job: Callable[[PlannedRun], Job]) -> None:
    """Fill the cache of frozen layers' features in this process, on all cores and with a bar.

    A worker computes whatever the cache still lacks, as one on a GPU must.
    """
    run_by_key = {features_key(run): run for run in runs if run.frozen}
    for run in sorted(run_by_key.values(), key=lambda run: run.backbone):
        job = make_job(run)
        if FEATURES not in job.setup.fast_paths or job.setup.device.type != "cpu":
            continue
        label = run.record.labels.architecture
        try:
            with repeatable(job.setup.device, run.train):
                trainer = job.federation({}).worker.trainer
                FrozenFeatures(job.setup, trainer).trainer(title=label)
        except Unsupported as reason:
            model_spec = run.model.model_spec
            if model_spec.has_frozen_part and not model_spec.options.get("lora"):
                inform(f"{label} runs its frozen layers at each step: {reason}")
        except InputError:
            raise
        except (Exception, SystemExit):  # The run reports a plug-in's error, and fails alone.
            continue


def features_key(run: PlannedRun) -> object:
    """Runs with equal keys need the same features."""
    recipe = run.train.model_dump_json(include={"augment", *FEATURE_KEYS})
    return run.frozen_weights_key, run.data.digest, recipe
