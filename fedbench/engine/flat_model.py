"""One model that stays on the device, and whose whole state is three flat vectors."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

from fedbench.engine.norms import Units
from fedbench.models.state_dicts import is_frozen, names_in, tensors_of
from fedbench.utils.tensors import as_real, cpu_copies

# "parameters" holds the trainable values. "buffers" holds the other floating-point tensors, such as
# BatchNorm's statistics. "counters" holds the integer tensors. Frozen tensors are in none of them.
Weights = dict[str, Tensor]


class FlatModel:
    """A model whose parameters are views of one vector, so switching clients takes one copy."""

    def __init__(
        self,
        module: nn.Module,
        device: torch.device,
        local: Iterable[str | nn.Module] = (),
        frozen: Iterable[str] = (),
    ) -> None:
        self.module, self.device = module.to(device), device
        whole = tensors_of(module)
        self.frozen = {name: whole[name] for name in frozen if not whole[name].requires_grad}
        self._frozen_sums = _sums(self.frozen)
        state = self._state()
        local_names = set(names_in(module, local)) - self.frozen.keys()
        for name in local_names - state.keys():
            raise ValueError(f"local_tensors gave {name!r}, which is not in the model's state dict")
        local_ids = {id(state[name]) for name in local_names}
        is_double = any(as_real(tensor).dtype == torch.float64 for tensor in state.values())
        self._dtypes = {
            "parameters": torch.float32,
            "buffers": torch.float64 if is_double else torch.float32,
            "counters": torch.int64,
        }
        self._all_names = set(state)
        self._names: dict[str, list[str]] = {kind: [] for kind in self._dtypes}
        # Tensors are keyed by identity, so that tied tensors are stored once.
        for name, tensor in {id(tensor): (name, tensor) for name, tensor in state.items()}.values():
            self._names[_kind(tensor)].append(name)
            if 0 in tensor.stride():  # An expanded tensor cannot be written to.
                tensor.data = tensor.data.contiguous()
        by_kind = {kind: [state[name] for name in names] for kind, names in self._names.items()}

        self.parameters = by_kind["parameters"]
        self.weights = self._flatten(self.parameters, torch.float32)
        self.gradient = torch.zeros_like(self.weights)
        self._flat_views = [(flat, flat.detach()) for flat in (self.weights, self.gradient)]
        self._views = list(
            zip(
                self.parameters,
                self.split(self.weights.detach()),
                self.split(self.gradient),
                strict=True,
            )
        )
        for parameter, weight, gradient in self._views:
            parameter.data, parameter.grad = weight, gradient

        self._local_positions = {
            kind: _positions(tensors, local_ids).to(device) for kind, tensors in by_kind.items()
        }
        self._local_names = [name for name, tensor in state.items() if id(tensor) in local_ids]
        self.has_local = bool(local_ids)
        self.shared_bytes = sum(
            tensor.nbytes
            for tensors in by_kind.values()
            for tensor in tensors
            if id(tensor) not in local_ids and not is_frozen(tensor)
        )

    def split(self, vector: Tensor) -> tuple[Tensor, ...]:
        return _views(vector, self.parameters)

    @cached_property
    def units(self) -> Units:
        return Units(self.parameters, self.device)

    @cached_property
    def shared_positions(self) -> dict[str, Tensor]:
        """The indices, in each flat vector, of the values that clients send."""
        state = self._state()
        by_kind = {kind: [state[name] for name in names] for kind, names in self._names.items()}
        unshared = {*self._local_names, *(name for name in state if is_frozen(state[name]))}
        shared = set(map(id, state.values())) - {id(state[name]) for name in unshared}
        return {kind: _positions(own, shared).to(self.device) for kind, own in by_kind.items()}

    def spans(self, kind: str) -> dict[str, slice]:
        """Return where each tensor lies in the flat vector of its kind."""
        state, spans, start = self._state(), {}, 0
        for name in self._names[kind]:
            spans[name] = slice(start, start := start + as_real(state[name]).numel())
        return spans

    def mask_without(self, parameters: Iterable[Tensor]) -> Tensor | None:
        """Return a flat mask that is False at these parameters, or None if there are none."""
        if not (excluded := set(map(id, parameters))):
            return None
        if excluded - set(map(id, self.module.parameters())):
            raise ValueError("`frozen` takes the model's own parameters, as in layer.parameters()")
        mask = torch.ones_like(self.weights, dtype=torch.bool)
        for parameter, part in zip(self.parameters, self.split(mask), strict=True):
            part.fill_(id(parameter) not in excluded)
        return mask

    def parameters_except(self, names: Iterable[str]) -> list[Tensor]:
        state = self._state()
        excluded = {id(state[name]) for name in names}
        return [parameter for parameter in self.parameters if id(parameter) not in excluded]

    @contextmanager
    def differentiable(self) -> Iterator[None]:
        """Let a loss depend on the flat weights as well as on the parameters."""
        self.weights.requires_grad_()
        try:
            yield
        finally:
            self.weights.requires_grad_(False)

    def set_gradient(self, loss: Tensor) -> None:
        inputs = [self.weights, *self.parameters]
        direct, *found = torch.autograd.grad(loss, inputs, allow_unused=True)
        parts = []
        for (parameter, _, view), gradient in zip(self._views, found, strict=True):
            parts.append((torch.zeros_like(view) if gradient is None else gradient).reshape(-1))
            if parameter.grad is not view:
                parameter.grad = view
        torch.cat(parts, out=self.gradient)
        if direct is not None:
            self.gradient.add_(direct)

    def reattach(self) -> None:
        """Copy in what a layer or hook assigned to `.data` or `.grad`, and restore the views."""
        for flat, memory in self._flat_views:
            if flat.data_ptr() != memory.data_ptr():
                flat.data = memory.copy_(flat.data)
        for parameter, weight, gradient in self._views:
            if parameter.data_ptr() != weight.data_ptr():
                parameter.data = weight.copy_(parameter.data)
            if (assigned := parameter.grad) is not gradient:
                parameter.grad = gradient if assigned is None else gradient.copy_(assigned)

    def read(self) -> Weights:
        """Return the current state. Its parameters are the live vector, not a copy."""
        # Buffers are looked up each time, because a layer may replace its own.
        state = self._state()
        for name in state.keys() ^ self._all_names:
            raise RuntimeError(
                f"the model adds or removes {name} as it trains; make it in __init__"
            )
        return {"parameters": self.weights} | {
            kind: self._flatten([state[name] for name in self._names[kind]], self._dtypes[kind])
            for kind in ("buffers", "counters")
        }

    def snapshot(self) -> Weights:
        return {kind: vector.detach().clone() for kind, vector in self.read().items()}

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        self.reattach()
        self.weights.copy_(weights["parameters"])
        state = self._state()
        for kind in ("buffers", "counters"):
            tensors = [as_real(state[name]) for name in self._names[kind]]
            for tensor, values in zip(tensors, _views(weights[kind], tensors), strict=True):
                tensor.copy_(values)

    def local_part(self, weights: Weights) -> Weights:
        return {kind: weights[kind][where] for kind, where in self._local_positions.items()}

    def with_local_part(self, weights: Weights, local: Mapping[str, Tensor]) -> Weights:
        if not (self.has_local and local):
            return weights
        return {
            kind: weights[kind].index_copy(0, where, local[kind].to(weights[kind].dtype))
            for kind, where in self._local_positions.items()
        }

    def without_local_part(self, update: Tensor) -> Tensor:
        return update.index_fill_(0, self._local_positions["parameters"], 0)

    def state_dict(self, *, only_local: bool = False) -> dict[str, Tensor]:
        """Return a copy of all that is not frozen."""
        state = self._state()
        return cpu_copies({n: state[n] for n in (self._local_names if only_local else state)})

    def check_frozen(self) -> None:
        """A change to a frozen tensor would pass from client to client, and be in no checkpoint."""
        for name, now in _sums(self.frozen).items():
            if not now.isclose(self._frozen_sums[name], rtol=0, atol=0, equal_nan=True):
                raise RuntimeError(
                    f"{name} is frozen, but training changes it; make it trainable, or a buffer"
                )

    def _state(self) -> dict[str, Tensor]:
        return {n: each for n, each in tensors_of(self.module).items() if n not in self.frozen}

    def _flatten(self, tensors: list[Tensor], dtype: torch.dtype) -> Tensor:
        parts = [as_real(tensor.detach()).reshape(-1).to(dtype) for tensor in tensors]
        return torch.cat(parts) if parts else torch.empty(0, dtype=dtype, device=self.device)


def _sums(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().sum() for name, tensor in tensors.items()}


def _kind(tensor: Tensor) -> str:
    if tensor.requires_grad:
        return "parameters"
    return "buffers" if as_real(tensor).is_floating_point() else "counters"


def _views(vector: Tensor, like: list[Tensor]) -> tuple[Tensor, ...]:
    parts = vector.split([tensor.numel() for tensor in like])
    return tuple(part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True))


def _positions(tensors: list[Tensor], ids: set[int]) -> Tensor:
    """Return the indices of the tensors with these ids in the flat vector of all `tensors`."""
    ranges, start = [torch.arange(0)], 0
    for tensor in tensors:
        end = start + as_real(tensor).numel()
        if id(tensor) in ids:
            ranges.append(torch.arange(start, end))
        start = end
    return torch.cat(ranges)
