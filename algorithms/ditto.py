from typing import Annotated

from pydantic import Field
from torch import Tensor

import fedbench


@fedbench.algorithm("ditto", version=1, citation="Li et al., 2021, arXiv:2012.04221")
class Ditto(fedbench.Algorithm):
    """Each client also trains a private model, kept near the global one.

    The penalty is pull/2 times the squared distance. Unlike in its paper, the private model has the
    same epochs and learning rate as the shared one.
    """

    pull: Annotated[float, Field(ge=0), fedbench.Range(0.01, 2, log=True, per_client=True)] = 0.1

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"private": fedbench.Extra("model")}

    def train_client(self, visit: fedbench.Visit) -> None:
        def penalised(batch: fedbench.Batch) -> Tensor:
            loss: Tensor = batch.loss()
            return loss + self.pull / 2 * (visit.weights - visit.received).square().sum()

        visit.fit()
        visit.swap("private")
        visit.fit(loss=penalised)
        visit.swap("private")

    def personalise(self, visit: fedbench.Visit) -> None:
        visit.swap("private")
