from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field

import fedbench


@fedbench.algorithm("apfl", version=1, citation="Deng et al., 2020, arXiv:2003.13461")
class APFL(fedbench.Algorithm):
    """Each client learns its own mix of the global and a private model.

    A client predicts with alpha times its private weights, plus 1 - alpha times the shared ones.
    Unlike in its paper, the private weights and alpha take plain SGD steps at `private_lr`.
    """

    alpha: Annotated[float, Field(ge=0, le=1), fedbench.Range(0.1, 0.9, per_client=True)] = 0.5
    adaptive: bool = True
    private_lr: Annotated[
        float, Field(gt=0), fedbench.Range(3e-3, 1, log=True, per_client=True)
    ] = 0.1

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The private step is taken once for each pass, and cannot be skipped if it overflows.
        required: dict[str, Any] = {}
        if train["micro_batch_size"] and train["micro_batch_size"] < train["batch_size"]:
            required["micro_batch_size"] = None
        if train["precision"] == "fp16":
            required["precision"] = "bf16"
        return required

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"own": fedbench.Extra("model"), "alpha": fedbench.Extra("client", self.alpha, 1)}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        batch.backward(batch.loss())
        shared_gradient = visit.gradient.clone()
        shared = visit.weights.detach().clone()
        private = visit.extras["own"].clone()
        alpha = visit.extras["alpha"]

        visit.swap("own")  # The mix has BatchNorm statistics of its own.
        visit.weights = torch.lerp(shared, private, alpha)
        batch.backward(batch.loss())
        visit.weights = private - self.private_lr * alpha * visit.gradient
        if self.adaptive:
            alpha.sub_(self.private_lr * visit.gradient.dot(private - shared))
            alpha.clamp_(0, 1)
        visit.swap("own")
        visit.gradient = shared_gradient

    def personalise(self, visit: fedbench.Visit) -> None:
        visit.swap("own")
        visit.weights = torch.lerp(visit.received, visit.weights, visit.extras["alpha"])
