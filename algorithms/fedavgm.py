from typing import Annotated, Any

from pydantic import Field

import fedbench


@fedbench.algorithm("fedavgm", version=1, citation="Hsu et al., 2019, arXiv:1909.06335")
class FedAvgM(fedbench.Algorithm):
    """The server applies the mean update with momentum.

    Buffers are only averaged.

    With the mean update d: v = beta v + d. The weights move by server_lr v, or with `nesterov` by
    server_lr (d + beta v).
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(0.03, 3, log=True)] = 1.0
    beta: Annotated[float, Field(ge=0, lt=1), fedbench.Range(0, 0.99)] = 0.9
    nesterov: bool = False

    def fedml_arguments(self) -> dict[str, Any]:
        return {
            "federated_optimizer": "FedOpt",
            "server_optimizer": "sgd",
            "server_lr": self.server_lr,
            "server_options": {"momentum": self.beta, "nesterov": self.nesterov and self.beta > 0},
        }

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"velocity": fedbench.Extra("server")}

    def update_server(self, server: fedbench.Server) -> None:
        velocity = server.extras["velocity"]
        velocity.mul_(self.beta).add_(server.update)
        step = velocity
        if self.nesterov:
            step = server.update + self.beta * velocity
        server.weights.add_(step, alpha=self.server_lr)
