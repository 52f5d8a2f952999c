"""The settings that torch keeps for a whole process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")

_backends: Any = torch.backends
_cudnn, _mkldnn = _backends.cudnn, _backends.mkldnn
# Each of these has an `fp32_precision`. A parent comes first, since it may overwrite its children.
_OPERATIONS = (
    *(_backends.cuda.matmul, _cudnn.conv, _cudnn.rnn),
    *(_mkldnn.matmul, _mkldnn.conv, _mkldnn.rnn),
)
_FLAGS = (
    *((each, "fp32_precision") for each in (_backends, _cudnn, *_OPERATIONS)),
    *((_cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
    (_mkldnn, "enabled"),
    (torch.utils.deterministic, "fill_uninitialized_memory"),
)


def allow_tf32(is_allowed: bool) -> None:
    """Set torch's older flags and its newer ones alike. It raises where they disagree."""
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")
    _cudnn.allow_tf32 = is_allowed
    for operation in _OPERATIONS:
        operation.fp32_precision = "tf32" if is_allowed else "ieee"


@contextmanager
def restoring_torch_settings() -> Iterator[None]:
    """Undo what a plug-in sets for the whole process, which would reach the runs of others."""
    dtype, determinism = torch.get_default_dtype(), _determinism()
    matmul = _older_flag(torch.get_float32_matmul_precision, "highest")
    cudnn_tf32 = _older_flag(lambda: _cudnn.allow_tf32, True)
    flags = [(owner, name, getattr(owner, name)) for owner, name in _FLAGS]
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(matmul)
        _cudnn.allow_tf32 = cudnn_tf32
        for owner, name, value in flags:
            if getattr(owner, name) != value:
                setattr(owner, name, value)
        if _determinism() != determinism:  # Setting it takes seconds, to import the compiler.
            torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])


def _determinism() -> tuple[bool, bool]:
    is_on = torch.are_deterministic_algorithms_enabled()
    return is_on, torch.is_deterministic_algorithms_warn_only_enabled()


def _older_flag(read: Callable[[], Value], default: Value) -> Value:
    try:
        return read()
    except RuntimeError:  # The program has set the newer flags, and left this one alone.
        return default
