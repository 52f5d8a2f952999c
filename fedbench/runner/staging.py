"""The data and weights of one sweep, written once for all of its workers to map.

Workers never read the user's files, so they train on exactly what the run's id was made from.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import safetensors.torch
from filelock import FileLock, Timeout

from fedbench.data.arrays import Dataset
from fedbench.models.weights import Pretrained

_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


@contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    for lock in out.glob(".staging-*.lock"):  # free only if its sweep was killed
        with suppress(Timeout), FileLock(lock, timeout=0):
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            with suppress(OSError):
                lock.unlink()
    folder = out / f".staging-{uuid.uuid4().hex}"
    lock = folder.with_suffix(".lock")
    try:
        with FileLock(lock):
            folder.mkdir()
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.unlink(missing_ok=True)


def stage_dataset(data: Dataset, staging: Path) -> Path:
    folder = staging / data.digest
    if not folder.exists():
        folder.mkdir()
        for name in _ARRAYS:
            np.save(folder / name, getattr(data, name))
    return folder


def open_dataset(folder: Path, num_classes: int) -> Dataset:
    # Copy-on-write, because torch takes no read-only array.
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="c") for name in _ARRAYS}
    return Dataset(**arrays, classes=[str(label) for label in range(num_classes)])


def stage_weights(weights: Pretrained, staging: Path) -> Path:
    file = staging / f"{weights.digest}.safetensors"
    if not file.exists():
        unshared = {name: tensor.contiguous().clone() for name, tensor in weights.tensors.items()}
        safetensors.torch.save_file(unshared, file)
    return file
