"""Stored runs, and the figures that are defined on one run."""

import gc
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedbench.store.folders import OutputFolder
from fedbench.store.records import Labels, RunRecord, RunState

# Where classes or clients are unequal, accuracy alone hides the small ones.
IMBALANCE_METRICS = ("balanced_accuracy", "macro_f1", "worst_client_accuracy")


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    state: RunState
    superseded: bool  # a later sweep gave its place in the tables to other settings

    @property
    def seed(self) -> int:
        return int(self.record.settings["seed"])

    @cached_property
    def highest_accuracies(self) -> NDArray[np.float64]:
        """So far, at each evaluated round."""
        return np.maximum.accumulate(np.array(self.state.curve.get("accuracy", ()), float))

    @property
    def accuracy(self) -> float:
        """After the last round, so a run that has not reached it has none."""
        return self.final("accuracy")

    def final(self, column: str) -> float:
        """The value after the last round. It is NaN if the run is not done, or lacks the column."""
        values = self.state.curve.get(column)
        return values[-1] if values and self.state.status == "done" else math.nan

    def measures(self) -> dict[str, float]:
        """Of its model and its training. NaN where one was not measured."""
        state = self.state
        speed = state.images_trained / state.training_seconds if state.training_seconds else None
        values = {
            "macs": state.macs,
            "mean_activation": state.mean_activation,
            "images_per_second": speed,
            "peak_memory": state.peak_memory,
        }
        return {name: math.nan if value is None else value for name, value in values.items()}

    def rounds_to_target(self, target: float) -> float:
        """Infinite if the run ended short of the target, and NaN if it may yet reach it."""
        if (at := self.highest_accuracies.searchsorted(target)) < len(self.highest_accuracies):
            return float(self.state.curve["round"][at])
        return math.inf if self.state.is_final else math.nan

    def tms(self, target: float) -> float:
        return self.record.parameters * self.rounds_to_target(target)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Or the collector walks all the records read so far, again and again, and finds nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def read_runs(folder: OutputFolder, *, whole_curves: bool = True) -> list[StoredRun]:
    """Every run in the folder: the latest sweep's first, in the order of its spec.

    Tables need only the last value of most columns, and keeping the rest costs time.
    """
    records = [run.record() for run in folder.runs()]
    records.sort(key=lambda record: (-record.listed_at, record.position))
    latest: dict[str, RunRecord] = {}
    current: dict[Labels, set[str]] = defaultdict(set)
    newest: dict[Labels, float] = {}
    seats: dict[tuple[str, int], str] = {}
    runs = []
    for record in records:
        # Seeds that the latest sweep did not name still belong to its cell.
        record.labels = latest.setdefault(record.settings_id, record).labels
        # A published folder may hold several settings under one label, all listed at once.
        if newest.setdefault(record.labels, record.listed_at) == record.listed_at:
            current[record.labels].add(record.settings_id)
        seat = (record.settings_id, record.settings["seed"])
        is_current = (
            record.settings_id in current[record.labels]
            and seats.setdefault(seat, record.run_id) == record.run_id
        )
        state = folder.run(record.run_id).state()
        for name in () if whole_curves else state.curve.keys() - {"round", "accuracy"}:
            del state.curve[name][:-1]
        runs.append(StoredRun(record, state, not is_current))
    return runs
