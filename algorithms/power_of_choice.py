from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

import fedbench


def _loss(visit: fedbench.Visit) -> dict[str, Tensor]:
    _, logits, labels = visit.outputs()
    return {"loss": F.cross_entropy(logits, labels)}


@fedbench.algorithm(
    "power-of-choice", version=1, shares=["losses"], citation="Cho et al., 2022, arXiv:2010.01243"
)
class PowerOfChoice(fedbench.Algorithm):
    """The server asks clients for their loss, and trains the worst.

    It samples `factor` times the cohort size of clients, in proportion to their sizes. Those that
    train are weighted by `train.weighting`, where the paper takes their unweighted mean.
    """

    factor: Annotated[float, Field(ge=1), fedbench.Range(1, 10, log=True)] = 2.0

    def check_setting(self, setting: fedbench.Setting) -> None:
        setting.require_single_labels()
        if setting.cohort_size == setting.clients:
            raise fedbench.InputError("has no choice if all clients train; set clients_per_round")
        if "encode" in setting.hooks:
            raise fedbench.InputError("asks clients for more than they encode; keep one part")

    def select_clients(self, server: fedbench.Server, rng: np.random.Generator) -> list[int]:
        sizes = np.array(server.client_sizes)[server.present]
        asked = min(round(self.factor * server.cohort_size), len(server.present))
        candidates = rng.choice(server.present, asked, replace=False, p=sizes / sizes.sum())
        losses = np.array([float(answer["loss"]) for answer in server.ask(candidates, _loss)])
        highest_first = np.argsort(-losses, kind="stable")
        return list(candidates[highest_first[: server.cohort_size]])
