"""The norms of a flat vector's parts, in a few operations however many parameters there are."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Segments:
    """Consecutive parts of a vector."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        counts = torch.tensor([0, *lengths])
        self._offsets = counts.cumsum(0).to(device)
        self._part_of_value = torch.repeat_interleave(counts[1:].int()).to(device)

    def sums(self, vector: Tensor) -> Tensor:
        return torch.segment_reduce(vector, "sum", offsets=self._offsets, unsafe=True)

    def spread(self, values: Tensor) -> Tensor:
        """Repeat each part's value over that part."""
        return values.index_select(0, self._part_of_value)


class Units:
    """A unit is a row of a weight, or a whole vector such as a bias."""

    def __init__(self, parameters: Sequence[Tensor], device: torch.device) -> None:
        counts = [len(each) if each.ndim > 1 else 1 for each in parameters]
        self._sizes = [each.numel() for each in parameters]
        pairs = zip(parameters, counts, strict=True)
        lengths = [each.numel() // count for each, count in pairs for _ in range(count)]
        self.values, self.of_parameters = Segments(lengths, device), Segments(counts, device)

    def norms(self, vector: Tensor) -> Tensor:
        return self.values.sums(vector.square()).sqrt()

    def parameter_norms(self, vector: Tensor) -> Tensor:
        """Return each value's parameter's norm."""
        if not vector.is_cpu:
            return self.parameter_norms_at_once(vector)
        # Operations are cheap on a CPU, and released results have these bits.
        parts = vector.split(self._sizes)
        return torch.cat([part.square().sum().sqrt().expand(len(part)) for part in parts])

    def parameter_norms_at_once(self, vector: Tensor) -> Tensor:
        """Summing units first keeps more digits."""
        norms = self.of_parameters.sums(self.values.sums(vector.square())).sqrt()
        return self.values.spread(self.of_parameters.spread(norms))
