from typing import Annotated

import torch
from pydantic import Field
from torch.nn import functional as F

import fedbench


@fedbench.algorithm("moon", version=1, citation="Li et al., 2021, arXiv:2103.16257")
class Moon(fedbench.Algorithm):
    """Clients keep their features near those of the global model.

    It adds no projection head, because that would change the architecture.

    A contrastive loss pulls the classifier's input towards the global model's, and away from that
    of the client's previous model. A client's first visit has no such loss. The two reference
    models run without dropout, and their BatchNorm uses batch statistics.
    """

    mu: Annotated[float, Field(ge=0), fedbench.Range(0.1, 10, log=True)] = 1.0
    temperature: Annotated[float, Field(gt=0)] = 0.5

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_features()
        setting.require_trained("body")

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"last": fedbench.Extra("client"), "has_last": fedbench.Extra("client", size=1)}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        has_last = visit.extras["has_last"][0]
        last = torch.where(has_last > 0, visit.extras["last"], visit.received)
        toward = batch.features(visit.received)
        away = batch.features(last)
        loss, features = batch.loss_and_features()
        margin = F.cosine_similarity(features, away) - F.cosine_similarity(features, toward)
        contrast = F.softplus(margin / self.temperature).mean()
        batch.backward(loss + self.mu * has_last * contrast)

    def finish_visit(self, visit: fedbench.Visit) -> None:
        visit.extras["last"] = visit.weights
        visit.extras["has_last"].fill_(1)
