"""A worker process: takes jobs on stdin and reports on stdout, until its sweep goes away."""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import warnings
from typing import Any, BinaryIO


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to all, and the sweep decides what ends
        signal.signal(number, signal.SIG_IGN)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    # The pipes become ours alone: what a plug-in prints goes to stderr.
    orders, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    inbox: queue.SimpleQueue[tuple[bytes, bool]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders, inbox), daemon=True).start()

    def report(*message: Any) -> None:
        pickle.dump(message, reports)
        reports.flush()

    from fedbench.disk import is_full  # NumPy takes long enough to load for a signal to come

    while True:
        packed, wait = inbox.get()
        try:
            claimed = pickle.loads(packed).run(lambda *news: report("round", *news), wait=wait)
        except Exception as error:
            if is_full(error):
                report("full", error)
            else:
                report("crashed", f"{type(error).__name__}: {error}", traceback.format_exc())
        else:
            report("ended", claimed)


def _listen(orders: BinaryIO, inbox: queue.SimpleQueue[tuple[bytes, bool]]) -> None:
    try:
        while True:
            inbox.put(pickle.load(orders))
    finally:
        os._exit(0)  # the pipe closes however the sweep ends, even by kill -9


if __name__ == "__main__":
    main()
