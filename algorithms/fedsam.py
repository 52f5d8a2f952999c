from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field

import fedbench


@fedbench.algorithm("fedsam", version=1, citation="Qu et al., 2022, arXiv:2206.02618")
class FedSAM(fedbench.Algorithm):
    """Each step takes the gradient at the worst weights within a distance of rho."""

    rho: Annotated[float, Field(ge=0), fedbench.Range(0.005, 0.5, log=True)] = 0.05

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # Each micro-batch would get its own perturbation, which is a different method.
        is_split = (train["micro_batch_size"] or train["batch_size"]) < train["batch_size"]
        return {"micro_batch_size": None} if is_split else {}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        batch.backward(batch.loss())
        with torch.no_grad():
            kept = [each.clone() for each in (visit.weights, *visit.model.buffers())]
            norm = visit.gradient.square().sum().sqrt()
            visit.weights.addcdiv_(visit.gradient, norm + 1e-12, value=self.rho)
        batch.backward(batch.loss())
        # The buffers are restored too, so BatchNorm counts a batch once, at the real weights.
        with torch.no_grad():
            for each, before in zip((visit.weights, *visit.model.buffers()), kept, strict=True):
                each.copy_(before)
