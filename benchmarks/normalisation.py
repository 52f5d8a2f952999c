"""Measure the time and memory saved by a block without norms. docs/speed.md has the numbers.

Each measurement is a real run in a new worker, and the variants take turns. The speed is that of
the round after a warm-up. On a GPU, the memory leaves out the images.

For a GPU, pass `--device cuda --precision fp16 --batch-size 64 --steps 50`.
"""

import itertools
import os
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import fedbench
from benchmarks.speed.script import TICKS
from fedbench.engine import hardware

CLOCK_PLUGIN = Path(__file__).resolve().parent / "speed" / "entries.py"
IMAGE = (224, 224, 3)
TEST_IMAGES = 2
BLOCKS = ("normal", "invert", "invertup")
VARIANTS: dict[str, dict[str, str]] = {
    "vanilla": {"keep_activation": "all", "keep_norm": "all"},
    "one activation": {"keep_activation": "widening", "keep_norm": "all"},
    "no norm": {"keep_activation": "widening", "keep_norm": "none"},
}


def main(
    device: str = "auto",
    size: str = "paper",
    precision: str = "fp32",
    batch_size: int = 32,
    steps: int = 2,
    repeats: int = 3,
    threads: int = 2,
    warm_up: bool = True,
) -> None:
    train = {"batch_size": batch_size, "precision": precision, "threads": threads}
    train |= {"rounds": 2 if warm_up else 1, "eval_every": 2}
    train |= {"optimizer": "adamw", "lr": 1.75e-4, "weight_decay": 0.05}
    os.environ["GLIBC_TUNABLES"] = ""  # Otherwise freed memory would count in the peak.
    records = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        data = _write_noise(Path(folder, "noise.npz"), batch_size * steps)
        for seed, block, variant in itertools.product(range(repeats), BLOCKS, VARIANTS):
            architecture = {"name": "resnet-m", "size": size, "block": block} | VARIANTS[variant]
            spec = {
                "plugins": [CLOCK_PLUGIN],
                "datasets": [{"name": "npz", "path": data}],
                "architectures": [architecture],
                "algorithms": ["central+clocked"],
                "seeds": [seed],
                # The paper trains a network without norms with AGC, so its cost counts.
                "train": train | {"agc": 0.01 if variant == "no norm" else None},
            }
            results = fedbench.sweep(spec, Path(folder, "runs"), device=device, fast="none")
            run = results.runs.iloc[0]
            if run.status != "done":
                raise SystemExit(f"{block}, {variant}: {run.error}")
            records.append((block, variant, *_measured(run, batch_size * steps, device)))
    _report(pd.DataFrame(records, columns=["block", "variant", "images/s", "peak GB"]))


def _measured(run: "pd.Series[Any]", images: int, device: str) -> tuple[float, float]:
    """Return the images a second, and the peak GB."""
    ticks = np.loadtxt(TICKS, ndmin=1)
    TICKS.unlink()
    speed = run.images_per_second
    if len(ticks) > 1:  # The first round was a warm-up.
        speed = images / (ticks[1] - ticks[0])
    uploaded = 0
    if device != "cpu" and hardware.gpus():
        uploaded = (images + TEST_IMAGES) * int(np.prod(IMAGE))
    return speed, (run.peak_memory - uploaded) / 1e9


def _write_noise(file: Path, count: int) -> Path:
    images = np.random.default_rng(0).integers(0, 256, (count, *IMAGE), np.uint8)
    labels = np.arange(count) % 3
    test = slice(TEST_IMAGES)
    np.savez(file, x_train=images, y_train=labels, x_test=images[test], y_test=labels[test])
    return file


def _report(runs: pd.DataFrame) -> None:
    groups = runs.groupby(["block", "variant"], sort=False)
    print(groups.agg(["median", "min", "max"]).round(2).to_string())
    medians = groups.median()
    for baseline in ("one activation", "vanilla"):
        change = medians.xs("no norm", level="variant") / medians.xs(baseline, level="variant") - 1
        print(f"\nno norm against {baseline}, % change\n{(100 * change).round(1).to_string()}")


if __name__ == "__main__":
    typer.run(main)
