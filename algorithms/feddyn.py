from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

import fedbench


@fedbench.algorithm("feddyn", version=1, citation="Acar et al., 2021, arXiv:2111.04263")
class FedDyn(fedbench.Algorithm):
    """Penalties move each client's optimum towards the global one.

    A client adds alpha (its weights - the global weights) - g_k to each gradient, where g_k is its
    state. Then g_k -= alpha update. The server takes the mean of the clients' weights, minus the
    mean of all clients' g_k over alpha. This correction does not shrink with the learning rate.

    Unlike its paper, it weights clients by their examples. It evaluates the corrected weights of
    the paper's algorithm, where its authors' code evaluates the plain mean.
    """

    alpha: Annotated[float, Field(gt=0), fedbench.Range(1e-3, 1, log=True)] = 0.01

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        # Momentum from earlier visits would count as this visit's drift, and grow each round.
        if train["optimizer"] != "sgd" or train["momentum"]:
            return {"optimizer_state": "reset"}
        return {}

    def check_setting(self, setting: fedbench.Setting) -> None:
        if "asynchrony" in setting.hooks:  # The server's slope would not be the clients' mean.
            raise fedbench.InputError("needs updates that are not stale or scaled; keep one part")

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"slope": fedbench.Extra("client"), "mean_slope": fedbench.Extra("server")}

    def adjust_gradient(self, visit: fedbench.Visit) -> None:
        drift = visit.weights - visit.received
        visit.gradient.sub_(visit.extras["slope"]).add_(drift, alpha=self.alpha)

    def finish_visit(self, visit: fedbench.Visit) -> None:
        visit.extras["slope"].sub_(visit.weights - visit.received, alpha=self.alpha)

    def update_server(self, server: fedbench.Server) -> None:
        mean_slope = server.extras["mean_slope"]
        mean_slope.sub_(server.update, alpha=self.alpha * server.cohort_share)
        server.weights.add_(server.update).sub_(mean_slope, alpha=1 / self.alpha)
