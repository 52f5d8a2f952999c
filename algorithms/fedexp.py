from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("fedexp", version=2, citation="Jhunjhunwala et al., 2023, arXiv:2301.09604")
class FedExP(fedbench.Algorithm):
    """The server takes a longer step when the clients' updates disagree.

    The mean update d is multiplied by max(1, the mean of |update|^2 / (2 (|d|^2 + cohort size *
    eps))). The mean of the last two global models is evaluated and saved.

    This follows its authors' code (Divyansh03/FedExP, main.py), where eps is 0.001, and 0.1 for
    EMNIST. There eps also shrinks by 0.4% a round, and here it is constant.
    """

    eps: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 1e-3

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"previous_weights": fedbench.Extra("server")}

    def server_memory(self, setting: fedbench.Setting) -> int:
        return 2 * setting.sent_bytes  # It adds up the updates as they arrive.

    def aggregate(self, server: fedbench.Server, replies: Iterator[fedbench.Reply]) -> Tensor:
        mean = torch.zeros_like(server.weights)
        mean_squared_norm = server.weights.new_zeros(())
        for reply in replies:
            mean.add_(reply.update, alpha=reply.share)
            mean_squared_norm += reply.share * reply.update.square().sum()
        squared_norm_of_mean = mean.square().sum() + server.cohort_size * self.eps
        step = (mean_squared_norm / (2 * squared_norm_of_mean)).clamp(min=1)
        server.log("server_step", step)
        server.extras["previous_weights"] = server.weights
        return step * mean

    def evaluated_weights(self, server: fedbench.Server) -> Tensor:
        if server.round == 1:
            return server.weights
        # Long steps make the weights oscillate, and the mean of the last two does not.
        return (server.weights + server.extras["previous_weights"]) / 2
