from typing import Annotated

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional as F

import fedbench


def _size(model: nn.Module) -> int:
    """Each class has a row: its features, and then 1 if they are known."""
    head = fedbench.classifier(model)
    return head.out_features * (head.in_features + 1)


@fedbench.algorithm(
    "fedproto",
    version=2,
    shares=["class statistics"],
    citation="Tan et al., 2022, arXiv:2105.00243",
)
class FedProto(fedbench.Algorithm):
    """Clients send each class's mean features in place of weights.

    A penalty pulls features towards the global prototypes. Each is the plain mean over the clients
    that have the class. A client predicts the nearest prototype among its classes. Unlike in its
    paper, prototypes are computed after training, and rows of missing classes are sent too.

    In its authors' code (yuetan031/FedProto, lib/), `pull` is 1, and clients are not weighted.
    Their README uses 0.1 for CIFAR-10.
    """

    pull: Annotated[float, Field(ge=0), fedbench.Range(0.03, 10, log=True)] = 1.0

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()
        setting.require_trained("body", "classifier")
        if fedbench.classifier(setting.model).bias is None:
            raise fedbench.InputError("needs a classifier with a bias; choose another architecture")
        if setting.hooks & {"encode", "aggregate"}:
            raise fedbench.InputError("needs the exact mean of what clients send; keep one part")

    def local_tensors(self, model: nn.Module) -> list[nn.Module]:
        return [model]

    def extras(self) -> dict[str, fedbench.Extra]:
        return {
            "prototypes": fedbench.Extra("broadcast", size=_size),
            "sums": fedbench.Extra("upload", size=_size, replaces_update=True),
        }

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        loss, features = batch.loss_and_features()
        rows = visit.extras["prototypes"].view(visit.num_classes, -1)[batch.labels]
        prototypes = rows[:, :-1]
        is_known = rows[:, -1:]
        distance = ((features - prototypes) * is_known).pow(2).mean()
        batch.backward(loss + self.pull * distance)

    def finish_visit(self, visit: fedbench.Visit) -> None:
        features, _, labels = visit.outputs()
        members = F.one_hot(labels, visit.num_classes).T / visit.class_counts.clamp(1)[:, None]
        if visit.train["weighting"] == "examples":  # Every client's prototype counts the same.
            members /= visit.examples
        visit.extras["sums"] = (members @ F.pad(features, (0, 1), value=1)).flatten()

    def update_server(self, server: fedbench.Server) -> None:
        sums = server.extras["sums"].view(fedbench.classifier(server.model).out_features, -1)
        rows = server.extras["prototypes"].view_as(sums)
        rows.copy_(torch.where(sums[:, -1:] > 0, sums / sums[:, -1:], rows))

    def personalise(self, visit: fedbench.Visit) -> None:
        head = fedbench.classifier(visit.model)  # The nearest prototype is a linear rule.
        rows = visit.extras["prototypes"].view(visit.num_classes, -1)
        prototypes = rows[:, :-1]
        is_choice = (visit.class_counts > 0) & (rows[:, -1] > 0)
        head.weight.copy_(2 * prototypes * is_choice[:, None])
        head.bias.copy_(torch.where(is_choice, -prototypes.square().sum(1), -1e4))
