"""Scheduling jobs over worker processes."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from fedbench.runner.job import Job
from fedbench.runner.process import WorkerProcess
from fedbench.runner.progress import Progress
from fedbench.runner.transport import pack


def train(jobs: Mapping[str, Job], workers: int, progress: Progress) -> None:
    """With no workers, the jobs run in this process, where a debugger can reach them."""
    if workers:
        _Pool(jobs, progress).run(min(workers, len(jobs)))
        return
    waiting = deque((run_id, False) for run_id in jobs)
    while waiting:
        run_id, wait = waiting.popleft()
        if jobs[run_id].run(partial(progress.advance, run_id), wait=wait):
            progress.finish(run_id)
        else:
            waiting.append((run_id, True))


class _Pool:
    """A thread talks to each worker. What they hear is acted on in the caller's thread."""

    def __init__(self, jobs: Mapping[str, Job], progress: Progress) -> None:
        self._jobs, self._progress = jobs, progress
        self._packed = {run_id: pack(job) for run_id, job in jobs.items()}
        self._waiting = deque((run_id, False) for run_id in jobs)
        self._news: queue.SimpleQueue[Callable[[], None] | Exception | None] = queue.SimpleQueue()

    def run(self, size: int) -> None:
        workers = [WorkerProcess() for _ in range(size)]
        try:
            for worker in workers:
                threading.Thread(target=self._serve, args=(worker,), daemon=True).start()
            for _ in workers:  # each thread's last news is None
                while (news := self._news.get()) is not None:
                    if isinstance(news, Exception):
                        raise news
                    news()
        finally:
            for worker in workers:
                worker.stop()

    def _serve(self, worker: WorkerProcess) -> None:
        try:
            while order := self._take():
                run_id, wait = order
                on_round = partial(self._post, self._progress.advance, run_id)
                if worker.run(self._packed[run_id], self._jobs[run_id].folder, on_round, wait=wait):
                    self._post(self._progress.finish, run_id)
                else:  # another sweep has it: do the others first, then wait for it
                    self._waiting.append((run_id, True))
        except Exception as error:
            self._news.put(error)
        finally:
            worker.stop()
            self._news.put(None)

    def _take(self) -> tuple[str, bool] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _post(self, action: Callable[..., None], *arguments: object) -> None:
        self._news.put(partial(action, *arguments))
