"""The progress display of tuning: live bars on a terminal, and a line for each trial."""

import time

from optuna.trial import TrialState
from rich.console import Console
from rich.progress import TaskID

from fedbench.experiments.progress import LiveBars, time_left
from fedbench.experiments.tuning.study import RunningTrial, result_of
from fedbench.experiments.tuning.summary import show_values


class TrialProgress(LiveBars):
    def __init__(self, console: Console, finished: int, total: int) -> None:
        super().__init__(console)
        self._first = self._finished = finished
        self._total, self._started = total, time.monotonic()
        self._overall = self._bars.add_task("all trials", detail="starting", total=total)
        self._tasks: dict[RunningTrial, TaskID] = {}

    def advance(self, running: RunningTrial, rounds_done: int, score: float | None) -> None:
        rounds = running.study.plan.objective.rounds
        if running not in self._tasks:
            self._tasks[running] = self._bars.add_task(_title(running), total=rounds, detail="")
        detail = f"round {rounds_done}/{rounds}"
        if score is not None:
            detail += f", validation {running.study.plan.objective.metric.brief(score)}"
        self._bars.update(self._tasks[running], completed=rounds_done, detail=detail)

    def count(self, finished: int) -> None:
        self._finished = finished
        self._bars.update(self._overall, completed=finished, detail=self._tally())

    def finish(self, running: RunningTrial) -> None:
        if running in self._tasks:
            self._bars.remove_task(self._tasks.pop(running))
        trial = running.study.optuna_study.get_trials(deepcopy=False)[running.trial.number]
        if trial.state == TrialState.FAIL:
            end, style = f"failed: {trial.user_attrs['error']}", "red"
        elif (result := result_of(trial)).diverged:
            end, style = f"diverged in round {result.rounds + 1}", "yellow"
        else:
            score = running.study.plan.objective.metric.brief(result.score)
            end, style = f"validation {score} after round {result.rounds}", ""
            if running.is_pruned:
                end += ", pruned"
        values = show_values(running.study.values(trial))
        line = f"[{self._tally()}] {_title(running)} ({values}): {end}"
        self._console.print(line, style=style, soft_wrap=True)

    def _tally(self) -> str:
        timed, left = self._finished - self._first, self._total - self._finished
        wait = time_left(time.monotonic() - self._started, timed, left)
        return f"{self._finished}/{self._total}{wait}"


def _title(running: RunningTrial) -> str:
    return f"{running.study.plan.title}, trial {running.trial.number}"
