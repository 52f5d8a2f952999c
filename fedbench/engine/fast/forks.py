"""Parallel clients on a CPU, in forks of the worker that share its data and its code."""

import ctypes
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import BaseContext
from typing import Any

import torch

from fedbench.engine.client import ClientWorker, Input, Result
from fedbench.engine.fast.mailbox import Envelope, Mailbox


def can_fork(device: str, threads: int) -> bool:
    """Tell whether forking is safe. OpenMP's threads and autograd's GPU threads do not survive."""
    is_plain = device == "cpu" and threads == 1
    return is_plain and sys.platform == "linux" and not torch.accelerator.is_available()


def extra_forks(cohort: int, cores: int) -> int:
    """Return how many extra processes train the last clients of a round.

    Five clients on two cores take three turns. Two clients and then three at once take only 2.5.
    """
    return cohort % cores if cores < cohort < 3 * cores else 0


def _killing_context() -> BaseContext:
    """Its pool ends forks with SIGKILL, since they ignore SIGTERM as their worker does."""
    from multiprocessing.context import ForkContext, ForkProcess  # Windows has neither.

    class Fork(ForkProcess):
        terminate = ForkProcess.kill

    class Context(ForkContext):
        Process = Fork

    return Context()


class Forks:
    """An `Executor` with `parallelism` processes. `extra` more take a round's last clients."""

    def __init__(self, worker: ClientWorker, parallelism: int, extra: int) -> None:
        self.parallelism, self._extra = parallelism, extra
        _return_freed_memory()
        # Each process has two mailboxes, so that a large client does not delay the next ones.
        self._mailboxes = [Mailbox() for _ in range(2 * parallelism)]
        self._pool = ProcessPoolExecutor(
            parallelism + extra, _killing_context(), _initialise_fork, (worker, self._mailboxes)
        )

    def map(
        self, method: Callable[[ClientWorker, Input], Result], inputs: Iterable[Input], count: int
    ) -> Iterator[Result]:
        begun: deque[tuple[Mailbox, Future[Envelope]]] = deque()

        def finish_oldest() -> Any:
            mailbox, future = begun.popleft()
            return mailbox.get(future.result())

        try:
            for index, given in enumerate(inputs):
                if len(begun) == len(self._mailboxes):
                    yield finish_oldest()
                running = [future for _, future in begun if not future.done()]
                if self._extra and len(running) >= self.parallelism and index < count - self._extra:
                    wait(running, return_when=FIRST_COMPLETED)
                mailbox = self._mailboxes[slot := index % len(self._mailboxes)]
                begun.append((mailbox, self._pool.submit(_serve, slot, method, mailbox.put(given))))
            while begun:
                yield finish_oldest()
        except BrokenProcessPool:
            raise RuntimeError(
                "a process that trained its clients died, perhaps for lack of memory; "
                "try fewer workers"
            ) from None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for mailbox in self._mailboxes:
            mailbox.close()


def _return_freed_memory() -> None:
    """The worker keeps freed memory for its next step, which the forks will take instead."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


# A fork inherits these.
_worker: ClientWorker
_mailboxes: list[Mailbox]


def _initialise_fork(worker: ClientWorker, mailboxes: list[Mailbox]) -> None:
    global _worker, _mailboxes
    _worker, _mailboxes = worker, mailboxes
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _serve(slot: int, method: Callable[[ClientWorker, Any], object], given: Envelope) -> Envelope:
    mailbox = _mailboxes[slot]
    return mailbox.put(method(_worker, mailbox.get(given)))
