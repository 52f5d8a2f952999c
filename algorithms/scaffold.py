from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

import fedbench


@fedbench.algorithm("scaffold", version=1, citation="Karimireddy et al., 2020, arXiv:1910.06378")
class Scaffold(fedbench.Algorithm):
    """Control variates correct each client's drift from the others.

    They are updated by the paper's option II.

    A client adds c - c_k to each gradient, where c_k is its control variate and c is the mean over
    all clients. Then c_k -= update / (the sum of the visit's learning rates) + c.

    Unlike its paper, it allows for a changing learning rate, and weights clients by their examples.
    For clients of equal size, that is the paper's rule.
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(0.3, 3, log=True)] = 1.0
    allow_momentum: bool = False

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # The update gives the mean gradient only under plain SGD that skips no step.
        required: dict[str, Any] = {"optimizer": "sgd", "clip_norm": None, "agc": None}
        if self.allow_momentum:
            required["optimizer_state"] = "reset"
        else:
            required["momentum"] = 0
        if train["precision"] == "fp16":
            required["precision"] = "bf16"
        return required

    def check_setting(self, setting: fedbench.Setting) -> str | None:
        if self.allow_momentum:
            return "SCAFFOLD allows momentum, as NIID-Bench's does, which its paper does not cover."
        return None

    def extras(self) -> dict[str, fedbench.Extra]:
        return {
            "control": fedbench.Extra("broadcast"),
            "own_control": fedbench.Extra("client"),
            "control_change": fedbench.Extra("upload"),
        }

    def adjust_gradient(self, visit: fedbench.Visit) -> None:
        server_control = visit.extras["control"]
        client_control = visit.extras["own_control"]
        if self.allow_momentum:  # The correction stays out of the momentum.
            visit.weights.sub_(server_control - client_control, alpha=visit.lr)
        else:
            visit.gradient.add_(server_control).sub_(client_control)

    def finish_visit(self, visit: fedbench.Visit) -> None:
        travelled = sum(visit.rates)
        # The sum can be 0, since a warm-up starts from a learning rate of 0.
        if travelled:
            change = (visit.received - visit.weights) / travelled - visit.extras["control"]
            visit.extras["control_change"] = change
            visit.extras["own_control"].add_(change)

    def update_server(self, server: fedbench.Server) -> None:
        server.weights.add_(server.update, alpha=self.server_lr)
        server.extras["control"].add_(server.extras["control_change"], alpha=server.cohort_share)
