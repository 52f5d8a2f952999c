from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("fednova", version=1, citation="Wang et al., 2020, arXiv:2007.07481")
class FedNova(fedbench.Algorithm):
    """Each update is scaled by how many steps its client took.

    The weights move by server_lr times the mean of a, times the mean of update / a. Here a is the
    sum of the coefficients that a visit's gradients have in its update.

    Unlike its paper, it allows for a changing learning rate. `fednova+fedprox` does not use the
    paper's normaliser for proximal steps.
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(0.3, 3, log=True)] = 1.0

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # An update must be a known weighted sum of this visit's gradients, and of no others.
        required = {"optimizer": "sgd", "clip_norm": None, "agc": None}
        if train["momentum"]:
            required["optimizer_state"] = "reset"
        if train["precision"] == "fp16":
            required["precision"] = "bf16"
        return required

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"work": fedbench.Extra("upload", size=1)}

    def adjust_update(self, visit: fedbench.Visit, update: Tensor) -> None:
        momentum = visit.train["momentum"]
        # The work is the sum of the coefficients that the gradients have in the update.
        work = sum(
            lr * (1 - momentum**step) / (1 - momentum) for step, lr in enumerate(visit.rates, 1)
        )
        visit.extras["work"].fill_(work)
        # The work can be 0, since a warm-up starts from a learning rate of 0.
        update.div_(work or 1)

    def update_server(self, server: fedbench.Server) -> None:
        server.weights.addcmul_(server.update, server.extras["work"], value=self.server_lr)
