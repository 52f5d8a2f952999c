"""Stored runs, and the metrics of a single run."""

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

# If classes or clients differ in size, accuracy alone hides the small ones.
IMBALANCE_METRICS = ("balanced_accuracy", "macro_f1", "worst_client_accuracy")


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    state: RunState
    superseded: bool  # It is True if a later sweep replaced this run in the tables.

    @property
    def seed(self) -> int:
        return int(self.record.settings["seed"])

    @cached_property
    def highest_accuracies(self) -> NDArray[np.float64]:
        """Return the best accuracy so far, at each evaluated round."""
        return np.maximum.accumulate(np.array(self.state.curve.get("accuracy", ()), float))

    @property
    def accuracy(self) -> float:
        """Return the accuracy after the last round, or NaN if the run is not done."""
        return self.final("accuracy")

    def final(self, column: str) -> float:
        """Return the value after the last round, or NaN if the run is not done or lacks it."""
        values = self.state.curve.get(column)
        return values[-1] if values and self.state.status == "done" else math.nan

    def measures(self) -> dict[str, float]:
        """Return the measurements of the model and its training. A missing one is NaN."""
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
        """Return the first round at the target: inf if the run missed it, NaN if it still can."""
        if (at := self.highest_accuracies.searchsorted(target)) < len(self.highest_accuracies):
            return float(self.state.curve["round"][at])
        return math.inf if self.state.is_final else math.nan

    def tms(self, target: float) -> float:
        return self.record.parameters * self.rounds_to_target(target)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which would scan all loaded records many times for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_gc_paused()
def read_runs(folder: OutputFolder, *, whole_curves: bool = True) -> list[StoredRun]:
    """Return every run in the folder. The latest sweep's come first, in the order of its spec.

    With `whole_curves=False`, most columns keep only their last value. That is enough for tables,
    and faster.
    """
    records = [run.record() for run in folder.runs()]
    records.sort(key=lambda record: (-record.listed_at, record.position))
    latest: dict[str, RunRecord] = {}
    current: dict[Labels, set[str]] = defaultdict(set)
    newest: dict[Labels, float] = {}
    run_id_by_seed: dict[tuple[str, int], str] = {}
    runs = []
    for record in records:
        # Seeds that the latest sweep did not name still belong to its cell.
        record.labels = latest.setdefault(record.settings_id, record).labels
        # A published folder may hold several settings under one label, all listed at once.
        if newest.setdefault(record.labels, record.listed_at) == record.listed_at:
            current[record.labels].add(record.settings_id)
        settings_and_seed = (record.settings_id, record.settings["seed"])
        is_current = (
            record.settings_id in current[record.labels]
            and run_id_by_seed.setdefault(settings_and_seed, record.run_id) == record.run_id
        )
        state = folder.run(record.run_id).state()
        for name in () if whole_curves else state.curve.keys() - {"round", "accuracy"}:
            del state.curve[name][:-1]
        runs.append(StoredRun(record, state, not is_current))
    return runs
