from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field

import fedbench


@fedbench.algorithm("fedsam", version=1, citation="Qu et al., 2022, arXiv:2206.02618")
class FedSAM(fedbench.Algorithm):
    """Clients seek flat minima, by sharpness-aware steps.

    Each step computes the gradient g, and then uses the gradient at the weights + rho g / |g|. Only
    the first pass updates BatchNorm's statistics. In some implementations, the second does too.
    """

    rho: Annotated[float, Field(ge=0), fedbench.Range(0.005, 0.5, log=True)] = 0.05

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # Each micro-batch would get its own perturbation, which is a different method.
        if train["micro_batch_size"] and train["micro_batch_size"] < train["batch_size"]:
            return {"micro_batch_size": None}
        return {}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        batch.backward(batch.loss())
        with torch.no_grad():
            kept = [tensor.clone() for tensor in (visit.weights, *visit.model.buffers())]
            norm = visit.gradient.square().sum().sqrt()
            visit.weights.addcdiv_(visit.gradient, norm + 1e-12, value=self.rho)
        batch.backward(batch.loss())
        # The buffers are restored too, so BatchNorm counts a batch once, at the real weights.
        with torch.no_grad():
            for tensor, before in zip((visit.weights, *visit.model.buffers()), kept, strict=True):
                tensor.copy_(before)
