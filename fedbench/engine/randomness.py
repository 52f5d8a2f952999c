"""The global random generators, which layers and plug-ins use implicitly."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedbench.utils.hashing import stream_seed


def reseed(seed: int, purpose: str, *position: int) -> None:
    derived = stream_seed(seed, purpose, *position)
    torch.manual_seed(derived)
    np.random.seed(derived % 2**32)
    random.seed(derived)


@contextmanager
def restoring_generators(device: torch.device) -> Iterator[None]:
    """Leave the caller's generators as they were."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
