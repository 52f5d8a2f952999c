"""Named tensors in groups, kept flat so that they are easy to store and to send."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedbench.utils.hashing import arrays_digest, digest

Tensors = dict[str, Tensor]


def add_prefixes(**parts: Mapping[str, Tensor]) -> Tensors:
    return {f"{part}/{name}": each for part, group in parts.items() for name, each in group.items()}


def strip_prefix(joined: Tensors, name: str) -> Tensors:
    prefix = f"{name}/"
    return {key[len(prefix) :]: each for key, each in joined.items() if key.startswith(prefix)}


def as_real(tensor: Tensor) -> Tensor:
    """View a complex tensor as pairs of real numbers. Any other tensor is returned as it is."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def copies(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def cpu_copies(tensors: Mapping[str, Tensor]) -> Tensors:
    """No two of the copies share memory, so they can be saved."""
    return {name: each.detach().to("cpu", copy=True).contiguous() for name, each in tensors.items()}


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    arrays = (tensors[name].detach().cpu().numpy() for name in sorted(tensors))
    return digest([sorted(tensors), arrays_digest(arrays)])
