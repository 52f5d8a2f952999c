from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("fedexp", version=1, citation="Jhunjhunwala et al., 2023, arXiv:2301.09604")
class FedExP(fedbench.Algorithm):
    """The server's step is the longer, the more the clients' updates cancel."""

    eps: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 1e-3

    @fedbench.hook
    def aggregate(self, server: fedbench.Server, replies: Iterator[fedbench.Reply]) -> Tensor:
        mean, squares = torch.zeros_like(server.weights), server.weights.new_zeros(())
        for reply in replies:
            mean.add_(reply.update, alpha=reply.share)
            squares += reply.share * reply.update.square().sum()
        step = (squares / (2 * (mean.square().sum() + self.eps))).clamp(1)
        server.log("server_step", step)
        return step * mean
