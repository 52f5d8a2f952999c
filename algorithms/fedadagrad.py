from typing import Annotated, Any

from pydantic import Field

import fedbench


@fedbench.algorithm("fedadagrad", version=1, citation="Reddi et al., 2021, arXiv:2003.00295")
class FedAdagrad(fedbench.Algorithm):
    """The server applies the mean update with the Adagrad optimiser.

    Buffers are only averaged.

    It is `yogi` with v = v + d^2, where d is the mean update, as printed in its paper.
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 0.01
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.0
    tau: Annotated[float, Field(gt=0), fedbench.Range(1e-5, 0.1, log=True)] = 1e-3
    zero_start: bool = False  # Flower starts v at 0.

    def fedml_arguments(self) -> dict[str, Any]:
        if self.beta1:
            raise fedbench.InputError("FedML's Adagrad has no momentum; set it to 0", "beta1")
        start = 0 if self.zero_start else self.tau**2
        return {
            "federated_optimizer": "FedOpt",
            "server_optimizer": "adagrad",
            "server_lr": self.server_lr,
            "server_options": {"eps": self.tau, "initial_accumulator_value": start},
        }

    def extras(self) -> dict[str, fedbench.Extra]:
        start = 0 if self.zero_start else self.tau**2
        return {"m": fedbench.Extra("server"), "v": fedbench.Extra("server", start)}

    def update_server(self, server: fedbench.Server) -> None:
        m = server.extras["m"]
        v = server.extras["v"]
        m.lerp_(server.update, 1 - self.beta1)
        v.add_(server.update.square())
        server.weights.addcdiv_(m, v.sqrt() + self.tau, value=self.server_lr)
