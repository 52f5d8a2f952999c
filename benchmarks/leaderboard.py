"""Time how long a large folder takes to become a leaderboard."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

import fedbench
from fedbench.spec.labels import Label
from fedbench.store.folders import OutputFolder, RunFolder
from fedbench.store.records import SweepRecord

SPEC = {
    "datasets": ["digits"],
    "architectures": [{"name": "vit", "size": "nano"}],
    "algorithms": ["fedavg"],
    "train": {"rounds": 1},
}


def main(architectures: int = 200, algorithms: int = 10, seeds: int = 5, rounds: int = 100) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fedbench.sweep(SPEC, Path(scratch, "real"), workers=0)
        (real_run,) = OutputFolder(Path(scratch, "real")).runs()
        large = OutputFolder(Path(scratch, "large"))
        _fill(large, real_run, (architectures, algorithms, seeds), rounds)

        command = [sys.executable, "-m", "fedbench", "leaderboard", str(large.path), "--format"]
        for output_format in ("table", "markdown", "csv", "json", "latex"):
            started = time.perf_counter()
            subprocess.run([*command, output_format], check=True, stdout=subprocess.DEVNULL)
            print(f"{output_format}: {time.perf_counter() - started:.1f} s")


def _fill(
    folder: OutputFolder, real_run: RunFolder, grid: tuple[int, int, int], rounds: int
) -> None:
    """Copy one real run's records to every place in the grid, with made-up labels and curves."""
    rng = np.random.default_rng(0)
    record = real_run.record()
    state = real_run.state()
    folder.write_sweep_record(SweepRecord(name="large", target=0.9))
    for position, (architecture, algorithm, seed) in enumerate(np.ndindex(grid)):
        record.run_id = str(position)
        record.settings_id = f"{architecture} {algorithm}"
        record.position = position
        record.settings.seed = seed
        record.label_parts = replace(
            record.label_parts,
            architecture=Label(f"architecture {architecture}"),
            algorithm=Label(f"algorithm {algorithm}"),
        )
        state.curve = {column: np.sort(rng.random(rounds)).tolist() for column in state.curve}
        state.curve["round"] = list(range(1, rounds + 1))

        run = folder.run(record.run_id)
        run.path.mkdir(parents=True)
        record.write(run.path / "run.json", flush=False)
        run.commit(state, flush=False)


if __name__ == "__main__":
    typer.run(main)
