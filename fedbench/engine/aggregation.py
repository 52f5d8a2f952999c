"""Combining the results of a round's clients into one."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fedbench.engine.flat_model import Weights
from fedbench.engine.messages import ClientResult
from fedbench.utils.tensors import Tensors


@dataclass(frozen=True)
class Aggregate:
    """The cohort's result, with the fields of a `ClientResult`."""

    loss: Tensor
    update: Tensor
    buffers: Tensor
    counters: Tensor
    uploads: Tensors


class Aggregator(Protocol):
    """It serves one round, and is given the results in the order of the cohort."""

    def accumulate(self, result: ClientResult) -> None:
        """The result's tensors are valid only during this call, so copy any that you keep."""

    def finish(self) -> Aggregate: ...


class WeightedMean:
    """FedAvg's mean, weighted by examples. Its memory does not grow with the cohort."""

    def __init__(self, weights: Weights, uploads: Tensors, cohort_examples: int) -> None:
        """`weights` are the global ones, and `uploads` gives the shapes of the clients'."""
        self._cohort_examples = cohort_examples
        self._loss = weights["parameters"].new_zeros(())
        self._update = torch.zeros_like(weights["parameters"])
        self._uploads = {name: torch.zeros_like(upload) for name, upload in uploads.items()}
        self._buffers = torch.zeros_like(weights["buffers"], dtype=torch.float64)
        self._counters = torch.zeros_like(weights["counters"], dtype=torch.float64)
        self._given = weights
        self._buffers_changed = torch.zeros_like(self._buffers, dtype=torch.bool)
        self._counters_changed = torch.zeros_like(self._counters, dtype=torch.bool)

    def accumulate(self, result: ClientResult) -> None:
        share = result.num_examples / self._cohort_examples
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
