from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

import fedbench


@cache
def _one_round(clients: int, cohort_size: int, noise_multiplier: float) -> tuple[Any, Any]:
    import dp_accounting as dp

    accountant = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE)
    noise = dp.GaussianDpEvent(noise_multiplier / 2)  # Another client can move the sum by 2 clips.
    accountant.compose(dp.SampledWithoutReplacementDpEvent(clients, cohort_size, noise))
    return accountant.orders, accountant.rdp


@fedbench.algorithm("dp-fedavg", version=1, citation="McMahan et al., 2018, arXiv:1710.06963")
class PrivateFedAvg(fedbench.Algorithm):
    """Clients clip what they send, and the server adds noise to their plain mean."""

    clip: Annotated[float, Field(gt=0), fedbench.Range(0.01, 10, log=True)] = 1.0
    noise_multiplier: Annotated[float, Field(ge=0)] = 1.0
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5

    @fedbench.hook
    def check_setting(self, setting: fedbench.Setting) -> str:
        for name in (name for name, each in setting.sent.items() if not each.requires_grad):
            raise fedbench.InputError(f"would leak the buffer {name}; set norm: gn, or add +fedbn")
        if setting.hooks & {"arrange", "select_clients"}:
            raise fedbench.InputError("has no guarantee if images move or clients are picked")
        if "finish_visit" in setting.hooks and setting.train["weighting"] != "uniform":
            raise fedbench.InputError("would leak clients' sizes; set train.weighting to uniform")
        return f"Epsilon is for replacing one client's whole data, at delta {self.delta:g}."

    @fedbench.hook
    def encode(self, visit: fedbench.Visit, message: dict[str, Tensor]) -> dict[str, Tensor]:
        del message["buffers"], message["counters"]
        scale = (self.clip / torch.cat(list(message.values())).double().norm()).clamp(max=1)
        return {name: each * scale for name, each in message.items()}

    @fedbench.hook
    def aggregate(self, server: fedbench.Server, replies: Iterator[fedbench.Reply]) -> Any:
        from dp_accounting.rdp import compute_epsilon

        sums: dict[str, Tensor] = {}
        for reply in replies:
            sums = {n: sums.get(n, 0) + each for n, each in reply.message.items() if n != "buffers"}
        orders, spent = _one_round(server.clients, server.cohort_size, self.noise_multiplier)
        server.log("epsilon", compute_epsilon(orders, server.round * spent, self.delta)[0])
        noise = self.noise_multiplier * self.clip
        return {n: (s + noise * torch.randn_like(s)) / server.cohort_size for n, s in sums.items()}
