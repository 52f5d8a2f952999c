"""Time the diagnostics within the rounds of the speed benchmark's B. docs/speed.md has the share.

Two whole runs differ by more than that from noise alone, so the calls themselves are timed.
"""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import fedbench
from benchmarks.speed.workloads import workloads, write
from fedbench.engine.diagnostics import Drift
from fedbench.engine.federation import Federation

seconds: dict[str, float] = defaultdict(float)


def clock(owner: type, name: str) -> None:
    method = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments)
        seconds[owner.__name__] += time.perf_counter() - started
        return result

    setattr(owner, name, timed)


def main() -> None:
    for owner, name in ((Drift, "accumulate"), (Drift, "finish"), (Federation, "run_round")):
        clock(owner, name)
    (workload,) = workloads("b", "cpu")
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary), redirect_stdout(sys.stderr):
        folder = Path(temporary, "b")
        write(replace(workload, train=workload.train | {"eval_every": 1}), folder)
        fedbench.sweep(folder / "spec.yaml", folder / "out", device="cpu", workers=0)
    own, whole = seconds["Drift"], seconds["Federation"]
    print(f"diagnostics: {own:.2f} s of {whole:.1f} s in rounds, or {own / whole:.1%}")


if __name__ == "__main__":
    main()
