"""What runs on a node: a check that it is fit, and a relay to an ordinary worker process."""

import os
import queue
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from fedbench.experiments.workers.process import Event, EventQueue, WorkerProcess
from fedbench.registry.sources import package_digest
from fedbench.utils.errors import InputError

LIBRARIES = ("torch", "timm", "numpy")


def software(packages: Iterable[str]) -> dict[str, str]:
    """The digests of these and of fedbench, and the releases of what computes a run."""
    found = {name: package_digest(name) for name in ("fedbench", *packages)}
    return found | {name: version(name).partition("+")[0] for name in LIBRARIES}


def unfit(node: str, problem: str) -> InputError:
    return InputError(f"the node {node} {problem}", "ray")


@dataclass(frozen=True)
class NodeRequirements:
    """What a node must have in common with the driver."""

    software: dict[str, str]
    stage: Path  # whose lock the driver holds
    files: frozenset[Path]

    def problem(self) -> str | None:
        fix = "give an --out that every node mounts at the same path"
        own = software(self.software.keys() - LIBRARIES)
        for name in (name for name, wanted in self.software.items() if own[name] != wanted):
            return f"lacks this {name}; install the same one on every node"
        if not self.stage.is_dir():
            return f"does not see {self.stage.parent}; {fix}"
        for file in sorted(file for file in self.files if not file.exists()):
            return f"does not see {file}, which an option names; move it to shared storage"
        try:
            with FileLock(self.stage.with_suffix(".lock"), timeout=0):
                return f"does not see our locks in {self.stage.parent}; {fix}, with locking on"
        except Timeout:
            return None
        except OSError as error:
            return f"cannot write to {self.stage.parent} ({error.strerror}); {fix}"


class Relay:
    """As a Ray actor, it holds a worker's cores and GPU. Its worker ends when it does."""

    def __init__(self, home: Path | None, *, has_gpu: bool) -> None:
        if home:  # a cluster that we start has a scratch one
            os.environ["HOME"] = str(home)
        self._events: EventQueue = queue.SimpleQueue()
        self._worker = WorkerProcess(self._events, None if has_gpu else "")

    def check_node(self, requirements: NodeRequirements) -> Event:
        """Its node may have joined after the others were checked."""
        problem = requirements.problem()
        return ("fatal", unfit(socket.gethostname(), problem)) if problem else ("ready",)

    def exchange(self, message: object) -> Event:
        """A worker has one piece of news for each message."""
        self._worker.send(message)
        return self._events.get()[1]
