"""A worker pool on a Ray cluster."""

import math
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedbench.experiments.workers.pool import WorkerPool
from fedbench.experiments.workers.process import Event, EventQueue
from fedbench.experiments.workers.ray_connection import connected
from fedbench.experiments.workers.ray_node import NodeRequirements, Relay, software, unfit
from fedbench.utils.errors import InputError
from fedbench.utils.text import first_line

if TYPE_CHECKING:
    from fedbench.experiments.workers.job import Job


class RayWorkerPool(WorkerPool):
    is_remote = True

    def __init__(self, device: str, workers: int | None, runs_per_gpu: int, address: str) -> None:
        super().__init__(device, workers, runs_per_gpu)
        if workers == 0:
            raise InputError("0 trains in this process; raise it, or leave out ray", "workers")
        self._address, self._connection = str(address).strip().casefold(), ExitStack()

    def __enter__(self) -> Self:
        self._connection.enter_context(connected(self._address))
        return self

    def __exit__(self, *_: object) -> None:
        with self._connection:
            super().__exit__()

    def choose_device(self) -> str:
        from fedbench.engine import hardware

        self._gpus = 0 if self._device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        return hardware.choose_device(self._device, self._gpus, "the cluster has no GPU")

    def choose_size(self, threads: int) -> int:
        self._share = {"num_cpus": threads, "num_gpus": bool(self._gpus) / self._runs_per_gpu}
        room = 0
        for node in _nodes():
            cores, gpus = (node["Resources"].get(name, 0) for name in ("CPU", "GPU"))
            room += int(
                min(cores // threads, gpus * self._runs_per_gpu if self._gpus else math.inf)
            )
        if not (size := self._workers or room):
            raise InputError(
                f"no node has {threads} CPU for a run; add one, or give workers to wait for", "ray"
            )
        return size

    def check(self, jobs: Iterable["Job"], stage: Path) -> None:
        """Also refuse a node that lacks our code or our storage."""
        super().check(jobs := list(jobs), stage)
        options = (
            each
            for job in jobs
            for each in (job.setup.model_spec.options, job.setup.algorithm_options)
        )
        files = {value for each in options for value in each.values() if isinstance(value, Path)}
        packages = {entry.package for job in jobs for entry in job.setup.entries if entry.package}
        self._requirements = NodeRequirements(software(packages), stage, frozenset(files))
        answers = [
            (node, _ask(node, self._requirements))
            for node in _nodes()
            if "CPU" in node["Resources"]
        ]
        for node, answer in answers:
            try:
                problem = ray.get(answer)
            except RayTaskError as error:
                cause = first_line(error.cause)
                problem = f"cannot load fedbench ({cause}); install the same one on every node"
            except RayError:  # The node has just left the cluster.
                continue
            if problem:
                raise unfit(node["NodeManagerHostname"], problem)

    def _start_worker(self) -> None:
        relay: Any = ray.remote(Relay).options(**self._share)
        home = Path.home() if self._address == "local" else None
        actor = relay.remote(home, has_gpu=bool(self._gpus))
        self._starting.append(_RemoteWorker(actor, self._requirements, self._events))


class _RemoteWorker:
    def __init__(self, relay: Any, requirements: NodeRequirements, events: EventQueue) -> None:
        self._relay, self._events = relay, events
        relay.check_node.remote(requirements).future().add_done_callback(self._report)

    def send(self, message: object) -> None:
        self._relay.exchange.remote(message).future().add_done_callback(self._report)

    def stop(self) -> None:
        ray.kill(self._relay)

    def _report(self, answer: "Future[Event]") -> None:
        if error := answer.exception():
            self._events.put((self, ("lost", "its worker or node was lost", str(error))))
        else:
            self._events.put((self, answer.result()))


def _ask(node: dict[str, Any], requirements: NodeRequirements) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    task: Any = ray.remote(NodeRequirements.problem)
    return task.options(num_cpus=0, scheduling_strategy=there).remote(requirements)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]
