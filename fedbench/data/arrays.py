"""A dataset as the engine sees it: uint8 pixels and class numbers, checked once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedbench.errors import InputError
from fedbench.hashing import arrays_digest, bytes_digest, digest

MAX_CLASSES = 100_000

Pixels = NDArray[np.uint8]
Indices = NDArray[np.int64]


class Images(NamedTuple):
    train: Pixels
    test: Pixels
    file: Path | None = None  # that both are mapped from
    digest: str | None = None  # of the pixels, where it is known without reading them

    @classmethod
    def mapped(cls, file: Path, train_size: int, digest: str | None = None) -> Self:
        # Read-only: the system refuses a copy-on-write map that is larger than its memory.
        pixels = np.load(file, mmap_mode="r")
        return cls(pixels[:train_size], pixels[train_size:], file, digest)


class Dataset:
    """Images as uint8, NHWC or NHW, with labels from 0.

    `client_train` names the owner of each training image, for the `natural` partition.
    `classes` names the classes, in the order of their labels.
    """

    def __init__(
        self,
        x_train: ArrayLike,
        y_train: ArrayLike,
        x_test: ArrayLike,
        y_test: ArrayLike,
        client_train: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        train, test = _images("x_train", x_train), _images("x_test", x_test)
        if train.shape[1:] != test.shape[1:]:
            raise InputError(
                f"x_train holds images of shape {train.shape[1:]} and x_test of "
                f"{test.shape[1:]}; give both the same"
            )
        self.images = Images(train, test)
        self._label(y_train, len(train), y_test, len(test), client_train, classes)

    def _label(
        self,
        y_train: ArrayLike,
        train_size: int,
        y_test: ArrayLike,
        test_size: int,
        client_train: ArrayLike | None,
        classes: Sequence[str] | None,
    ) -> None:
        self.y_train = _labels("y_train", y_train, train_size)
        self.y_test = _labels("y_test", y_test, test_size)
        self.client_train = (
            None if client_train is None else _column("client_train", client_train, train_size)
        )
        highest = int(self.y_train.max())
        self.classes = tuple(map(str, range(highest + 1) if classes is None else classes))
        if self.num_classes < 2:
            raise InputError("the training images have one class; at least two are needed")
        for name, labels in (("y_train", self.y_train), ("y_test", self.y_test)):
            if labels.max() >= self.num_classes:
                raise InputError(
                    f"{name} has the label {labels.max()}, but the training classes are 0 to "
                    f"{self.num_classes - 1}; number the classes the same way in both splits"
                )

    @property
    def x_train(self) -> Pixels:
        return self.images.train

    @property
    def x_test(self) -> Pixels:
        return self.images.test

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @cached_property
    def digest(self) -> str:
        pixels = self.images.digest or bytes_digest(self.x_train.data, self.x_test.data)
        labels = arrays_digest([self.y_train, self.y_test])
        return digest([pixels, self.x_train.shape, labels, self.num_classes])


def _images(name: str, given: ArrayLike) -> Pixels:
    images = np.asarray(given)
    if images.dtype != np.uint8:
        raise InputError(f"{name} is {images.dtype}; scale its pixels to 0..255 and save as uint8")
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(
            f"{name} has shape {shape}; it should be (images, height, width), or that with "
            "1 or 3 channels last (from NCHW, use .transpose(0, 2, 3, 1))"
        )
    if images.size == 0:
        raise InputError(f"{name} is empty; it needs at least one image")
    return np.ascontiguousarray(images)


def _column(name: str, given: ArrayLike, count: int) -> NDArray[Any]:
    values = np.asarray(given)
    if values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has shape {values.shape}; it needs one value for each of {count} images"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{name} has missing values (NaN); fill them in or drop those images")
    return values.reshape(count)


def _labels(name: str, given: ArrayLike, count: int) -> Indices:
    labels = _column(name, given, count)
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{name} holds text such as {labels[0]}; number the classes from 0")
    wrong = labels[(labels < 0) | (labels >= MAX_CLASSES) | (labels % 1 != 0)]
    if len(wrong):
        raise InputError(
            f"{name} has the label {wrong[0]}; labels are whole numbers from 0 to {MAX_CLASSES - 1}"
        )
    return labels.astype(np.int64)
