from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field

import fedbench


@fedbench.algorithm("apfl", version=1, citation="Deng et al., 2020, arXiv:2003.13461")
class APFL(fedbench.Algorithm):
    """Each client uses a mix of the global weights and private ones, and learns how to mix."""

    alpha: Annotated[float, Field(ge=0, le=1), fedbench.Range(0.1, 0.9)] = 0.5
    adaptive: bool = True
    private_lr: Annotated[float, Field(gt=0), fedbench.Range(3e-3, 1, log=True)] = 0.1

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The private step is taken once for each pass, and cannot be skipped if it overflows.
        is_split = (train["micro_batch_size"] or train["batch_size"]) < train["batch_size"]
        required: dict[str, Any] = {"micro_batch_size": None} if is_split else {}
        return required | ({"precision": "bf16"} if train["precision"] == "fp16" else {})

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"own": fedbench.Extra("model"), "alpha": fedbench.Extra("client", self.alpha, 1)}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        batch.backward(batch.loss())
        gradient, alpha = visit.gradient.clone(), visit.extras["alpha"]
        shared, own = visit.weights.detach().clone(), visit.extras["own"].clone()
        visit.swap("own")  # The mix has BatchNorm statistics of its own.
        visit.weights = torch.lerp(shared, own, alpha)
        batch.backward(batch.loss())
        visit.weights = own - self.private_lr * alpha * visit.gradient
        if self.adaptive:
            alpha.sub_(self.private_lr * visit.gradient.dot(own - shared)).clamp_(0, 1)
        visit.swap("own")
        visit.gradient = gradient

    @fedbench.hook
    def personalise(self, visit: fedbench.Visit) -> None:
        visit.swap("own")
        visit.weights = torch.lerp(visit.received, visit.weights, visit.extras["alpha"])
