"""The code that runs on a Ray node: a check of the node, and a relay to a worker process."""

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
    """Return the digests of fedbench and `packages`, and the versions of `LIBRARIES`."""
    found = {name: package_digest(name) for name in ("fedbench", *packages)}
    return found | {name: version(name).partition("+")[0] for name in LIBRARIES}


def unfit(node: str, problem: str) -> InputError:
    return InputError(f"the node {node} {problem}", "ray")


@dataclass(frozen=True)
class NodeRequirements:
    """The software and files that a node must share with the driver."""

    software: dict[str, str]
    stage: Path  # The driver holds this folder's lock.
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
    """A Ray actor that reserves a worker's cores and GPU. The worker ends when the actor ends."""

    def __init__(self, home: Path | None, *, has_gpu: bool) -> None:
        if home:  # A cluster that we start has a temporary home folder.
            os.environ["HOME"] = str(home)
        self._events: EventQueue = queue.SimpleQueue()
        self._worker = WorkerProcess(self._events, None if has_gpu else "")

    def check_node(self, requirements: NodeRequirements) -> Event:
        """Check this node, which may have joined after the others were checked."""
        problem = requirements.problem()
        return ("fatal", unfit(socket.gethostname(), problem)) if problem else ("ready",)

    def exchange(self, message: object) -> Event:
        """Send a message to the worker, and return the one event that answers it."""
        self._worker.send(message)
        return self._events.get()[1]
