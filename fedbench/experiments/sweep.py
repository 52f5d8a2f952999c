"""A sweep from start to end.

1. Plan every run of the spec (planning/), and choose those that this sweep trains (selection.py).
   If the spec has `tune.trials`, finish its trials (tuning/), and plan again with the best values.
2. Write each run's record to the output folder (output.py).
3. Train the runs that are not finished (scheduler.py), in worker processes (workers/).
4. Write the leaderboards from what the folder now holds (output.py).

With sequential seeds, steps 2 and 3 repeat for the entries that may still be best.
"""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from rich.console import Console

from fedbench.engine.fast.fast_paths import choose_paths
from fedbench.experiments.output import SweepOutput, explaining_a_full_disk
from fedbench.experiments.planning.planner import plan, plan_tuned
from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.progress import Progress
from fedbench.experiments.scheduler import RunQueue, Scheduler, find_duplicates, longest_first
from fedbench.experiments.selection import Shard, contending_settings
from fedbench.experiments.tracking import Callback, Tracking, choose_trackers
from fedbench.experiments.workers import make_pool
from fedbench.experiments.workers.pool import WorkerPool
from fedbench.report.results import Results
from fedbench.report.terminal import make_console
from fedbench.spec.schema import seed_steps_of
from fedbench.spec.source import DEFAULT_STUDY, SpecLike, SpecSource, read_spec
from fedbench.store.folders import Folder, OutputFolder, looks_finished, output_path
from fedbench.store.records import RunState, SweepRecord
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.text import count

if TYPE_CHECKING:
    from fedbench.experiments.tuning.tuner import Tuner


def sweep(
    spec: SpecLike = DEFAULT_STUDY,
    out: Folder | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
    fast: str | Iterable[str] = "auto",
    runs_per_gpu: int = 1,
    ray: str | None = None,
    shard: str | None = None,
    track: str | Iterable[str] = (),
    callback: Callback | None = None,
) -> Results:
    """Train the runs of `spec` that `out` lacks, and return all of the spec's runs.

    Finished runs are not trained again, and interrupted runs resume from their checkpoints. If
    the spec has `tune: {trials: N}`, every entry is tuned on validation images first.

    Args:
        spec: The path of a spec file, the name of a built-in study, or a spec as a dict.
        out: The folder for runs and leaderboards. The default is runs/NAME, with the spec's name.
        device: "auto", "cpu" or "cuda". "auto" uses a GPU if there is one.
        workers: How many runs or clients train at once. 0 trains in this process. The default
            follows the number of cores or GPUs.
        fast: The fast paths to use: "auto", "none", "all", or any of "features", "aligned",
            "small-maps", "channels-last", "batched", "compile" and "graph".
        runs_per_gpu: How many runs train at once on each GPU.
        ray: The Ray cluster to train on: "HOST:PORT", "auto" or "local". By default Ray is not
            used.
        shard: "I/N" trains and returns only part I of N parts of the runs, such as "3/8".
        track: Where to log each round: any of "tensorboard", "mlflow" and "wandb".
        callback: A function that gets a dict for each evaluated round, in this process. It has
            the `run_id`, labels, `seed`, any `fold`, `round` and metrics. A resumed run gives its
            earlier rounds first.

    Returns:
        The results of the runs. A run that crashes raises nothing: its status is "failed".

    Raises:
        InputError: The spec or an argument is wrong. The spec is checked before any training.
            It is raised too if every trial of an entry crashes.
        OSError: The disk is full. Make room, and the same call resumes.

    Example:
        results = fedbench.sweep("demo", out="runs/demo")
        print(results.runs)
    """
    source = read_spec(spec)
    may_idle = looks_finished(out, source.name)
    with make_pool(device, workers, runs_per_gpu, ray, may_idle=may_idle) as pool:
        planned = Sweep(source, out, pool, fast, shard=shard, track=track, callback=callback)
        return planned.run(make_console())


