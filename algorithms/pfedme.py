from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field

import fedbench


@fedbench.algorithm("pfedme", version=1, citation="Dinh et al., 2020, arXiv:2006.08848")
class PFedMe(fedbench.Algorithm):
    """Each step fits a personal model, and moves the weights towards it.

    On each batch, the personal model takes `inner_steps` steps down the loss plus pull/2 times its
    squared distance from the client's weights. The recipe's optimiser then moves those weights. The
    paper's step is plain SGD, which is `momentum: 0`. A client is scored by its latest personal
    model, with the global buffers.

    The defaults are those of its authors' code (CharlieDinh/pFedMe, main.py and README), and
    `private_lr` is theirs for CIFAR-10. They train every client in each round, where here only the
    cohort trains. Their personal model has a weight decay of 0.001, and ours has none.
    """

    pull: Annotated[float, Field(gt=0), fedbench.Range(1, 30, log=True)] = 15.0
    inner_steps: Annotated[int, Field(ge=1)] = 5
    private_lr: Annotated[float, Field(gt=0), fedbench.Range(0.003, 0.06, log=True)] = 0.01
    server_lr: Annotated[float, Field(gt=0), fedbench.Range(0.5, 2, log=True)] = 1.0

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        required: dict[str, Any] = {}
        # The personal model takes steps at each pass, which cannot be skipped on overflow.
        if train["micro_batch_size"] and train["micro_batch_size"] < train["batch_size"]:
            required["micro_batch_size"] = None
        if train["precision"] == "fp16":
            required["precision"] = "bf16"
        return required

    def extras(self) -> dict[str, fedbench.Extra]:
        return {
            "personal": fedbench.Extra("client"),
            "has_personal": fedbench.Extra("client", size=1),
        }

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        personal = visit.extras["personal"]
        with torch.no_grad():
            local = visit.weights.clone()
            if visit.steps:  # The first step of a visit starts from the global weights.
                visit.weights.copy_(personal)
        for _ in range(self.inner_steps):
            batch.backward(batch.loss())
            with torch.no_grad():
                visit.gradient.add_(visit.weights - local, alpha=self.pull)
                visit.weights.sub_(visit.gradient, alpha=self.private_lr)
        with torch.no_grad():
            personal.copy_(visit.weights)
            visit.extras["has_personal"].fill_(1)
            visit.weights.copy_(local)
            # This is the gradient of the paper's objective. Plain SGD on it is the paper's step.
            visit.gradient.copy_(self.pull * (local - personal))

    def update_server(self, server: fedbench.Server) -> None:
        server.weights.add_(server.update, alpha=self.server_lr)

    def personalise(self, visit: fedbench.Visit) -> None:
        has_trained = visit.extras["has_personal"].bool()
        visit.weights = torch.where(has_trained, visit.extras["personal"], visit.weights)
