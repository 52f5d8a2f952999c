"""Measure what a sweep costs besides its training. docs/speed.md has the overhead.

    python -m benchmarks.growth tenfold    # ten times the rounds, the clients and the test images
    python -m benchmarks.growth overhead   # a sweep on cached features, and a finished sweep

`tenfold` counts CPU time, so a busy machine disturbs it little. `overhead` needs a quiet one.
"""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
import typer
from torch import nn

import fedbench
from benchmarks import frozen

app = typer.Typer()
FEATURES = 2048  # ResNet-50 gives this many.


class Size(NamedTuple):
    rounds: int = 3
    clients: int = 5
    test_images: int = 200
    algorithm: str = "fedavg"
    train: dict[str, Any] | None = None


class Cost(NamedTuple):
    seconds: float
    memory: float
    written: float


SIZES = (
    ("rounds", Size(rounds=100)),
    ("rounds", Size(rounds=100, train={"final_model": "best-validation"})),
    ("clients", Size(clients=100)),
    ("clients", Size(clients=100, algorithm="scaffold")),
    ("clients", Size(clients=100, algorithm="median")),
    ("clients", Size(clients=100, algorithm="krum")),
    ("test_images", Size(test_images=10_000)),
)


@app.command()
def tenfold() -> None:
    """Measure whole sweeps, with their leaderboards. Linear growth is a factor of 10 or less."""
    print("| ten times | with | CPU seconds | MB of memory added | MB written |")
    print("|---|---|---:|---:|---:|")
    # A process remembers only its highest use of memory, so each size gets a new one.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fedbench.experiments.sweep"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for axis, small in SIZES:
            count = getattr(small, axis)
            before, after = pool.map(_measure, [small, small._replace(**{axis: 10 * count})])
            cells = [f"{count:,} {axis.replace('_', ' ')}"]
            cells.append(", ".join([small.algorithm, *(small.train or {}).values()]))
            for first, second in zip(before, after, strict=True):
                cells.append(f"{first:.1f} to {second:.1f}")
            print(f"| {' | '.join(cells)} |", flush=True)


def _measure(size: Size) -> Cost:
    @fedbench.architecture("mlp")
    def mlp(num_classes: int) -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.ReLU(), nn.Linear(16, num_classes))

    def written_bytes() -> int:
        return int(psutil.Process().io_counters().write_chars)

    def peak_bytes() -> int:
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    torch.set_num_threads(1)
    with _scratch_folder():
        _sweep_an_mlp(Size(), "warm-up")
        before = Cost(time.process_time(), peak_bytes(), written_bytes())
        _sweep_an_mlp(size, "out")
        return Cost(
            time.process_time() - before.seconds,
            (peak_bytes() - before.memory) / 1e6,
            (written_bytes() - before.written) / 1e6,
        )


def _sweep_an_mlp(size: Size, out: str) -> None:
    dataset = _noise(20 * size.clients, size.test_images, side=4)
    spec = {
        "datasets": [dataset | {"partition": {"name": "iid", "clients": size.clients}}],
        "architectures": ["mlp"],
        "algorithms": [size.algorithm],
        "train": {"rounds": size.rounds} | (size.train or {}),
    }
    _sweep(spec, out, workers=0)


@app.command()
def overhead(images: int = 2000, image_size: int = 224) -> None:
    """Time a sweep on cached features, and then a finished sweep."""
    cached_features(images, image_size)
    finished()


@app.command()
def cached_features(images: int = 2000, image_size: int = 224) -> None:
    """Time the second sweep of frozen.py. Start-up is what twice the seeds do not double."""
    train_size = images * 4 // 5
    rounds = 20
    runs = len(frozen.ALGORITHMS) * len(frozen.SEEDS)
    with _scratch_folder():
        dataset = _noise(train_size, images - train_size, side=32)
        spec = {
            "datasets": [dataset | {"partition": {"name": "iid", "clients": frozen.CLIENTS}}],
            "architectures": [{"name": "timm", "model": "resnet50.a1_in1k", "trainable": "head"}],
            "algorithms": frozen.ALGORITHMS,
            "train": {"rounds": rounds, "batch_size": frozen.BATCH_SIZE, "image_size": image_size},
        }
        _sweep(spec | {"algorithms": ["fedavg"], "seeds": [0]}, "first")
        whole = _seconds(_sweep, spec | {"seeds": frozen.SEEDS}, "second")
        twice = _seconds(_sweep, spec | {"seeds": list(range(2 * len(frozen.SEEDS)))}, "third")

    features = torch.rand(images, FEATURES)
    labels = torch.arange(images) % frozen.CLASSES
    head = nn.Linear(FEATURES, frozen.CLASSES)
    frozen.bare_round(head, features.__getitem__, labels, train_size)  # This is a warm-up.
    bare = 0.0
    for _ in range(runs * rounds):
        bare += _seconds(frozen.bare_round, head, features.__getitem__, labels, train_size)
    print(f"{runs} runs in a bare loop on cached features: {bare:.1f} s")
    for name, seconds in (("with its start-up", whole), ("start-up apart", twice - whole)):
        print(f"fedbench, {name}: {seconds:.1f} s, {bare / seconds:.2f} times the loop's speed")


@app.command()
def finished(repeats: int = 5) -> None:
    """Time the demo study when it has nothing left to train, beside importing torch and timm."""
    command = ["-m", "fedbench", "sweep", "demo", "--set", "train.rounds=1"]
    imports = []
    sweeps = []
    with tempfile.TemporaryDirectory() as out:
        _run_python(*command, "--out", out)
        for _ in range(repeats):
            imports.append(_seconds(_run_python, "-c", "import torch, timm"))
            sweeps.append(_seconds(_run_python, *command, "--out", out))
    importing = statistics.median(imports)
    sweeping = statistics.median(sweeps)
    print(f"importing torch and timm: {importing:.1f} s")
    print(f"a finished sweep run again: {sweeping:.1f} s, {sweeping / importing:.2f} times as long")


@contextmanager
def _scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["FEDBENCH_CACHE"] = str(Path(folder, "cache"))
        try:
            yield
        finally:
            del os.environ["FEDBENCH_CACHE"]


def _noise(train_size: int, test_size: int, side: int) -> dict[str, Any]:
    """Write random images, since their values cost no time, and return their dataset's entry."""
    count = train_size + test_size
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    x_train, x_test = np.split(pixels, [train_size])
    y_train, y_test = np.split(np.arange(count) % frozen.CLASSES, [train_size])
    np.savez("noise.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return {"name": "npz", "path": "noise.npz"}


def _sweep(spec: dict[str, Any], out: str, workers: int | None = None) -> None:
    with redirect_stdout(sys.stderr):
        runs = fedbench.sweep(spec, out, workers=workers).runs
    if set(runs.status) != {"done"}:
        raise RuntimeError(f"a run failed: {runs.error.dropna().iloc[0]}")


def _run_python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


if __name__ == "__main__":
    app()
