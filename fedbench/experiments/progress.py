"""A sweep's progress display: live bars on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from typing import Self

import rich.progress
from rich.console import Console
from rich.table import Column

from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.metrics.catalog import Metric
from fedbench.store.folders import OutputFolder
from fedbench.utils.text import duration

SECONDS_BETWEEN_LINES = 15


class LiveBars:
    """Progress bars that are drawn only on a terminal."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn("{task.fields[detail]}"),
            console=console,
            transient=True,
            expand=True,
            disable=not console.is_interactive,
        )

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()


class Progress(LiveBars):
    def __init__(
        self, console: Console, folder: OutputFolder, runs: Sequence[PlannedRun], metric: Metric
    ) -> None:
        super().__init__(console)
        self._folder, self._metric = folder, metric
        self._classes = {run.record.run_id: run.record.classes for run in runs}
        self._rounds = {run.record.run_id: run.train.rounds for run in runs}
        self._titles = titles(runs)
        self._architectures = {run.record.run_id: run.record.labels.architecture for run in runs}
        self._said: set[str] = set()
        self._done = {
            run_id: folder.run(run_id).state_or_new().rounds_done for run_id in self._rounds
        }
        self._overall = self._bars.add_task("all runs", detail="starting", total=None)
        self._tasks: dict[str, rich.progress.TaskID] = {}
        # Each value is the time and the round at which a run started.
        self._starts: dict[str, tuple[float, int]] = {}
        self._finished = self._trained_rounds = 0
        self._last_line = time.monotonic()

    def advance(self, run_id: str, rounds_done: int, score: float | None) -> None:
        now, title, rounds = time.monotonic(), self._titles[run_id], self._rounds[run_id]
        if run_id in self._tasks:
            self._trained_rounds += rounds_done > self._done[run_id]
        else:
            self._tasks[run_id] = self._bars.add_task(title, total=rounds, detail="")
            self._starts[run_id] = now, rounds_done
        self._done[run_id] = rounds_done
        detail = f"round {rounds_done}/{rounds}"
        if score is not None:
            detail += f", {self._metric.title} {self._metric.brief(score)}"
        started, first_round = self._starts[run_id]
        left = time_left(now - started, rounds_done - first_round, rounds - rounds_done)
        self._bars.update(self._tasks[run_id], completed=rounds_done, detail=detail + left)
        overall = self._update_overall()
        if self._bars.disable and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._line(f"{title}: {detail}; {overall}")

    def finish(self, run_id: str) -> None:
        state = self._folder.run(run_id).state()
        self._finished += 1
        self._done[run_id] = self._rounds[run_id]
        if run_id in self._tasks:
            self._bars.remove_task(self._tasks[run_id])
        self._update_overall()
        if state.status == "done":
            metric = self._metric.for_classes(self._classes[run_id])
            score = f"{metric.title} {metric.brief(state.latest(metric) or 0)}"
            outcome = f"{score} after round {state.rounds_done}"
        else:
            outcome = f"{state.status}: {state.error}"
        if state.same_as:
            outcome += f" (the same as {self._titles.get(state.same_as, state.same_as)})"
        elif run_id not in self._tasks and state.is_final:
            outcome += " (trained by another sweep)"
        count = f"[{self._finished}/{len(self._rounds)}{self._overall_time_left()}]"
        style = {"done": None, "diverged": "yellow"}.get(state.status, "red")
        self._line(f"{count} {self._titles[run_id]}: {outcome}", style)
        for path, reason in state.declined_paths.items():
            if (
                note := f"{self._architectures[run_id]} ran without {path}: {reason}"
            ) not in self._said:
                self._said.add(note)
                self._line(note, "yellow")

    def _update_overall(self) -> str:
        detail = f"{self._finished}/{len(self._rounds)} runs{self._overall_time_left()}"
        total, completed = sum(self._rounds.values()), sum(self._done.values())
        self._bars.update(self._overall, total=total, completed=completed, detail=detail)
        return detail

    def _overall_time_left(self) -> str:
        now = time.monotonic()
        started, _ = next(iter(self._starts.values()), (now, 0))
        remaining = sum(self._rounds.values()) - sum(self._done.values())
        return time_left(now - started, self._trained_rounds, remaining)

    def _line(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)
        self._last_line = time.monotonic()


def time_left(seconds: float, timed: int, left: int) -> str:
    if not (timed and left):
        return ""
    return f", {duration(seconds * left / timed)} left"


def titles(runs: Sequence[PlannedRun]) -> dict[str, str]:
    """Return each run's title by its id. Data and seed appear only if the runs differ in them."""
    data = {(run.record.labels.dataset, run.record.labels.partition) for run in runs}
    seeds = {run.seed for run in runs}
    found = {}
    for run in runs:
        labels = run.record.labels
        title = f"{labels.architecture} + {labels.algorithm}"
        if len(data) > 1:
            title += f", {labels.dataset} on {labels.partition}"
        found[run.record.run_id] = title + (f", seed {run.seed}" if len(seeds) > 1 else "")
    return found
