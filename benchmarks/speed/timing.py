"""One contender's turn at one workload, in a new process, as a user would start it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import fedbench
from benchmarks.speed import peers
from benchmarks.speed.clock import TICKS
from benchmarks.speed.script import Script
from fedbench.engine import hardware

ROOT = Path(__file__).resolve().parents[2]
TUNED = "fedbench, tuned"  # It takes the fast paths that were asked for, TF32 and the autotuner.
ONE_PROCESS = "fedbench, one process"  # It has the bare loop's threads.


@dataclass(frozen=True)
class Turn:
    workload: str
    contender: str
    start_up: float | None  # This is the time until the first round ends, minus a typical round.
    seconds: list[float]  # These are the times of the later rounds, or the time of a whole sweep.
    memory: int
    losses: list[float]  # There is a final loss for each run.
    fast_paths: str = ""


def take_turn(
    workload: str, contender: str, folder: Path, device: str, fast: str, environments: Path
) -> Turn:
    scripts = Script.read_all(folder)
    with tempfile.TemporaryDirectory() as name:
        scratch, environment = Path(name), dict(os.environ)
        module = "bare" if contender == "bare" else f"on_{contender}"
        program = f"benchmarks.speed.contenders.{module}"
        if is_ours := contender.startswith("fedbench"):
            command = [sys.executable, "-m", "fedbench", "sweep", str(folder / "spec.yaml")]
            command += ["--out", "out", "--device", device]
            if contender == ONE_PROCESS:
                command += ["--workers", "1", "--set", f"train.threads={hardware.cores()}"]
            if contender == TUNED:
                command += ["--fast", fast, "--set", "train.deterministic=false"]
                if scripts[0].train["precision"] == "fp32":
                    command += ["--set", "train.precision=tf32"]
        elif contender == "bare":
            command = [sys.executable, "-m", program, str(folder), device]
        else:
            python = str(peers.python_of(contender, environments))
            command, environment = peers.isolated([python, "-m", program, str(folder)], scratch)
        search_path = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
        started, ended, memory = _watch(command, environment | {"PYTHONPATH": search_path}, scratch)

        fast_paths = ""
        if is_ours:
            results = fedbench.load(scratch / "out")
            ids = results.runs.set_index(["architecture_label", "algorithm_label"]).run_id
            weights = [results.weights(ids.loc[tuple(script.labels)]) for script in scripts]
            fast_paths = "; ".join(results.runs.fast_paths.unique())
        else:
            weights = [torch.load(scratch / f"{script.run_id}.pt") for script in scripts]
        start_up, seconds = None, [ended - started]
        if len(scripts) == 1:
            ticks = np.loadtxt(scratch / TICKS)
            seconds = np.diff(ticks).tolist()
            start_up = float(ticks[0] - started - np.median(seconds))
    losses = list(map(final_loss, scripts, weights))
    return Turn(workload, contender, start_up, seconds, memory, losses, fast_paths)


@torch.no_grad()
def final_loss(script: Script, weights: dict[str, Tensor] | None = None) -> float:
    """Return the test loss with batch statistics, since pfl does not average running ones."""
    model = script.model()
    if weights:
        model.load_state_dict(weights)
    images, labels = script.examples(slice(None), "test")
    return float(F.cross_entropy(model.train()(images), labels))


def _watch(
    command: list[str], environment: dict[str, str], scratch: Path
) -> tuple[float, float, int]:
    """Run a command. Return its start and end times, and the rise in the machine's memory use."""
    peak = before = _memory_in_use()
    log, started = scratch / "log.txt", time.time()
    with (
        log.open("wb") as out,
        subprocess.Popen(command, cwd=scratch, env=environment, stdout=out, stderr=out) as process,
    ):
        try:
            while process.returncode is None:
                peak = max(peak, _memory_in_use())
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        finally:
            process.kill()  # After an interruption, the process would disturb the next timing.
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text('utf-8')[-4000:]}")
    return started, time.time(), peak - before


def _memory_in_use() -> int:
    """Return the bytes that all processes use. Shared pages count once, and mapped files never."""
    fields = dict(
        line.split()[:2] for line in Path("/proc/meminfo").read_text("ascii").splitlines()
    )
    return 1024 * (int(fields["AnonPages:"]) + int(fields["Shmem:"]))
