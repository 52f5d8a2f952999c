"""Measure how loading, memory and checkpoints scale.

Each command is one measurement. A process remembers only its highest use of memory, so each peak
is measured in a new process.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import psutil
import typer
from PIL import Image

import fedbench

app = typer.Typer()


@app.command()
def loading(images: int = 60_000) -> None:
    """Measure the time and memory to plan a sweep over 32 px images, and ten times as many."""
    for count in (images, 10 * images):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            os.environ["FEDBENCH_CACHE"] = str(folder / "cache")
            _in_new_process(_write_noise, folder, count)
            for title, dataset in (
                ("npz", {"name": "npz", "path": folder / "noise.npz"}),
                ("folder", {"name": "folder", "path": folder / "noise"}),
                ("folder, cached", {"name": "folder", "path": folder / "noise"}),
            ):
                seconds, memory = _in_new_process(_plan, dataset)
                size = count * 32 * 32 * 3 / 1e6
                print(f"{title}: {count} images, {size:.0f} MB: {seconds:.1f} s, {memory:.0f} MB")


@app.command()
def rounds(count: int = 1000) -> None:
    """Measure the resident memory of one run, round by round."""
    measured: SimpleQueue[float] = SimpleQueue()  # A hook may not fill a list.

    @fedbench.algorithm("watched")
    class WatchMemory(fedbench.Algorithm):
        def update_server(self, server: fedbench.Server) -> None:
            measured.put(psutil.Process().memory_info().rss / 1e6)
            super().update_server(server)

    partition = {"name": "iid", "clients": 100}
    _sweep(
        datasets=[{"name": "digits", "partition": partition, "test_limit": 50}],
        architectures=[{"name": "vit", "size": "nano"}],
        algorithms=["watched"],
        train={"rounds": count, "clients_per_round": 5, "optimizer": "adamw", "lr": 1e-3},
    )
    megabytes = [measured.get() for _ in range(measured.qsize())]
    for number in range(count // 10, count + 1, count // 10):
        print(f"round {number}: {megabytes[number - 1]:.0f} MB")


@app.command()
def checkpoints() -> None:
    """Measure the share of a run's time that checkpoints take, with five AdamW clients."""
    for size, limit, count in (("nano", None, 20), ("small", None, 5), ("small", 10, 300)):
        run = _sweep(
            datasets=[{"name": "digits", "limit": limit, "test_limit": limit}],
            architectures=[{"name": "resnet", "size": size}],
            algorithms=["fedavg"],
            train={"rounds": count, "optimizer": "adamw", "lr": 1e-3},
        )
        share = _checkpoint_share(run)
        print(f"{size}, {count} rounds of {run.seconds / count:.2f} s: {share:.1%}")


@app.command()
def clients(size: str = "nano", rounds: int = 160) -> None:
    """Measure SCAFFOLD's peak memory at iNaturalist's shape: 25 clients a round, 1,010 classes."""
    for count in (200, 2000):
        run, disk = _in_new_process(_many_clients, count, size, rounds)
        share = _checkpoint_share(run)
        print(
            f"{count} clients: {run.status}, {run.peak_memory / 1e6:.0f} MB of memory, "
            f"{disk / 1e9:.2f} GB of disk, {run.seconds / rounds:.2f} s a round, "
            f"and {share:.0%} of the time on states and checkpoints"
        )


def _checkpoint_share(run: Any) -> float:
    return float(run.checkpoint_seconds / (run.checkpoint_seconds + run.seconds))


def _many_clients(count: int, size: str, rounds: int) -> tuple[Any, int]:
    """Return the run's row, and the bytes of the clients' states on disk in its last round."""

    @fedbench.dataset("noise")
    def noise() -> fedbench.Dataset:
        pixels = np.random.default_rng(0).integers(0, 256, (20_200, 32, 32, 3), np.uint8)
        labels = np.arange(20_200) % 1010
        owners = np.arange(20_000) // 10
        kept = 10 * count  # Each client has ten images, so a visit is always the same work.
        classes = list(map(str, range(1010)))
        test = pixels[20_000:], labels[20_000:]
        return fedbench.Dataset(pixels[:kept], labels[:kept], *test, owners[:kept], classes)

    disk_bytes: SimpleQueue[int] = SimpleQueue()

    @fedbench.algorithm("watched")
    class WatchDisk(fedbench.Algorithm):
        def adjust_update(self, visit: fedbench.Visit, update: Any) -> None:
            if visit.round == rounds:
                files = Path().rglob("client-*")
                disk_bytes.put(sum(file.stat().st_size for file in files))

    spec = {
        "datasets": ["noise"],
        "architectures": [{"name": "resnet", "size": size}],
        "algorithms": ["scaffold+watched"],
        "train": {"rounds": rounds, "clients_per_round": 25, "momentum": 0, "eval_every": rounds},
    }
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(sys.stderr):
        run = fedbench.sweep(spec, "out", workers=0).runs.iloc[0]
    return run, max(disk_bytes.get() for _ in range(disk_bytes.qsize()))


def _sweep(**spec: Any) -> Any:
    """Train one run in this process, and return its row of `Results.runs`."""
    with tempfile.TemporaryDirectory() as out, redirect_stdout(sys.stderr):
        return fedbench.sweep(spec, out, workers=0, fast="none").runs.iloc[0]


def _in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _write_noise(folder: Path, count: int) -> None:
    """Write the same random images as an npz file and as a folder of JPEG files."""
    pixels = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    labels = np.arange(count) % 10
    train = count * 5 // 6
    np.savez(
        folder / "noise.npz",
        x_train=pixels[:train],
        y_train=labels[:train],
        x_test=pixels[train:],
        y_test=labels[train:],
    )
    for number, image in enumerate(pixels):
        split = "train" if number < train else "test"
        parent = folder / "noise" / split / str(labels[number])
        parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(parent / f"{number}.jpg")
    os.sync()  # Otherwise flushing these files to disk would be timed too.


def _plan(dataset: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds that planning takes, and the MB that it adds to a tiny sweep's peak."""
    from fedbench.experiments.planning.planner import plan
    from fedbench.spec.source import read_spec

    spec = {"architectures": [{"name": "vit", "size": "nano"}], "algorithms": ["fedavg"]}
    plan(read_spec(spec | {"datasets": ["digits"]}))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    started = time.perf_counter()
    plan(read_spec(spec | {"datasets": [dataset]}))
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return time.perf_counter() - started, grown * 1024 / 1e6


if __name__ == "__main__":
    app()
