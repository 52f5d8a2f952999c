"""The settings that choose torch's kernels, and so decide how a run's numbers are rounded."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedbench.spec.recipe import Train
from fedbench.utils.randomness import restoring_generators
from fedbench.utils.torch_settings import allow_tf32, restoring_torch_settings


@contextmanager
def repeatable(device: torch.device, train: Train) -> Iterator[None]:
    """Pin those settings, and afterwards restore them and the random generators."""
    with restoring_generators(device), restoring_torch_settings(), ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(train.threads)
        is_gpu = device.type == "cuda"
        allow_tf32(is_gpu and train.precision == "tf32")
        cudnn = torch.backends.cudnn
        cudnn.enabled, cudnn.deterministic = True, train.deterministic
        cudnn.benchmark = not train.deterministic
        if is_gpu and train.deterministic:
            stack.enter_context(_deterministic_kernels())
        yield


@contextmanager
def _deterministic_kernels() -> Iterator[None]:
    """An operation that has no such kernel warns, since many plain models would otherwise fail."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    # Filling every new tensor only slows a run that reads none before it writes.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # With warnings alone, fused attention keeps a backward pass that adds in any order.
    with sdpa_kernel(SDPBackend.MATH):
        yield
