"""In-place clipping of a flat gradient."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedbench.engine.flat_model import FlatModel


def clip_norm(gradient: Tensor, limit: float) -> None:
    # `norm()` is not used: on a CPU it loses digits when the vector has millions of values.
    norm = gradient.square().sum().sqrt()
    gradient.mul_((limit / (norm + 1e-6)).clamp(max=1))


class AdaptiveClipping:
    """Adaptive gradient clipping (Brock et al., 2021), of each unit."""

    def __init__(self, model: FlatModel, ratio: float, spared: Iterable[str]) -> None:
        clipped = set(map(id, model.parameters_except(spared)))
        is_clipped = torch.tensor([id(each) in clipped for each in model.parameters])
        self._model, self._ratio, self._units = model, ratio, model.units
        self._is_clipped = self._units.of_parameters.spread(is_clipped.to(model.device))

    def __call__(self) -> None:
        limits = self._ratio * self._units.norms(self._model.weights).clamp(min=1e-3)
        norms = self._units.norms(self._model.gradient)
        is_over = self._is_clipped & (norms >= limits)
        scales = torch.where(is_over, limits / norms.clamp(min=1e-6), 1.0)
        self._model.gradient.mul_(self._units.values.spread(scales))
