"""Layers and tensors that an entry keeps between its calls, such as a backbone in a global."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


def shared_parts(model: nn.Module, other: nn.Module) -> tuple[str, ...]:
    """Return the names of the outermost layers, and of the other tensors, that both models have."""
    layers = {id(layer) for layer in other.modules()}
    places = {_place(tensor) for tensor in (*other.parameters(), *other.buffers())}

    def find(layer: nn.Module, prefix: str) -> Iterator[str]:
        if id(layer) in layers:
            if _has_tensors(layer):
                yield prefix.removesuffix(".")
            return
        for name, tensor in (layer._parameters | layer._buffers).items():
            if tensor is not None and _place(tensor) in places:
                yield prefix + name
        for name, child in layer._modules.items():
            if child is not None:
                yield from find(child, f"{prefix}{name}.")

    return tuple(find(model, ""))


def part_of(model: nn.Module, name: str) -> Any:
    owner, _, attribute = name.rpartition(".")
    return getattr(model.get_submodule(owner), attribute) if name else model


def with_copies(model: nn.Module, names: Sequence[str]) -> nn.Module:
    """Replace those parts by copies. The rest stays, since its functions may refer to it."""
    copies = copy.deepcopy([part_of(model, name) for name in names])  # Tied parts stay tied.
    for name, part in zip(names, copies, strict=True):
        if not name:
            whole: nn.Module = part
            return whole
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, part)
    return model


def can_change(part: nn.Module | Tensor) -> bool:
    """Tell whether training changes it. A bare buffer is taken to be a constant."""
    if isinstance(part, Tensor):
        return part.requires_grad
    return any(each.requires_grad for each in part.parameters()) or bool(list(part.buffers()))


def calls_any(run: Callable[[], object], parts: Sequence[object]) -> bool:
    calls: list[nn.Module] = []
    layers = (layer for part in parts if isinstance(part, nn.Module) for layer in part.modules())
    with ExitStack() as hooks, torch.no_grad():
        for layer in filter(_has_tensors, layers):
            hooks.enter_context(layer.register_forward_pre_hook(lambda at, _: calls.append(at)))
        run()
    return bool(calls)


def _has_tensors(layer: nn.Module) -> bool:
    return bool([*layer.parameters(), *layer.buffers()])


def _place(tensor: Tensor) -> int:
    """Return where a tensor's values are. One that has no plain memory counts by its identity."""
    has_memory = not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided
    return (has_memory and tensor.data_ptr()) or id(tensor)
