"""Ways to divide the training images among clients: disjoint, complete, and none left empty."""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import Field

from fedbench.data.arrays import Dataset, Indices
from fedbench.errors import InputError

ClientCount = Annotated[int, Field(ge=1)]


def natural(data: Dataset) -> list[Indices]:
    """The dataset's own clients."""
    if data.client_train is None:
        raise InputError(
            "this dataset does not say which client holds each image (client_train), "
            "so it has no natural partition; choose another, such as iid or dirichlet"
        )
    return _group(np.unique(data.client_train, return_inverse=True)[1])


def iid(data: Dataset, rng: Generator, clients: ClientCount = 5) -> list[Indices]:
    """Equal shares, at random."""
    _check_enough_images(data, clients)
    return _group(rng.permutation(len(data.y_train)) % clients)


def split_1(data: Dataset, rng: Generator) -> list[Indices]:
    """Ten classes on five clients, IID."""
    _check_ten_classes(data)
    return iid(data, rng, clients=5)


def split_2(data: Dataset, rng: Generator) -> list[Indices]:
    """Ten classes on five clients: one holds two classes, the others four halves."""
    return _by_class(data, rng, [{4, 5}, {0, 1, 2, 3}, {2, 3, 6, 7}, {6, 7, 8, 9}, {8, 9, 0, 1}])


def split_3(data: Dataset, rng: Generator) -> list[Indices]:
    """Ten classes on five clients, two each."""
    return _by_class(data, rng, [{0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}])


def dirichlet(
    data: Dataset,
    rng: Generator,
    clients: ClientCount = 10,
    alpha: Annotated[float, Field(gt=0)] = 0.5,
) -> list[Indices]:
    """Each class is dealt out in Dirichlet proportions: the lower alpha, the more skew."""
    _check_enough_images(data, clients)
    owners = np.empty(len(data.y_train), np.int64)
    for members in _group(data.y_train):
        counts = rng.multinomial(len(members), rng.dirichlet(np.full(clients, alpha)))
        owners[rng.permutation(members)] = np.repeat(np.arange(clients), counts)
    # Drawing again until no client is empty may never end, so the largest give one image each.
    sizes = np.bincount(owners, minlength=clients)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[rng.choice(np.flatnonzero(owners == largest))] = empty
        sizes[largest] -= 1
    return _group(owners)


PARTITIONS: dict[str, Callable[..., list[Indices]]] = {
    "natural": natural,
    "iid": iid,
    "split-1": split_1,
    "split-2": split_2,
    "split-3": split_3,
    "dirichlet": dirichlet,
}


def class_counts(labels: Indices, clients: Sequence[Indices], classes: int) -> Indices:
    return np.stack([np.bincount(labels[client], minlength=classes) for client in clients])


def mean_ks(labels: Indices, clients: Sequence[Indices]) -> float:
    """The largest gap between two clients' cumulative label distributions, over all pairs."""
    if len(clients) < 2:
        return 0.0
    counts = class_counts(labels, clients, labels.max() + 1)
    cumulative = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
    gaps = sum(
        np.abs(cumulative[index + 1 :] - row).max(axis=1).sum()
        for index, row in enumerate(cumulative[:-1])
    )
    return float(gaps / (len(clients) * (len(clients) - 1) / 2))


def _group(owners: Indices) -> list[Indices]:
    """For each owner, the ascending positions at which it occurs."""
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])


def _by_class(data: Dataset, rng: Generator, holdings: Sequence[set[int]]) -> list[Indices]:
    _check_ten_classes(data)
    owners = np.empty(len(data.y_train), np.int64)
    for label, members in enumerate(_group(data.y_train)):
        holders = [client for client, classes in enumerate(holdings) if label in classes]
        if len(members) < len(holders):
            raise InputError(
                f"class {data.classes[label]!r} has {len(members)} training images, and this "
                f"split needs {len(holders)}; add some, or choose iid or dirichlet"
            )
        owners[rng.permutation(members)] = np.resize(holders, len(members))
    return _group(owners)


def _check_ten_classes(data: Dataset) -> None:
    if data.num_classes != 10:
        raise InputError(
            f"split-1, split-2 and split-3 need 10 classes, and this dataset has "
            f"{data.num_classes}; choose iid or dirichlet"
        )


def _check_enough_images(data: Dataset, clients: int) -> None:
    if clients > len(data.y_train):
        raise InputError(
            f"{len(data.y_train)} training images cannot give {clients} clients one each; "
            "use fewer clients",
            "clients",
        )
