"""What a partition returns, and how skewed it is."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedbench.data.dataset import Dataset, Indices
from fedbench.utils.errors import InputError
from fedbench.utils.hashing import arrays_digest

MAX_CLIENTS = 100_000
MAX_CLIENTS_COMPARED = 2000

ClientCount = Annotated[int, Field(ge=1, le=MAX_CLIENTS)]


class Partition(list[Indices]):
    """The training images of each client, and what else some partitions know of them."""

    names: list[str] | None = None
    test_owners: Indices | None = None  # of each test image, or -1
    # Under feature skew, each client's exponent, contrast and black level for three channels.
    styles: NDArray[np.float32] | None = None

    @classmethod
    def of(cls, owners: Indices) -> Self:
        """From the owner of each image."""
        return cls(np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1]))

    def owners(self, images: int) -> Indices:
        """The owner of each training image, or -1."""
        owners = np.full(images, -1)
        owners[np.concatenate(self)] = np.repeat(np.arange(len(self)), list(map(len, self)))
        return owners

    def all_names(self) -> list[str]:
        return self.names or list(map(str, range(len(self))))

    def digest(self) -> str:
        more = [each for each in (self.test_owners, self.styles) if each is not None]
        return arrays_digest([*self, *more])


def check_enough_images(data: Dataset, clients: int, each: int = 1) -> None:
    if clients * each > len(data.y_train):
        raise InputError(
            f"{len(data.y_train)} training images cannot give {clients} clients "
            f"{'one' if each == 1 else each} each; use fewer clients",
            "clients",
        )


def class_counts(labels: Indices, clients: Sequence[Indices], classes: int) -> Indices:
    return np.stack([np.bincount(labels[client], minlength=classes) for client in clients])


def mean_ks(labels: Indices, clients: Sequence[Indices]) -> float:
    """The largest gap between two clients' cumulative label distributions, over all pairs."""
    if len(clients) < 2:
        return 0.0
    if len(clients) > MAX_CLIENTS_COMPARED:  # the pairs grow as the square
        sample = np.random.default_rng(0).choice(len(clients), MAX_CLIENTS_COMPARED, replace=False)
        clients = [clients[index] for index in sample]
    counts = class_counts(labels, clients, labels.max() + 1)
    cumulative = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
    gaps = sum(
        np.abs(cumulative[index + 1 :] - row).max(axis=1).sum()
        for index, row in enumerate(cumulative[:-1])
    )
    return float(gaps / (len(clients) * (len(clients) - 1) / 2))
