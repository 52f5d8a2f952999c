"""Combining the results of a round's clients into one."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fedbench.engine.flat_model import Weights
from fedbench.engine.messages import ClientResult
from fedbench.utils.errors import unknown
from fedbench.utils.tensors import Tensors


@dataclass(frozen=True)
class Aggregate:
    """The cohort's result, with the fields of a `ClientResult`."""

    loss: Tensor
    update: Tensor
    buffers: Tensor
    counters: Tensor
    uploads: Tensors

    def replaced_by(self, parts: Tensors) -> "Aggregate":
        """Take in what an algorithm's `aggregate` returned."""
        message = {"update": self.update, "buffers": self.buffers, **self.uploads}
        for name, vector in parts.items():
            if name not in message:
                raise ValueError(f"aggregate returns an {unknown('part', name, message)}")
            if vector.shape != message[name].shape:
                raise ValueError(f"aggregate's {name!r} must have {len(message[name])} values")
            message[name].copy_(vector)
        return self


def as_message(returned: Tensor | Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    parts = returned if isinstance(returned, Mapping) else {"update": returned}
    if not all(map(torch.is_tensor, parts.values())):
        raise TypeError("aggregate must return a tensor, or a dict of tensors")
    return parts


class WeightedMean:
    """FedAvg's mean. Its memory does not grow with the cohort."""

    def __init__(self, weights: Weights, uploads: Tensors) -> None:
        """`weights` are the global ones, and `uploads` gives the shapes of the clients'."""
        self._loss = weights["parameters"].new_zeros(())
        self._update = torch.zeros_like(weights["parameters"])
        self._uploads = {name: torch.zeros_like(upload) for name, upload in uploads.items()}
        self._buffers = torch.zeros_like(weights["buffers"], dtype=torch.float64)
        self._counters = torch.zeros_like(weights["counters"], dtype=torch.float64)
        self._given = weights
        self._buffers_changed = torch.zeros_like(self._buffers, dtype=torch.bool)
        self._counters_changed = torch.zeros_like(self._counters, dtype=torch.bool)

    def accumulate(self, result: ClientResult, share: float) -> None:
        self._loss += share * result.loss
        self._update.add_(result.update, alpha=share)
        for name, mean in self._uploads.items():
            mean.add_(result.uploads[name], alpha=share)
        self._buffers.add_(result.buffers, alpha=share)
        self._counters.add_(result.counters, alpha=share)
        self._buffers_changed |= result.buffers != self._given["buffers"]
        self._counters_changed |= result.counters != self._given["counters"]

    def finish(self) -> Aggregate:
        # A value that no client changed is kept exactly, though float64 cannot hold every int64.
        buffers, counters = self._given["buffers"], self._given["counters"]
        buffers = torch.where(self._buffers_changed, self._buffers.to(buffers.dtype), buffers)
        counters = torch.where(self._counters_changed, self._counters.round().long(), counters)
        return Aggregate(self._loss, self._update, buffers, counters, self._uploads)
