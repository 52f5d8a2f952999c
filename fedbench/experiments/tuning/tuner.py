"""Tuning from start to end, for `fedbench sweep` and `fedbench tune` alike.

1. Find the cells to tune, and what to search in each (candidates.py, search_space.py).
2. Open their studies (study.py). A study's id is a digest of all that its trials depend on, so a
   changed spec or dataset finds no stored trial, and tuned values cannot go stale.
3. Give the missing trials to the sweep's scheduler (`TrialQueue`).
4. Report the trials (summary.py), and hand the best values to the planner as a `tuned` block.
"""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import optuna
import pandas as pd
from optuna.storages import BaseStorage
from rich.console import Console

from fedbench.experiments.output import check_room, explaining_no_access, first_writing
from fedbench.experiments.planning.planner import Plan
from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.progress import Progress
from fedbench.experiments.scheduler import Scheduler, WorkItem
from fedbench.experiments.tuning import summary
from fedbench.experiments.tuning.candidates import Candidates, Stage
from fedbench.experiments.tuning.storage import open_copy_of_journal, open_storage
from fedbench.experiments.tuning.study import RunningTrial, Study, StudyResult
from fedbench.report.formats import csv_text
from fedbench.spec.schema import TunedBlock
from fedbench.spec.source import SpecSource
from fedbench.store.folders import OutputFolder, RunFolder
from fedbench.store.ledger import Ledger
from fedbench.store.migration.later_keys import trial_folder_name
from fedbench.store.records import choose_positive
from fedbench.store.runs import StoredRun
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.text import common_noun, count, listed

SPEC_FILE = "tuned.yaml"
TRIALS_FILE = "tuning/trials.csv"
MAX_CRASHES = 3  # After this many crashes, a study is skipped until the next command.


