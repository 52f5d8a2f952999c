from collections.abc import Mapping
from statistics import fmean
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

import fedbench

LEAST_LOSS = 1e-10  # Below q = 1, the curvature divides by the loss.


@fedbench.algorithm(
    "qfedavg",
    aliases=["q-fedavg"],
    version=1,
    shares=["losses"],
    citation="Li et al., 2020, arXiv:1905.10497",
)
class QFedAvg(fedbench.Algorithm):
    """Clients with a higher loss count more, to even out their scores.

    The weights move by the mean of F^q update, over the mean of F^q + q F^(q - 1) |update|^2 / lr.
    F is a client's loss at the global weights, on all its examples. With q = 0 it is FedAvg.

    The rule is that of its authors' code (litian96/fair_flearn, qffedavg.py), which chooses q for
    each dataset. They sample clients by size. We sample uniformly, and weight by size. Under a
    schedule, lr is the visit's mean rate. The paper has no momentum; with it, lr is divided by 1 -
    momentum.
    """

    # A larger q takes far shorter steps, and so needs a tuned learning rate.
    q: Annotated[float, Field(ge=0, le=20), fedbench.Range(0.001, 5, log=True)] = 1.0

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The server's step takes an update for a gradient times the learning rate.
        return {"optimizer": "sgd"}

    def check_setting(self, setting: fedbench.Setting) -> None:
        if not any(tensor.requires_grad for tensor in setting.sent.values()):
            raise fedbench.InputError("has clients that send no weights; keep one part")
        if setting.hooks & {"aggregate", "asynchrony", "sub_model", "sent_values"}:
            raise fedbench.InputError("needs the exact mean of the weighted updates; keep one part")

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"curvature": fedbench.Extra("upload", size=1)}

    def train_client(self, visit: fedbench.Visit) -> None:
        visit._first_loss = visit.mean_loss().double() + LEAST_LOSS
        visit.fit()

    def adjust_update(self, visit: fedbench.Visit, update: Tensor) -> None:
        loss = visit._first_loss  # type: ignore[attr-defined]
        # The rate can be 0, since a warm-up starts there. The update is then 0 too.
        lr = fmean(visit.rates) or 1
        lr /= 1 - visit.train["momentum"]  # In the end, momentum moves this far for each gradient.
        # These are the paper's h and its negative delta, each times the learning rate.
        steepness = self.q * loss ** (self.q - 1) * update.square().sum() / lr
        visit.extras["curvature"] = loss**self.q + steepness
        update.mul_(loss**self.q)

    def update_server(self, server: fedbench.Server) -> None:
        # If every loss is almost 0, its power rounds to 0, and so do the updates.
        curvature = server.extras["curvature"].clamp(min=torch.finfo(torch.float32).tiny)
        server.weights.addcdiv_(server.update, curvature)
