"""TensorBoard, MLflow and Weights & Biases. Each opens a run, and takes its curve from round 1."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from fedbench.utils.text import slug


class TrackedRun(NamedTuple):
    out: Path
    study: str
    run_id: str
    title: str
    facts: dict[str, Any]  # These are the run's labels and seed.


class Tracker(Protocol):
    """A resumed run repeats its earlier rounds, so a curve that a kill cut short becomes whole."""

    def __init__(self, run: TrackedRun) -> None: ...
    def log(self, round_index: int, values: Mapping[str, float]) -> None: ...
    def close(self, status: str) -> None: ...


class TensorBoard:
    def __init__(self, run: TrackedRun) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The folder is found by its id, since the title changes with the sweep's other runs.
        home = run.out / "tensorboard"
        folder = next(home.glob(f"*-{run.run_id}"), home / f"{slug(run.title)}-{run.run_id}")
        # TensorBoard orders files by name: the second of their creation, then the process's id.
        while any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(0.1)
        self._writer = SummaryWriter(folder, purge_step=0)  # It replaces what was logged before.

    def log(self, round_index: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, round_index)
        self._writer.flush()

    def close(self, status: str) -> None:
        self._writer.close()


class MLflow:
    def __init__(self, run: TrackedRun) -> None:
        from mlflow import MlflowClient

        local = f"sqlite:///{run.out / 'mlflow.db'}"
        self._client = client = MlflowClient(os.environ.get("MLFLOW_TRACKING_URI") or local)
        known = client.get_experiment_by_name(run.study)
        experiment = known.experiment_id if known else client.create_experiment(run.study)
        if earlier := client.search_runs([experiment], f"tags.fedbench_run = '{run.run_id}'"):
            self._id = earlier[0].info.run_id
            client.update_run(self._id, "RUNNING")
        else:
            tags = {"fedbench_run": run.run_id, **run.facts}
            self._id = client.create_run(experiment, tags=tags, run_name=run.title).info.run_id
        self._logged = {each.step for each in client.get_metric_history(self._id, "accuracy")}

    def log(self, round_index: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        if round_index not in self._logged:
            now = round(1000 * time.time())
            # MLflow refuses other signs in a name.
            named = {re.sub(r"[^\w -]", "_", name): value for name, value in values.items()}
            metrics = [Metric(name, value, now, round_index) for name, value in named.items()]
            self._client.log_batch(self._id, metrics)

    def close(self, status: str) -> None:
        names = {"done": "FINISHED", "running": "KILLED"}
        self._client.set_terminated(self._id, names.get(status, "FAILED"))


class WeightsAndBiases:
    def __init__(self, run: TrackedRun) -> None:
        import wandb

        # Only the curves and labels are sent: no code, console text, paths or machine details.
        private: dict[str, Any] = {"x_disable_meta": True, "x_disable_stats": True}
        private |= {"x_disable_machine_info": True}
        private |= {"x_save_requirements": False, "disable_git": True, "save_code": False}
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or slug(run.study) or "fedbench",
            id=run.run_id,
            name=run.title,
            config=run.facts,
            dir=run.out,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, **private),
        )
        self._first_new_round = self._run.step

    def log(self, round_index: int, values: Mapping[str, float]) -> None:
        if round_index >= self._first_new_round:
            self._run.log(dict(values), step=round_index, commit=True)

    def close(self, status: str) -> None:
        self._run.finish(exit_code=int(status != "done"))


# Each name is also that of its library, and of the extra that installs it.
TRACKERS: dict[str, type[Tracker]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
