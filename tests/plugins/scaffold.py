"""Algorithms that between them use every hook and every scope of extra tensor."""

import torch

import fedbench


@fedbench.algorithm("control-variates")
class ControlVariates(fedbench.Algorithm):
    def extras(self):
        return {
            "global": fedbench.Extra("broadcast"),
            "own": fedbench.Extra("client"),
            "change": fedbench.Extra("upload"),
        }

    def adjust_gradient(self, visit):
        visit.gradient.add_(visit.extras["global"] - visit.extras["own"])

    def finish_visit(self, visit):
        mean_gradient = (visit.received - visit.weights) / (visit.steps * visit.lr)
        visit.extras["change"].copy_(mean_gradient - visit.extras["global"])
        visit.extras["own"] = visit.extras["own"] + visit.extras["change"]

    def update_server(self, server):
        super().update_server(server)
        server.extras["global"].add_(
            server.extras["change"], alpha=server.cohort_size / server.clients
        )


@fedbench.algorithm("sharpness")
class Sharpness(fedbench.Algorithm):
    rho: float = 0.05

    def compute_gradient(self, visit, batch):
        batch.backward(batch.loss())
        nudge = self.rho * visit.gradient / visit.gradient.norm()
        visit.weights = visit.weights + nudge
        batch.backward(batch.loss())
        with torch.no_grad():
            visit.weights -= nudge
