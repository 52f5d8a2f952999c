"""Named tensors in groups, kept flat so that they are easy to store and to send."""

from collections.abc import Mapping

from torch import Tensor

Tensors = dict[str, Tensor]


def join(**parts: Mapping[str, Tensor]) -> Tensors:
    return {f"{part}/{name}": each for part, group in parts.items() for name, each in group.items()}


def part(joined: Tensors, name: str) -> Tensors:
    prefix = f"{name}/"
    return {key[len(prefix) :]: each for key, each in joined.items() if key.startswith(prefix)}
