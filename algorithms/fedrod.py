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
    """Clients train with a balanced loss, and add their own classifier.

    The global model is trained with gamma log n added to its logits, where n is the client's count
    of each class. The client's classifier is the paper's linear variant, with no bias, and is
    trained by plain SGD.
    """

    gamma: Annotated[float, Field(ge=0), fedbench.Range(0.25, 1)] = 1.0
    private_lr: Annotated[
        float, Field(gt=0), fedbench.Range(1e-3, 1, log=True, per_client=True)
    ] = 0.05

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The private step is taken once for each pass, and cannot be skipped if it overflows.
        required: dict[str, Any] = {}
        if train["micro_batch_size"] and train["micro_batch_size"] < train["batch_size"]:
            required["micro_batch_size"] = None
        required["label_smoothing"] = 0  # Or the loss would pull up the logits of missing classes.
        if train["precision"] == "fp16":
            required["precision"] = "bf16"
        return required

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()
        setting.require_trained("classifier")

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"own_head": fedbench.Extra("client", size=_head_size)}

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        logits, features = batch.logits_and_features()
        log_counts = visit.class_counts.clamp(1e-30).log()
        batch.backward(batch.loss(logits + self.gamma * log_counts))

        private_head = visit.extras["own_head"].view(logits.shape[1], -1).clone().requires_grad_()
        private_loss = batch.loss(logits.detach() + features.detach() @ private_head.T)
        (gradient,) = torch.autograd.grad(private_loss, private_head)
        visit.extras["own_head"].sub_(gradient.flatten(), alpha=self.private_lr)

    def personalise(self, visit: fedbench.Visit) -> None:
        weight = fedbench.classifier(visit.model).weight
        weight.add_(visit.extras["own_head"].view_as(weight))
