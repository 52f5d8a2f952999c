"""A user's plug-in that has every hook. Its bytes are part of the stored run ids: never edit it."""

import os
from typing import Annotated

import numpy as np
import torch
from torch import nn

import fedbench


@fedbench.dataset("stripes")
def stripes(images: int = 90) -> fedbench.Dataset:
    labels = np.arange(images) % 3
    pixels = (np.arange(images * 108).reshape(images, 6, 6, 3) * 7919 % 151).astype(np.uint8)
    pixels[np.arange(images), :, :, labels] += 20
    sites = np.array(["north", "south", "east"])[np.arange(images) % 7 % 3]
    return fedbench.Dataset(pixels[30:], labels[30:], pixels[:30], labels[:30], sites[30:])


@fedbench.architecture("lenet")
def lenet(num_classes: int, trainable: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False).requires_grad_(trainable),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, num_classes),
    )


@fedbench.algorithm("median", aliases=["local"], citation="Nobody")
class EveryHook(fedbench.Algorithm):
    gain: Annotated[float, fedbench.Range(0.5, 1.5)] = 1.0

    def required_recipe(self, train):
        return {"optimizer": "sgd"}

    def fedml_arguments(self):
        return None

    def arrange(self, clients, rng):
        return [rng.permutation(own)[1:] for own in clients]

    def local_tensors(self, model):
        return ["1.weight", "1.running_mean"]

    def extras(self):
        return {
            "velocity": fedbench.Extra("server"),
            "anchor": fedbench.Extra("broadcast", 0.5),
            "last": fedbench.Extra("client"),
            "work": fedbench.Extra("upload", size=2),
        }

    def compute_gradient(self, visit, batch):
        reference = batch.features(visit.received)
        loss, features = batch.loss_and_features()
        batch.backward(loss + batch.loss() + 0.1 * (features - reference).square().mean())

    def adjust_gradient(self, visit):
        visit.gradient = visit.gradient + 0.01 * (visit.extras["anchor"] - visit.extras["last"])
        visit.split(visit.gradient)[-1].mul_(0.5)

    def finish_visit(self, visit):
        visit.extras["last"] = visit.weights
        visit.extras["work"].copy_(torch.tensor([visit.steps / visit.examples, sum(visit.rates)]))

    def adjust_update(self, visit, update):
        update.mul_(self.aggregate(visit.lr / visit.train["lr"], 1 / visit.round))

    def update_server(self, server):
        if os.environ.get("STOP_IN_ROUND") == str(server.round):
            raise KeyboardInterrupt
        velocity = server.extras["velocity"].mul_(0.5).add_(server.update)
        share = self.aggregate(server.cohort_share, server.cohort_size / server.clients)
        server.weights.add_(velocity, alpha=self.gain * share)
        server.extras["anchor"].lerp_(server.weights, server.extras["work"].mean())

    def aggregate(self, first, second):
        return (first + second) / 2
