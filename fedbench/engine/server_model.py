"""The server's own copy of the model, for algorithms that run or train it there."""

from collections.abc import Callable

import torch
from torch import nn

from fedbench.engine.flat_model import FlatModel, Weights
from fedbench.utils.randomness import restoring_generators


class ServerModel:
    """It is built when a hook first asks for it, since most never do."""

    def __init__(self, build: Callable[[], FlatModel], device: torch.device) -> None:
        self._build, self._device = build, device
        self._model: FlatModel | None = None
        self._is_in_use = False

    def over(self, weights: Weights) -> nn.Module:
        """Return the model, with parameters that are views of `weights`."""
        if self._model is None:
            with restoring_generators(self._device):
                self._model = self._build()
        self._model.load(weights)
        views = self._model.split(weights["parameters"])
        for parameter, view in zip(self._model.parameters, views, strict=True):
            parameter.data, parameter.grad = view, None
        self._is_in_use = True
        return self._model.module.eval()

    def current(self, weights: Weights) -> Weights:
        """Return `weights`, with all that a hook has changed through the model."""
        if not (self._is_in_use and self._model):
            return weights
        views = self._model.split(weights["parameters"])
        for parameter, view in zip(self._model.parameters, views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.data)
        return self._model.read() | {"parameters": weights["parameters"]}

    def release(self) -> None:
        if self._is_in_use and self._model:
            self._model.check_frozen()
        self._is_in_use = False
