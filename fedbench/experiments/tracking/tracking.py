"""Passing each evaluated round, once and in order, to the trackers and the user's callback."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Self

from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.progress import titles
from fedbench.experiments.tracking.trackers import NO_TELEMETRY, TRACKERS, TrackedRun, Tracker
from fedbench.store.folders import OutputFolder
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.text import first_line

Callback = Callable[[dict[str, Any]], object]


def choose_trackers(asked: str | Iterable[str]) -> list[str]:
    given = asked.replace(",", " ").split() if isinstance(asked, str) else asked
    names = list(dict.fromkeys(str(name).casefold() for name in given))
    for name in names:
        if name not in TRACKERS:
            raise InputError(unknown("tracker", name, TRACKERS), "track")
        # A folder of that name, such as our own output, is no library.
        if not ((found := find_spec(name)) and found.origin):
            raise InputError(
                f"{name} is not installed; in fedbench's folder, run pip install '.[{name}]'",
                "track",
            )
    return names


class Tracking:
    def __init__(
        self,
        names: Sequence[str],
        callback: Callback | None,
        folder: OutputFolder,
        study: str,
        runs: Sequence[PlannedRun],
    ) -> None:
        self._names, self._callback, self._folder = list(names), callback, folder
        self._runs, title_of = {}, titles(runs)
        for run in runs:
            run_id, facts = run.record.run_id, {**dict(run.record.labels), "seed": run.seed}
            self._runs[run_id] = TrackedRun(folder.path, study, run_id, title_of[run_id], facts)
        self._open: dict[str, dict[str, Tracker]] = {}
        self._last_round: dict[str, float] = {}
        for name, value in NO_TELEMETRY.items() if names else ():
            os.environ.setdefault(name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for run_id in list(self._open):
            self._close(run_id, "running")

    def add(self, run_id: str, rows: Iterable[Mapping[str, float]]) -> None:
        if run_id not in self._open:
            self._open[run_id] = {}
            for name in list(self._names):
                with self._sparing_the_sweep(name):
                    self._open[run_id][name] = TRACKERS[name](self._runs[run_id])
        for row in rows:
            if row["round"] > self._last_round.get(run_id, 0):
                self._last_round[run_id] = row["round"]
                self._send(run_id, row)

    def finish(self, run_id: str) -> None:
        """A run that was copied, or that another sweep trained, has sent no round yet."""
        if self._names or self._callback:
            state = self._folder.run(run_id).state()
            self.add(run_id, state.rows())
            self._close(run_id, state.status)

    def _send(self, run_id: str, row: Mapping[str, float]) -> None:
        values = {name: v for name, v in row.items() if name != "round" and not math.isnan(v)}
        for name, tracker in self._open[run_id].items():
            if name in self._names:
                with self._sparing_the_sweep(name):
                    tracker.log(int(row["round"]), values)
        if self._callback:
            self._callback({**row, "run_id": run_id, **self._runs[run_id].facts})

    def _close(self, run_id: str, status: str) -> None:
        for name, tracker in self._open.pop(run_id).items():
            with self._sparing_the_sweep(name):
                tracker.close(status)

    @contextmanager
    def _sparing_the_sweep(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A server that is down should not cost hours of training.
            if name in self._names:
                self._names.remove(name)
                problem = f"{type(error).__name__}: {first_line(error)}"
                warnings.warn(f"the sweep goes on without {name}: {problem}", stacklevel=1)
