"""Stored runs as data frames and state dicts."""

import copy
import os
import warnings
from collections.abc import Collection
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fedbench.store.folders import OutputFolder
from fedbench.store.runs import IMBALANCE_METRICS, StoredRun, read_runs
from fedbench.utils.errors import InputError, unknown

if TYPE_CHECKING:
    from torch import Tensor

CURVE_COLUMNS = (
    "round",
    "accuracy",
    "loss",
    "accuracy_min",
    "accuracy_max",
    *IMBALANCE_METRICS,
    "train_loss",
    "bytes_up",
    "bytes_down",
)


class Results:
    """What `fedbench.sweep` and `fedbench.load` return. docs/results.md lists the columns."""

    def __init__(
        self, folder: OutputFolder, target: float | None = None, only: Collection[str] | None = None
    ) -> None:
        self._folder = folder
        self.target = folder.target(target)
        self._runs = {
            run.record.run_id: run
            for run in read_runs(folder)
            if only is None or run.record.run_id in only
        }

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run."""
        return pd.DataFrame([_row(run, self.target) for run in self._runs.values()])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run and evaluated round."""
        columns: dict[str, list[Any]] = {name: [] for name in ("run_id", *CURVE_COLUMNS)}
        for run_id, run in self._runs.items():
            columns["run_id"] += [run_id] * len(run.state.curve.get("round", ()))
            for name in CURVE_COLUMNS:
                columns[name] += run.state.column(name)
        return pd.DataFrame(columns)

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A row for each class of each run that is done."""
        rows = [
            (run_id, *row)
            for run_id, run in self._runs.items()
            if run.state.status == "done"
            for row in zip_longest(
                run.record.classes, run.record.test_sizes, run.state.class_accuracy
            )
        ]
        frame = pd.DataFrame(rows, columns=["run_id", "class", "test_images", "accuracy"])
        return frame.astype({"accuracy": float})

    def settings(self, run_id: str) -> dict[str, Any]:
        """Everything that decided the run's result, with all defaults filled in."""
        return copy.deepcopy(self._run(run_id).record.settings)

    def weights(self, run_id: str, client: int | None = None) -> dict[str, "Tensor"]:
        """The final global state dict, or one client's own.

        Tensors that stay with the clients are never trained in the global one.
        """
        run, folder = self._run(run_id), self._folder.run(run_id)
        if run.state.status != "done":
            raise InputError(f"run {run_id} has no final weights: it is {run.state.status}")
        weights = _read_weights(folder.weights_file)
        if client is None:
            return weights
        if not 0 <= client < (clients := len(run.record.client_sizes)):
            raise InputError(f"should be from 0 to {clients - 1}, not {client}", "client")
        local = _read_weights(file) if (file := folder.local_weights_file(client)).exists() else {}
        return {name: local.get(f"{client}/{name}", tensor) for name, tensor in weights.items()}

    def _run(self, run_id: str) -> StoredRun:
        if run_id not in self._runs:
            raise InputError(unknown("run", run_id, self._runs))
        return self._runs[run_id]


def load(folder: str | os.PathLike[str], *, target: float | None = None) -> Results:
    """Every run in a sweep's folder. `target` replaces that of the latest sweep."""
    results = Results(OutputFolder(Path(folder).expanduser()), target)
    if superseded := sum(run.superseded for run in results._runs.values()):
        warnings.warn(
            f"{superseded} of the runs in {folder} have settings that a later sweep replaced; "
            "leave out `runs.superseded` before you average",
            stacklevel=2,
        )
    return results


def _read_weights(file: Path) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{file} cannot be read ({error}); delete its folder and sweep again. Note that "
            "a published folder has none"
        ) from None


def _row(run: StoredRun, target: float) -> dict[str, Any]:
    record, state = run.record, run.state
    return {
        "run_id": record.run_id,
        **{kind: record.settings[kind]["name"] for kind, _ in record.labels},
        "seed": record.settings["seed"],
        "status": state.status,
        "accuracy": run.accuracy,
        "rounds_to_target": run.rounds_to_target(target),
        "parameters": record.parameters,
        "tms": run.tms(target),
        "bytes_up": state.bytes_up,
        "bytes_down": state.bytes_down,
        "accuracy_min": run.final("accuracy_min"),
        "accuracy_max": run.final("accuracy_max"),
        **{name: run.final(name) for name in IMBALANCE_METRICS},
        "rounds_done": state.rounds_done,
        "seconds": state.seconds,
        "checkpoint_seconds": state.checkpoint_seconds,
        **run.measures(),
        "ks": record.ks,
        **{f"{kind}_label": label for kind, label in record.labels},
        "settings_id": record.settings_id,
        "superseded": run.superseded,
        "tuning_trials": record.tuning.trials if record.tuning else 0,
        "fast_paths": ",".join(state.fast_paths),
        "same_as": state.same_as,
        "error": state.error,
    }