class Tuner:
    """A planned tuning. The constructor checks and plans everything, and writes nothing.

    Attributes:
        crashes: How many trials have crashed in this command.
    """

    def __init__(self, source: SpecSource, planned: Plan, trials: int, out: Path) -> None:
        self._source = source
        self._budget = trials
        self._out = out
        # This folder has no fedbench.json, so no leaderboard can show its scores as test scores.
        self.folder = OutputFolder(out.resolve() / "tuning")
        self.ledger = Ledger(out / ".fedbench-tune.json", "out")
        self._candidates = Candidates(source, planned)
        self._has_likenesses = any(run.cell.like for run in planned.runs)
        self._results: list[StudyResult] = []
        self.crashes = 0

    def refuse_files_in_the_way(self, names: Sequence[str] = (TRIALS_FILE,)) -> None:
        with explaining_no_access(self._out):
            if self.folder.holds_runs():
                self.ledger.refuse_edited(names)
            elif self._out.is_dir():
                self.ledger.refuse_foreign(names)

    def describe_search(self) -> str:
        line = summary.describe_search(self._candidates.all)
        if self._has_likenesses:
            line += " An entry with `like` takes its original's values."
        return line

    def read_stored(self) -> list[tuple[PlannedRun, int]]:
        """Take the stored results. Return a run of each unfinished study, and its trials left."""
        with tempfile.TemporaryDirectory() as scratch, _quiet_optuna():
            with explaining_no_access(self._out):
                storage = open_copy_of_journal(self.folder.path, Path(scratch))
            for stage, studies in self._stages(storage, Path(scratch)):
                if any(study.trials_left() for study in studies):
                    return self._trials_left(stage, studies)
        return []

    def complete(
        self,
        scheduler: Scheduler,
        console: Console,
        *,
        runs_after: Sequence[PlannedRun] = (),
        url: str | None = None,
    ) -> None:
        """Train the trials that are missing. The progress display counts `runs_after` too."""
        locks = self.folder.path / "locks"
        checkpoint_bytes = sorted(c.run.checkpoint_bytes for c in self._candidates.all)
        with _quiet_optuna():
            with first_writing(self._out):
                locks.mkdir(parents=True, exist_ok=True)
                check_room(self._out, sum(checkpoint_bytes[-max(scheduler.workers, 1) :]))
                storage = open_storage(self.folder.path, url)
            console.print(self.describe_search(), soft_wrap=True)
            for stage, studies in self._stages(storage, locks):
                console.print(self._describe_stage(studies), soft_wrap=True)
                if any(study.trials_left() for study in studies):
                    runs = [(run, 1) for run in runs_after]
                    scheduler.progress.expect(self._trials_left(stage, studies) + runs)
                    self._train(studies, scheduler)

    def report(self, console: Console) -> pd.DataFrame:
        """Print the best trials. Write all trials to trials.csv, and return them."""
        trials = summary.trials_frame(self._results)
        rows = [tuple(trials.columns), *trials.itertuples(index=False, name=None)]
        with first_writing(self._out), self.folder.lock():
            self.ledger.write({TRIALS_FILE: csv_text(rows).encode()})
            self.ledger.remove_all_but([SPEC_FILE, TRIALS_FILE])
        summary.print_summary(console, self._results)
        for result in self._results:
            for remark in summary.remarks(result):
                inform(f"{result.plan.title}{remark}")
        return trials

    @property
    def failure(self) -> str:
        """Say which studies have no result. Their entries would compete untuned."""
        failed = [result.plan.title for result in self._results if result.best is None]
        if not failed:
            return ""
        return (
            f"every trial of {listed(failed)} crashed, and it is unfair to compare an untuned "
            "entry; fix the error above or remove the entry. Finished trials are kept"
        )

    def tuned_block(self) -> TunedBlock:
        return self._candidates.tuned_block()

    def _stages(self, storage: BaseStorage, locks: Path) -> Iterator[tuple[Stage, list[Study]]]:
        """Yield each stage's studies for the caller to complete, and then take their results."""
        self._results = []
        for candidate in self._candidates.all:
            candidate.results = {}
        for stage in self._candidates.stages:
            plans = self._candidates.studies(stage)
            studies = [Study(plan, self._budget, storage, locks) for plan, _ in plans]
            if studies:
                yield stage, studies
            for study, (_, candidates) in zip(studies, plans, strict=True):
                self._results.append(study.result())
                for candidate in candidates:
                    candidate.results[stage] = self._results[-1]

    def _trials_left(self, stage: Stage, studies: Sequence[Study]) -> list[tuple[PlannedRun, int]]:
        """Later stages depend on this one's results, so they count with their whole budget."""
        trials_left = [(study.plan.run, study.trials_left()) for study in studies]
        stages = self._candidates.stages
        for later_stage in stages[stages.index(stage) + 1 :]:
            for plan, _ in self._candidates.studies(later_stage):
                trials_left.append((plan.run, self._budget))
        return [(run, trials) for run, trials in trials_left if trials]

    def _describe_stage(self, studies: Sequence[Study]) -> str:
        finished = sum(len(study.result().trials) for study in studies)
        sizes = sorted({len(study.plan.run.data.y_test) for study in studies})
        noun = common_noun(study.plan.run.record.noun for study in studies)
        return (
            f"{self._source.name}: {len(studies)} × {count(self._budget, 'trial')} in {self._out}, "
            f"{finished} finished, scored on {' or '.join(map(str, sizes))} validation {noun}s"
        )

    def _train(self, studies: Sequence[Study], scheduler: Scheduler) -> None:
        queue = TrialQueue(studies, self._candidates, self.folder, scheduler.progress)
        try:
            scheduler.complete(queue, self.folder, self._candidates.scoring)
        finally:
            queue.release()
        self.crashes += sum(len(study.crashed) for study in studies)


