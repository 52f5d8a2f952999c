"""Batches for a model, from uint8 pixels that stay on the device when they fit."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from fedbench.data.arrays import Dataset, Indices
from fedbench.engine.augment import DRAWS_PER_IMAGE, PIPELINES
from fedbench.spec.schema import Train

DEFAULT_MEAN = DEFAULT_STD = [0.5, 0.5, 0.5]
EVALUATION_PIXELS = 256 * 32 * 32  # in a batch


@dataclass(frozen=True)
class _Split:
    pixels: Tensor
    labels: Tensor


class Feed:
    def __init__(self, data: Dataset, train: Train, device: torch.device) -> None:
        self._recipe, self._device = train, device
        home = device if _fits(data.x_train.nbytes + data.x_test.nbytes, device) else "cpu"
        self._train, self._test = (
            _Split(torch.from_numpy(pixels).to(home), torch.from_numpy(labels).to(home))
            for pixels, labels in ((data.x_train, data.y_train), (data.x_test, data.y_test))
        )
        self._shape = (train.image_size,) * 2 if train.image_size else data.x_train.shape[1:3]
        self._mean = torch.tensor(train.mean or DEFAULT_MEAN, device=device).view(3, 1, 1)
        self._std = torch.tensor(train.std or DEFAULT_STD, device=device).view(3, 1, 1)
        self.test_size, self.num_classes = len(data.y_test), data.num_classes

    def epoch(self, examples: Indices, rng: Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """All of `examples` once, shuffled. The last batch may be short."""
        order = torch.from_numpy(rng.permutation(examples)).to(self._train.pixels.device)
        # Drawn on the host, so that a seed augments alike on every device.
        draws = torch.from_numpy(rng.random((len(examples), DRAWS_PER_IMAGE), np.float32))
        size = self._recipe.batch_size
        for chosen, drawn in zip(
            order.split(size), draws.to(self._device).split(size), strict=True
        ):
            images = self._resized(self._train.pixels[chosen])
            for augmentation in PIPELINES[self._recipe.augment]:
                images = augmentation(images, drawn)
            yield self._normalised(images), self._train.labels[chosen].to(self._device)

    def test_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        height, width = self._shape
        size = max(min(self._recipe.batch_size, 256), EVALUATION_PIXELS // (height * width))
        split = self._test
        for pixels, labels in zip(split.pixels.split(size), split.labels.split(size), strict=True):
            yield self._normalised(self._resized(pixels)), labels.to(self._device)

    def _resized(self, pixels: Tensor) -> Tensor:
        images = pixels.to(self._device).permute(0, 3, 1, 2).float() / 255
        if images.shape[2:] != self._shape:
            images = F.interpolate(images, self._shape, mode="bilinear", antialias=True)
        return images

    def _normalised(self, images: Tensor) -> Tensor:
        """Grey images gain their three channels here. Contiguous, for models that use `view`."""
        return ((images - self._mean) / self._std).contiguous()


def _fits(size: int, device: torch.device) -> bool:
    """Half of a card's free memory is left to the model. Otherwise pixels stay memory-mapped."""
    if device.type != "cuda":
        return True
    gc.collect()  # or this worker's last run would count as memory in use
    torch.cuda.empty_cache()
    return size < torch.cuda.mem_get_info(device)[0] / 2
