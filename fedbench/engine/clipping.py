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
    """Adaptive gradient clipping (Brock et al., 2021). A unit is a weight's row or a vector."""

    def __init__(self, model: FlatModel, ratio: float, spared: Iterable[str]) -> None:
        clipped = set(map(id, model.parameters_except(spared)))
        lengths, is_clipped = [], []
        for parameter in model.parameters:
            units = len(parameter) if parameter.ndim > 1 else 1
            lengths += [parameter.numel() // max(units, 1)] * units
            is_clipped += [id(parameter) in clipped] * units
        self._model, self._ratio = model, ratio
        self._is_clipped = torch.tensor(is_clipped, device=model.device)
        self._offsets = torch.tensor([0, *lengths]).cumsum(0).to(model.device)
        self._unit_of_value = torch.repeat_interleave(torch.tensor(lengths).int()).to(model.device)

    def __call__(self) -> None:
        limits = self._ratio * self._norms(self._model.weights).clamp(min=1e-3)
        norms = self._norms(self._model.gradient)
        is_over = self._is_clipped & (norms >= limits)
        scales = torch.where(is_over, limits / norms.clamp(min=1e-6), 1.0)
        self._model.gradient.mul_(scales.index_select(0, self._unit_of_value))

    def _norms(self, vector: Tensor) -> Tensor:
        squares = vector.square()
        return torch.segment_reduce(squares, "sum", offsets=self._offsets, unsafe=True).sqrt()
