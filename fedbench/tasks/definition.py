"""The members of a task that its author writes. task.py derives all the others from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedbench.metrics.catalog import Direction
from fedbench.metrics.predictions import Integers

if TYPE_CHECKING:
    from torch import Tensor

LabelArray = NDArray[Any]  # It has a label for each example, in the task's own type and shape.
FIFTHS = ("lowest fifth", "second fifth", "middle fifth", "fourth fifth", "highest fifth")


class TaskDefinition:
    """A subclass of `fedbench.Task` overrides these."""

    metrics: ClassVar[Mapping[str, Direction]] = {}
    percentages: ClassVar[Collection[str]] = ()

    def checked_labels(self, labels: LabelArray) -> LabelArray:
        """Return one split's labels in the type and shape that `loss` takes, or refuse them.

        Args:
            labels: The dataset's labels as a NumPy array, with one for each example.

        Returns:
            A NumPy array of numbers, with one label for each example.

        Raises:
            InputError: A label is invalid. fedbench adds the array's name to the message.
        """
        raise NotImplementedError

    def count_outputs(self, labels: LabelArray) -> int:
        """Return how many numbers a model gives for one example.

        Args:
            labels: The checked training labels.

        Returns:
            What an architecture gets as `num_classes`. The default is the size of one label.
        """
        return int(np.size(labels[0]))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return each example's loss. Training lowers their mean.

        Args:
            outputs: The model's outputs in float32, of shape (batch, outputs).
            labels: The batch's checked labels, on the same device.

        Returns:
            A tensor of shape (batch,).
        """
        raise NotImplementedError

    def measure(self, outputs: Tensor, labels: Tensor) -> Mapping[str, Tensor]:
        """Return the numbers to keep of each test example, by name.

        Args:
            outputs: The model's outputs, as in `loss`.
            labels: The batch's checked labels.

        Returns:
            A tensor of shape (batch,) for each name. NaN leaves an example out of that mean.
        """
        return {}

    def derive(self, means: Mapping[str, float]) -> Mapping[str, float]:
        """Return the metrics that are no plain means, such as a root or a ratio.

        A mean may be NaN or 0, so use NumPy's functions.

        Args:
            means: The mean of each name of `measure`, and of "loss", over some test examples.

        Returns:
            A number for each of `metrics` that `measure` does not give.
        """
        return {}

    def strata(self, labels: LabelArray) -> Integers:
        """Return the number that stands for each example's class in splits and partitions.

        Args:
            labels: The checked labels of some examples.

        Returns:
            Whole numbers from 0. By default, labels of one number are cut into fifths by their
            size, and all other labels are one stratum.
        """
        if labels.size != len(labels) or not len(labels):
            return np.zeros(len(labels), np.int64)
        values = labels.ravel()
        smaller = np.searchsorted(np.sort(values), values)
        return np.asarray(smaller * len(FIFTHS) // len(values), np.int64)