class Sweep:
    """A planned sweep. The constructor checks and plans everything, and `run` does the work.

    Attributes:
        plan: Every run that the spec can ask for.
        runs: Those that belong to this sweep so far: its shard, or the seeds that it has reached.
        states: The stored state of each of `runs`, by id.
        missing: The runs that are to be completed next.
        copied_from: For a missing run that must give the same result as another, that run's id.
        trials_left: A run like each study's trials, and how many of them are to be trained. While
            there are any, the runs above have the spec's untuned values.
    """

    def __init__(
        self,
        source: SpecSource,
        out: Folder | None,
        pool: WorkerPool,
        fast: str | Iterable[str],
        *,
        shard: str | None = None,
        dry: bool = False,
        track: str | Iterable[str] = (),
        callback: Callback | None = None,
    ) -> None:
        # The arguments are checked first, because planning may take long.
        if not (callback is None or callable(callback)):
            raise InputError(f"should be a function of one dict, not {callback!r}", "callback")
        self.source = source
        self._pool = pool
        self._callback = callback
        self._trackers = choose_trackers(track)
        self.device = pool.choose_device()
        self.fast = choose_paths(fast, self.device)
        self.folder = OutputFolder(output_path(out, source.name))
        self.folder.check_format()
        self.output = SweepOutput(self.folder)
        if not dry:
            self.output.refuse_files_in_the_way()
        self._shard = None if shard is None else Shard.read(shard)
        self._seed_steps = seed_steps_of(source.spec.seeds)
        self._steps_left = list(pairwise(self._seed_steps))
        if self._shard and self._seed_steps:
            problem = "cannot divide sequential seeds; list the seeds, or use --ray"
            raise InputError(problem, "shard")

        self.plan = plan(source, dry=dry)
        self.tuner = self._plan_tuning()
        self.trials_left: list[tuple[PlannedRun, int]] = []
        if self.tuner:
            if not dry:
                self.tuner.refuse_files_in_the_way()
            self.trials_left = self.tuner.read_stored()
        if self._shard and self.trials_left:
            raise InputError(
                "cannot divide trials, since each follows from those before it; first run "
                "`fedbench tune` with the same spec and --out, or use --ray",
                "shard",
            )
        self._select_first_runs()
        if dry:
            self._pass_finished_steps()

        threads = max((run.train.threads for run in self.runs), default=1)
        self.workers = pool.choose_size(threads)
        self.runs_on_a_gpu = pool.runs_on_a_gpu(self.workers)

    def run(self, console: Console) -> Results:
        self._progress = Progress(console)
        self._scheduler = Scheduler(
            self._pool, self.workers, self.device, self.fast, self._progress
        )
        with explaining_a_full_disk(self.folder.path):
            if self.tuner:
                self._tune(self.tuner, console)
            if self._steps_left and not self.missing:  # The next step depends on current scores.
                self.output.rescore(self.plan.scoring.plugged)
                self._pass_finished_steps()
            # Other shards' runs get records too, so that the tables show what is missing.
            self._complete(self._first_runs, console, self.summary())
            self._add_sequential_seeds(console)
            self.report = self.output.write_leaderboards(self.source.spec)
        return Results(self.folder, only={run.run_id for run in self.runs})

    def summary(self) -> str:
        """Return one line that says what the sweep is about to do."""
        missing = len(self.missing)
        waiting = len(self.plan.waiting)
        total = len(self.runs) + waiting
        name = self.source.name
        if self._shard:
            name += f", shard {self._shard}"
        text = f"{name}: {count(total, 'run')} in {self.folder.path}, "
        if waiting:
            return text + f"{waiting} waiting for data or weights"
        if self.trials_left:
            trials = sum(times for _, times in self.trials_left)
            return text + f"after {count(trials, 'trial')} of tuning"
        if len(self._seed_steps) > 1:
            text += f"with up to {len(self.plan.runs):,} as seeds are added, "
        if not missing:
            return text + "all finished; nothing to train"
        text += f"{total - missing} finished, {missing} to train on {self.device}"
        if self.workers:
            text += f" with {count(self.workers, 'worker')}"
        return text

    def _plan_tuning(self) -> "Tuner | None":
        spec = self.source.spec
        if not spec.tune.trials:
            if "tune" in spec.model_fields_set and not spec.tuned:
                inform("nothing is tuned, since tune has no trials; write tune: {trials: 20}")
            return None
        if self.plan.waiting:
            return None
        from fedbench.experiments.tuning.tuner import Tuner  # Optuna loads slowly.

        return Tuner(self.source, self.plan, spec.tune.trials, self.folder.path)

    def _select_first_runs(self) -> None:
        """Take the tuned values if all trials have ended, and choose the runs to begin with."""
        if self.tuner and not self.trials_left:
            self.plan = plan_tuned(self.source, self.plan, self.tuner.tuned_block())
        self._first_runs = self.plan.runs
        if self._seed_steps:
            self._first_runs = [run for run in self.plan.runs if run.seed < self._seed_steps[0]]
        self.runs: list[PlannedRun] = []
        if self._shard:
            self._add_runs(self._shard.runs_among(self._first_runs))
        else:
            self._add_runs(self._first_runs)

    def _tune(self, tuner: "Tuner", console: Console) -> None:
        if not self.trials_left:
            console.print(tuner.describe_search(), soft_wrap=True)
            tuner.report(console)
            return
        self.output.withdraw_leaderboards()
        tuner.complete(self._scheduler, console, runs_after=self.missing)
        tuner.report(console)
        if tuner.failure:
            raise InputError(tuner.failure)
        self.trials_left = []
        self._select_first_runs()

    def _add_runs(self, new_runs: list[PlannedRun]) -> None:
        self.runs += new_runs
        if self.trials_left:  # The ids of these runs will change, so no stored run is theirs.
            self.states = {run.run_id: RunState() for run in self.runs}
            self.missing = new_runs
            self.copied_from: dict[str, str] = {}
            return
        self.states = {run.run_id: self.folder.run(run.run_id).state_or_new() for run in self.runs}
        self.missing = [run for run in new_runs if not self.states[run.run_id].is_final]
        self.copied_from = find_duplicates(new_runs, self.folder)

    def _add_next_seeds(self) -> list[PlannedRun]:
        """Add the next step's runs, for the entries that may still be best, and return them."""
        if not self._steps_left:
            return []
        seeds_done, seeds_wanted = self._steps_left.pop(0)
        contenders = contending_settings(self.runs, seeds_done, self.folder, self._record())
        new_runs = []
        for run in self.plan.runs:
            if run.record.cell_id in contenders and seeds_done <= run.seed < seeds_wanted:
                new_runs.append(run)
        if new_runs:
            self._add_runs(new_runs)
        else:
            self._steps_left.clear()
        return new_runs

    def _pass_finished_steps(self) -> None:
        """An earlier sweep may have finished some steps of sequential seeds, and not the next."""
        while self._steps_left and not self.missing and not self.plan.waiting:
            self._first_runs = self._first_runs + self._add_next_seeds()

    def _add_sequential_seeds(self, console: Console) -> None:
        for new_runs in iter(self._add_next_seeds, []):
            entries = len({run.record.cell_id for run in new_runs})
            seeds = max(run.seed for run in new_runs) + 1
            summary = f"{entries} entries may still be best, and get {seeds} seeds"
            self._complete(new_runs, console, summary)

    def _complete(self, new_runs: list[PlannedRun], console: Console, summary: str) -> None:
        """Write the records of `new_runs`, and train the missing runs."""
        self.output.prepare(self._record(), new_runs, self.missing, self.workers)
        for run_id, state in self.states.items():
            if state.is_final:  # Its sweep may have been killed before it cleaned up.
                self.folder.run(run_id).tidy()
        console.print(summary, soft_wrap=True)
        if self.missing:
            self._train_missing()
        self.output.rescore(self.plan.scoring.plugged)

    def _train_missing(self) -> None:
        folder = OutputFolder(self.folder.path.resolve())
        scoring = self.plan.scoring
        # One machine trains seed by seed, so that an early stop leaves a complete table.
        runs = []
        for _, runs_of_seed in groupby(self.missing, lambda run: run.seed):
            runs += sorted(runs_of_seed, key=lambda run: run.backbone)
        if self._pool.is_remote:
            runs = longest_first(runs, folder)
        self._progress.expect((run, 1) for run in runs)
        name = self.source.name
        with Tracking(self._trackers, self._callback, folder, name, self.runs) as tracking:
            queue = RunQueue(runs, self.copied_from, folder, scoring, self._progress, tracking)
            self._scheduler.complete(queue, folder, scoring)
            queue.copy_remaining_duplicates()

    def _record(self) -> SweepRecord:
        spec = self.source.spec
        scoring = self.plan.scoring
        return SweepRecord(
            name=self.source.name,
            question=spec.question,
            url=spec.url,
            target=spec.fixed_target,
            metric=scoring.metric,
            chosen_metric=None if spec.fixed_metric else scoring.metric.name,
            plugged_metrics=scoring.shown,
            claims=spec.claims,
            ordered=spec.ordered,
            bandwidth=spec.bandwidth,
        )
