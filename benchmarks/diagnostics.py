"""Time the diagnostics within the rounds of the speed benchmark's B.

Two whole runs differ by more than that from noise alone, so the calls themselves are timed.
"""

import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import fedbench
from benchmarks.speed.workloads import workloads, write
from fedbench.engine.diagnostics import Drift
from fedbench.engine.federation import Federation


def main() -> None:
    accumulating = _time_calls(Drift, "accumulate")
    finishing = _time_calls(Drift, "finish")
    rounds = _time_calls(Federation, "run_round")
    (workload,) = workloads("b", "cpu")
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary), redirect_stdout(sys.stderr):
        folder = Path(temporary, "b")
        write(replace(workload, train=workload.train | {"eval_every": 1}), folder)
        fedbench.sweep(folder / "spec.yaml", folder / "out", device="cpu", workers=0)
    diagnostics = sum(accumulating) + sum(finishing)
    total = sum(rounds)
    share = diagnostics / total
    print(f"diagnostics: {diagnostics:.2f} s of {total:.1f} s in rounds, or {share:.1%}")


def _time_calls(owner: type, method_name: str) -> list[float]:
    """Wrap a method, and return a list that grows by the seconds of each call."""
    method = getattr(owner, method_name)
    seconds = []

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, method_name, timed)
    return seconds


if __name__ == "__main__":
    main()
