"""The numbers that an algorithm logs, and what each client last reported."""

import torch
from torch import Tensor

from fedbench.utils.tensors import Tensors

MAX_NAMES = 100


class Log:
    """Weighted means by name. They stay on the device, so logging never makes the host wait."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sums: Tensors = {}
        self._weights: dict[str, float] = {}

    def add(self, name: str, value: float | Tensor, weight: float = 1.0) -> None:
        number = torch.as_tensor(value, dtype=torch.float64, device=self._device).detach()
        if not isinstance(name, str) or number.numel() != 1:
            raise TypeError("log takes a name and one number, as in log('gap', gap.mean())")
        self._sums[name] = self._sums.get(name, 0) + weight * number.reshape(())
        self._weights[name] = self._weights.get(name, 0) + weight
        if len(self._sums) > MAX_NAMES:
            raise ValueError(f"over {MAX_NAMES} names are logged; use fewer")

    def means(self) -> Tensors:
        return {name: total / self._weights[name] for name, total in self._sums.items()}


class Reports(dict[str, Tensor]):
    """For each name, a value for every client from its latest visit, or NaN."""

    def __init__(self, clients: int, device: torch.device) -> None:
        self._unknown = torch.full((clients,), torch.nan, device=device)
        super().__init__(round=self._unknown.clone(), loss=self._unknown.clone())

    def __missing__(self, name: str) -> Tensor:
        return self._unknown.clone()

    def record(self, client: int, values: dict[str, float | Tensor]) -> None:
        for name, value in values.items():
            self.setdefault(name, self[name])[client] = value
