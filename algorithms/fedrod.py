from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

import fedbench


def _head_size(model: nn.Module) -> int:
    return fedbench.classifier(model).weight.numel()


@fedbench.algorithm("fedrod", version=1, citation="Chen and Chao, 2022, arXiv:2107.00778")
class FedRoD(fedbench.Algorithm):
    """The global model learns by a balanced loss. Each client adds a classifier of its own."""

    gamma: Annotated[float, Field(ge=0), fedbench.Range(0.25, 1)] = 1.0
    private_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 0.05

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The private step is taken once for each pass, and cannot be skipped if it overflows.
        is_split = (train["micro_batch_size"] or train["batch_size"]) < train["batch_size"]
        required: dict[str, Any] = {"micro_batch_size": None} if is_split else {}
        required["label_smoothing"] = 0  # Or the loss would pull up the logits of missing classes.
        return required | ({"precision": "bf16"} if train["precision"] == "fp16" else {})

    @fedbench.hook
    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()
        setting.require_trained("classifier")

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"own_head": fedbench.Extra("client", size=_head_size)}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        logits, features = batch.logits_and_features()
        batch.backward(batch.loss(logits + self.gamma * visit.class_counts.clamp(1e-30).log()))
        own = visit.extras["own_head"].view(len(logits.T), -1).clone().requires_grad_()
        personal = batch.loss(logits.detach() + features.detach() @ own.T)
        (gradient,) = torch.autograd.grad(personal, own)
        visit.extras["own_head"].sub_(gradient.flatten(), alpha=self.private_lr)

    @fedbench.hook
    def personalise(self, visit: fedbench.Visit) -> None:
        weight = fedbench.classifier(visit.model).weight
        weight.add_(visit.extras["own_head"].view_as(weight))
