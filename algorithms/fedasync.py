from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("fedasync", version=1, citation="Xie et al., 2019, arXiv:1903.03934")
class FedAsync(fedbench.Algorithm):
    """The server mixes in each client's weights as soon as they arrive.

    The client's share of the mix, buffers included, is alpha / (1 + staleness)^staleness_power.
    Clients add rho/2 times the squared distance from the weights that they received to the loss.

    We read its authors' code (xcgoner/async_fl), and could not get the paper's full text. Here
    staleness comes from the clock, where theirs is drawn up to a limit. Only their polynomial
    weight is here, and its power is our choice. `alpha` and `rho` are those of their README's
    example, but `alpha` is not halved in mid-run. The penalty passes through the optimiser, where
    theirs moves the weights directly.
    """

    alpha: Annotated[float, Field(gt=0, le=1), fedbench.Range(0.05, 1, log=True)] = 0.8
    staleness_power: Annotated[float, Field(ge=0), fedbench.Range(0, 1)] = 0.5
    rho: Annotated[float, Field(ge=0), fedbench.Range(1e-4, 1, log=True)] = 0.1

    def check_setting(self, setting: fedbench.Setting) -> None:
        if setting.hooks & {"update_server", "adjust_update"}:
            raise fedbench.InputError("mixes weights by a rule of its own; keep one part")

    def asynchrony(self, concurrency: int) -> fedbench.Asynchrony:
        return fedbench.Asynchrony(buffer=1)

    def adjust_gradient(self, visit: fedbench.Visit) -> None:
        visit.gradient.add_(visit.weights - visit.received, alpha=self.rho)

    def aggregate(
        self, server: fedbench.Server, replies: Iterator[fedbench.Reply]
    ) -> dict[str, Tensor]:
        (reply,) = replies
        mix = self.alpha / (1 + reply.staleness) ** self.staleness_power
        update = mix * (reply.received - server.weights + reply.update)
        buffers = server.buffers
        client_buffers = reply.message["buffers"]
        # A buffer that never changes may hold infinities, whose mix would be NaN.
        mixed = torch.where(buffers == client_buffers, buffers, buffers.lerp(client_buffers, mix))
        return {"update": update, "buffers": mixed}
