"""The sweep's handle on one worker. A worker that dies costs its own run and no other."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from filelock import Timeout

from fedbench.runner.job import OnRound, mark_failed
from fedbench.store.folders import RunFolder


class Stopped(Exception):
    """The sweep is ending, so the death of a worker is no failure of its run."""


class WorkerProcess:
    """A process that is started when needed, and again after any failure."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False
        self._guard = threading.Lock()

    def run(self, packed: bytes, folder: RunFolder, on_round: OnRound, *, wait: bool) -> bool:
        """False if the run was claimed elsewhere."""
        process = self._started()
        assert process.stdin and process.stdout
        try:
            pickle.dump((packed, wait), process.stdin)
            process.stdin.flush()
            while (message := pickle.load(process.stdout))[0] == "round":
                on_round(*message[1:])
        except (EOFError, OSError, pickle.UnpicklingError):
            summary = _describe_death(process.wait())
            message = ("crashed", summary, summary)
        if self._stopped:
            raise Stopped
        if message[0] == "full":
            raise message[1]
        if message[0] == "crashed":
            with suppress(Timeout), folder.lock().acquire(timeout=1):
                mark_failed(folder, *message[1:])
        if message[0] == "crashed" or folder.state().status == "failed":
            self._end_process()  # a CUDA error, for one, would spoil every later run in it
        return message[0] == "crashed" or bool(message[1])

    def stop(self) -> None:
        self._stopped = True
        self._end_process()

    def _started(self) -> subprocess.Popen[bytes]:
        with self._guard:
            if self._stopped:
                raise Stopped
            if self._process is None:
                search_path = os.pathsep.join(map(os.path.abspath, sys.path))
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "fedbench.runner.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": search_path},
                )
            return self._process

    def _end_process(self) -> None:
        with self._guard:
            if self._process:
                with suppress(OSError), self._process as process:
                    process.kill()
                self._process = None


def _describe_death(code: int) -> str:
    if code == -9:
        return "the worker was killed, perhaps for lack of memory; try fewer workers"
    return f"the worker died with exit code {code}"
