"""The connection to a Ray cluster, or to a new local one that contacts no other machine."""

import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants
from ray.exceptions import RayError

from fedbench.utils.errors import InputError
from fedbench.utils.text import first_line

SECONDS_TO_ANSWER = 10


@contextmanager
def connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        if address != "auto":
            raise InputError("this program has joined a cluster already; pass 'auto'", "ray")
        yield
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        with _own_signal_handler():
            if address == "local":
                _start(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            else:
                _join(address)
        yield


def _start(home: Path) -> None:
    # Without this file Ray asks cloud metadata addresses as it starts, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}", "ascii")
    loopback_only = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    # Ray would lower its workers' priority, and any busy process would then starve them.
    settings = loopback_only | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    with (
        mock.patch.dict(os.environ, settings, HOME=str(home)),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)


def _join(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("/" in address or not (host and port.isdecimal())):
        raise InputError(f"should be local, auto or the head's HOST:PORT, not {address!r}", "ray")
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_ANSWER).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, RayError) as error:
        cause = first_line(error)
        raise InputError(
            f"cannot join a cluster at {address} ({cause}); run this on one of its nodes, after "
            "`ray start`, or give local",
            "ray",
        ) from None


@contextmanager
def _own_signal_handler() -> Iterator[None]:
    """Restore our SIGTERM handler, since Ray's would end the command without a message."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
