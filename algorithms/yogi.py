from typing import Annotated

from pydantic import Field

import fedbench


@fedbench.algorithm(
    "yogi", aliases=["fedyogi"], version=1, citation="Reddi et al., 2021, arXiv:2003.00295"
)
class Yogi(fedbench.Algorithm):
    """The server applies the mean update with the Yogi optimiser.

    Buffers are only averaged.

    With the mean update d: m = beta1 m + (1 - beta1) d, and v = v - (1 - beta2) d^2 sign(v - d^2).
    The weights move by server_lr m / (sqrt(v) + tau). m starts at 0, and v at tau^2.

    As printed in its paper, it has no bias correction. Its authors' code adds Adam's.
    """

    server_lr: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 0.01
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.9
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.99
    tau: Annotated[float, Field(gt=0), fedbench.Range(1e-5, 0.1, log=True)] = 4e-3
    zero_start: bool = False  # Flower starts v at 0.

    def extras(self) -> dict[str, fedbench.Extra]:
        start = 0 if self.zero_start else self.tau**2
        return {"m": fedbench.Extra("server"), "v": fedbench.Extra("server", start)}

    def update_server(self, server: fedbench.Server) -> None:
        m = server.extras["m"]
        v = server.extras["v"]
        squared = server.update.square()
        m.lerp_(server.update, 1 - self.beta1)
        v.sub_((1 - self.beta2) * squared * (v - squared).sign())
        server.weights.addcdiv_(m, v.sqrt() + self.tau, value=self.server_lr)