class TrialQueue:
    """A study trains one trial at a time, so that the number of workers changes no result."""

    def __init__(
        self,
        studies: Sequence[Study],
        candidates: Candidates,
        folder: OutputFolder,
        progress: Progress,
    ) -> None:
        self._candidates = candidates
        self._folder = folder
        self._progress = progress
        self._trials_left = {study: study.trials_left() for study in studies}
        self._held: dict[Study, RunningTrial] = {}
        self.runs = [study.plan.run for study in self._open_studies()]

    def next_item(self) -> WorkItem | None:
        for study in self._open_studies():
            while study not in self._held and len(study.crashed) < MAX_CRASHES:
                running = study.claim()
                if running is None:
                    self._trials_left[study] = study.trials_left()
                    break
                self._held[study] = running
                try:
                    run = self._candidates.with_values(study.plan.run, running.values)
                except InputError as error:  # Values can be valid alone but not together.
                    self._fail(running, None, str(error))
                else:
                    return self._item(running, run)
        return None

    def is_complete(self) -> bool:
        return not self._open_studies()

    def release(self) -> None:
        for running in self._held.values():
            running.release()

    def _open_studies(self) -> list[Study]:
        """Those with most left to do come first, so that an early stop leaves them level."""
        studies = []
        for study, trials_left in self._trials_left.items():
            if trials_left and len(study.crashed) < MAX_CRASHES:
                studies.append(study)
        return sorted(
            studies, key=lambda study: (-self._trials_left[study], study.plan.run.backbone)
        )

    def _item(self, running: RunningTrial, run: PlannedRun) -> WorkItem:
        metric = running.study.plan.objective.metric
        folder = self._folder.run(trial_folder_name(run.run_id, metric, run.record.positive))
        folder.write_record(run.record)
        running.trial.set_user_attr("run_id", run.run_id)
        return WorkItem(
            run=run,
            folder=folder,
            scoring=replace(self._candidates.scoring, metric=metric),
            title=_title(running),
            on_round=partial(self._on_round, running),
            on_end=partial(self._on_end, running, run, folder),
            wait=True,
            is_trial=True,
        )

    def _on_round(
        self, running: RunningTrial, rounds_done: int, score: float | None, _rows: object
    ) -> bool:
        is_evaluated = rounds_done % running.study.plan.run.train.eval_every == 0
        if score is not None and is_evaluated:
            running.report(rounds_done, score)
        return running.is_pruned

    def _on_end(
        self, running: RunningTrial, run: PlannedRun, folder: RunFolder, _was_ours: bool
    ) -> None:
        state = folder.state()
        if not (state.is_final or running.is_pruned):
            self._fail(running, folder, f"{state.error}; see {folder.error_file}")
            return
        objective = running.study.plan.objective
        choose_positive(state, run.record.positive)
        stored = StoredRun(run.record, state, False)
        if state.is_final:  # Another study may have trained this run before.
            scores = stored.curve(objective.metric)
            for round_index, score in zip(state.column("round"), scores, strict=True):
                running.report(int(round_index), score)
            running.is_pruned = False
        result = objective.result(stored)
        running.end(result)

        if result.diverged:
            self._let_go(running, folder, f"diverged in round {result.rounds + 1}", "diverged")
            return
        score_text = f"{objective.score_title} {objective.metric.brief(result.score)}"
        outcome = f"validation {score_text} after round {state.final_round}"
        if running.is_pruned:
            outcome += ", pruned"
        self._let_go(running, folder, outcome, "done")

    def _fail(self, running: RunningTrial, folder: RunFolder | None, error: str) -> None:
        running.fail(error)
        self._progress.expect_another(running.study.plan.objective.rounds)
        self._let_go(running, folder, f"failed: {error}", "failed")

    def _let_go(
        self, running: RunningTrial, folder: RunFolder | None, outcome: str, status: str
    ) -> None:
        study = running.study
        self._held.pop(study).release()
        self._trials_left[study] = study.trials_left()
        line = f"{_title(running)} ({summary.show_values(running.values)}): {outcome}"
        self._progress.finish(folder, study.plan.objective.rounds, line, status)


def _title(running: RunningTrial) -> str:
    return f"{running.study.plan.title}, trial {running.trial.number}"


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
