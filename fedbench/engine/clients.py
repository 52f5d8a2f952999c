"""The clients of a run: their images, their weight in a mean, and what they keep."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from fedbench.data.dataset import Indices
from fedbench.data.partitions.partition import Partition
from fedbench.engine.messages import ClientState
from fedbench.engine.trainer import LocalTrainer
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.tensors import Tensors, copies


class ClientStates(Protocol):
    """Where clients keep their tensors between visits. It copies what it is given."""

    def __iter__(self) -> Iterator[int]: ...
    def get(self, client: int, /) -> Tensors | None: ...
    def __setitem__(self, client: int, state: Tensors, /) -> None: ...


class StatesInMemory(dict[int, Tensors]):
    """These are for a short run that has no checkpoint."""

    def __setitem__(self, client: int, state: Tensors) -> None:
        super().__setitem__(client, copies(state))


class Clients:
    def __init__(self, trainer: LocalTrainer, partition: Partition, states: ClientStates) -> None:
        self._states, self._device = states, trainer.model.device
        self.images = _arranged(trainer, partition, len(trainer.loader.train_labels))
        self.sizes = tuple(map(len, self.images))
        self.cohort_size = min(trainer.recipe.clients_per_round or len(self), len(self))
        self._weights = self.sizes if trainer.recipe.weighting == "examples" else [1] * len(self)
        self.total_weight = sum(self._weights)

    def __len__(self) -> int:
        return len(self.images)

    def weight_of(self, clients: Iterable[int]) -> int:
        return sum(self._weights[client] for client in clients)

    def with_state(self) -> list[int]:
        return sorted(self._states)

    def state_of(self, client: int) -> ClientState:
        stored = self._states.get(client) or {}
        return ClientState.unflatten({name: each.to(self._device) for name, each in stored.items()})

    def keep(self, client: int, state: ClientState) -> None:
        if tensors := state.flatten():
            self._states[client] = tensors


def _arranged(trainer: LocalTrainer, partition: Partition, images: int) -> list[Indices]:
    """The images that each client trains on, which an algorithm may make other than its own."""
    owned, rng = [examples.copy() for examples in partition], seeded_rng(trainer.seed, "arrange")
    arranged = trainer.algorithm.arrange(owned, rng)
    clients = [np.asarray(each) for each in (() if arranged is None else arranged)]
    if not clients or not all(each.ndim == 1 and len(each) for each in clients):
        raise ValueError("arrange must return at least one client, each with an image or more")
    for each in clients:
        if each.dtype.kind == "b" or (each % 1).any() or each.min() < 0 or each.max() >= images:
            raise ValueError(f"arrange must return indices from 0 to {images - 1}, not {each[:5]}")
    return [np.array(each, np.int64, order="C") for each in clients]
