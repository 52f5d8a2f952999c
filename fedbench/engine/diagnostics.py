"""How far the clients drift apart, by layer, from sums that need no client to be kept.

docs/results.md defines each measure.
"""

import torch
from torch import Tensor

from fedbench.engine.aggregation import Aggregate
from fedbench.engine.flat_model import FlatModel
from fedbench.engine.messages import ClientResult
from fedbench.utils.tensors import Tensors


class Layers:
    """Where each layer's parameters, and each BatchNorm's statistics, lie in the flat vectors."""

    def __init__(self, model: FlatModel) -> None:
        self.names: list[str] = []
        self._sizes: list[int] = []
        for name, span in model.spans("parameters").items():
            if self.names[-1:] != [layer := name.rpartition(".")[0] or name]:
                self.names.append(layer)
                self._sizes.append(0)
            self._sizes[-1] += span.stop - span.start
        buffers = model.spans("buffers")
        self.statistics = {
            row: (buffers[f"{name}.running_mean"], buffers[f"{name}.running_var"])
            for row, name in enumerate(self.names)
            if {f"{name}.running_mean", f"{name}.running_var"} <= buffers.keys()
        }

    def squared_norms(self, vector: Tensor) -> Tensor:
        """Return one for each layer, and last that of the whole vector."""
        by_layer = torch.stack([part.dot(part) for part in vector.split(self._sizes)]).double()
        return torch.cat([by_layer, by_layer.sum(0, keepdim=True)])


class Drift:
    """The sums of one round."""

    def __init__(self, layers: Layers) -> None:
        self._layers, self._clients = layers, 0
        self._sums: Tensors = {}

    def accumulate(self, result: ClientResult, share: float) -> None:
        squares, self._clients = self._layers.squared_norms(result.update), self._clients + 1
        terms = {"norms": squares.sqrt(), "squares": squares, "own_pairs": share * squares}
        if self._layers.statistics:
            terms |= {"buffers": (buffers := result.buffers.double()), "buffers2": buffers.square()}
        for name, term in terms.items():
            self._sums[name] = self._sums.get(name, 0) + share * term

    def finish(self, mean: Aggregate) -> Tensor:
        """Return a row for each of the store's `MEASURES`, with the columns of `squared_norms`."""
        sums, of_mean = self._sums, self._layers.squared_norms(mean.update)
        agreement = (of_mean - sums["own_pairs"]) / (sums["norms"].square() - sums["own_pairs"])
        spread = torch.full_like(of_mean, torch.nan)
        for row, (means, variances) in self._layers.statistics.items():
            between = (sums["buffers2"][means] - sums["buffers"][means].square()).clamp(0)
            spread[row] = (between.sum() / sums["buffers"][variances].sum()).sqrt()
        spread[-1] = spread[:-1].nanmean()
        return torch.stack(
            [
                sums["squares"].sqrt(),
                (sums["squares"] - of_mean).clamp(0).sqrt(),
                torch.where(agreement.isfinite() & (self._clients > 1), agreement, torch.nan),
                spread,
            ]
        ).float()
