from typing import Annotated

from pydantic import Field

import fedbench


@fedbench.algorithm("fedadam", version=1, citation="Reddi et al., 2021, arXiv:2003.00295")
class FedAdam(fedbench.Algorithm):
    """The server applies the mean update with the Adam optimiser.

    Buffers are only averaged.

    It is `yogi` with v = beta2 v + (1 - beta2) d^2, where d is the mean update. It follows the
    algorithm printed in its paper. Its authors' code adds Adam's bias correction.
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 0.01
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.9
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.99
    tau: Annotated[float, Field(gt=0), fedbench.Range(1e-5, 0.1, log=True)] = 1e-3
    zero_start: bool = False  # Flower starts v at 0.
    bias_correction: bool = False

    def extras(self) -> dict[str, fedbench.Extra]:
        start = 0 if self.zero_start else self.tau**2
        return {"m": fedbench.Extra("server"), "v": fedbench.Extra("server", start)}

    def update_server(self, server: fedbench.Server) -> None:
        m = server.extras["m"]
        v = server.extras["v"]
        m.lerp_(server.update, 1 - self.beta1)
        v.lerp_(server.update.square(), 1 - self.beta2)
        lr = self.server_lr
        if self.bias_correction:
            step = server.round + 1  # Flower counts its first step as the second.
            lr *= (1 - self.beta2**step) ** 0.5 / (1 - self.beta1**step)
        server.weights.addcdiv_(m, v.sqrt() + self.tau, value=lr)
