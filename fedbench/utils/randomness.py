"""The global random generators, which layers and plug-ins use implicitly."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedbench.utils.hashing import stream_seed


def reseed(seed: int, purpose: str, *position: int) -> None:
    derived = stream_seed(seed, purpose, *position)
    # torch.manual_seed takes milliseconds, since it notes a stack trace for each absent device.
    torch.default_generator.manual_seed(derived)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(derived)
    np.random.seed(derived % 2**32)
    random.seed(derived)


def generator_states(device: torch.device) -> bytes:
    """Two results are equal only if nothing was drawn between the calls."""
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return pickle.dumps(
        ([each.numpy() for each in states], np.random.get_state(), random.getstate())
    )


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
