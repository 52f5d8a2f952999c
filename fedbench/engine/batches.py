"""Batches for a model, from uint8 pixels that stay on the device when they fit."""

import gc
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from fedbench.data.augment import geometry, mixing
from fedbench.data.augment.draws import send
from fedbench.data.dataset import Dataset, Indices, Pixels
from fedbench.data.partitions.partition import Partition
from fedbench.engine.losses import balancing_weights
from fedbench.spec.recipe import Train

DEFAULT_MEAN = DEFAULT_STD = [0.5, 0.5, 0.5]
# An evaluation batch has about this many pixels.
EVALUATION_PIXELS = {"cpu": 128 * 32 * 32, "cuda": 1024 * 32 * 32}
UPLOAD_BYTES = 2**28


class TrainingBatch(NamedTuple):
    images: Tensor
    labels: Tensor
    targets: Tensor  # These are the labels, or class probabilities if images were mixed.


class _Split:
    """A data split. Pixels go to the GPU, or stay in place, even in a file larger than memory."""

    def __init__(self, pixels: Pixels, labels: Indices, device: torch.device, upload: bool) -> None:
        self._device, self._labels = device, torch.tensor(labels, device=device)
        self._pixels: Pixels | Tensor = pixels
        if upload:
            self._pixels = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
            size = max(1, UPLOAD_BYTES // pixels[0].nbytes)
            for start in range(0, len(pixels), size):
                self._pixels[start : start + size] = torch.tensor(pixels[start : start + size])

    def take(self, chosen: Indices) -> tuple[Tensor, Tensor]:
        """Return NCHW images with values from 0 to 1, and their labels."""
        index = torch.from_numpy(chosen).to(self._device, non_blocking=True)
        if isinstance(self._pixels, Tensor):
            pixels = self._pixels[index]
        else:
            pixels = torch.from_numpy(self._pixels[chosen]).to(self._device, non_blocking=True)
        return pixels.permute(0, 3, 1, 2).contiguous() / 255, self._labels[index]


class BatchLoader:
    def __init__(
        self, data: Dataset, train: Train, device: torch.device, clients: Partition | None = None
    ) -> None:
        self.data, self._recipe = data, train
        self._styles = clients.styles if clients else None
        if clients and self._styles is not None:
            self._owners = clients.owners(len(data.y_train))
        upload = _fits_on_gpu(data.x_train.nbytes + data.x_test.nbytes, device)
        self.train_labels = clients.labels_as_held(data) if clients else data.y_train
        self._true_labels = torch.tensor(data.y_train, device=device)
        self._train = _Split(data.x_train, self.train_labels, device, upload)
        self._test = _Split(data.x_test, data.y_test, device, upload)
        self.shape = (train.image_size, train.image_size) if train.image_size else data.image_shape
        self._mean = torch.tensor(train.mean or DEFAULT_MEAN, device=device).view(3, 1, 1)
        self._std = torch.tensor(train.std or DEFAULT_STD, device=device).view(3, 1, 1)
        self.num_classes = data.num_classes
        self.class_weights = None
        if train.class_weights:
            held = self.train_labels[np.concatenate(clients)] if clients else self.train_labels
            self.class_weights = balancing_weights(held, self.num_classes).to(device)
        pixels = EVALUATION_PIXELS.get(device.type, 0)
        size = max(min(train.images_at_once, 256), pixels // (self.shape[0] * self.shape[1]))
        self.evaluation_size = size
        self.test_batches = in_batches(np.arange(len(data.y_test)), size)
        self.test_batch_count = len(self.test_batches)

    def training_batch(self, chosen: Indices, rng: Generator) -> TrainingBatch:
        recipe, (images, labels) = self._recipe, self._take(chosen)
        images, targets = self._augmented(images, rng), labels
        if recipe.mixup or recipe.cutmix:
            images, targets = mixing.mix(
                images, labels, self.num_classes, rng, recipe.mixup, recipe.cutmix
            )
        return TrainingBatch(images, labels, targets)

    def server_batch(self, chosen: Indices, rng: Generator) -> tuple[Tensor, Tensor]:
        """The server's images are not mixed, and no client has mislabelled them."""
        return self._augmented(self._take(chosen)[0], rng), self._true_labels[chosen]

    def _augmented(self, images: Tensor, rng: Generator) -> Tensor:
        augment = self._recipe.augment
        if augment.resized_crop:
            images = geometry.random_resized_crop(images, rng, augment.resized_crop, self.shape)
        images = geometry.resize(images, self.shape)
        if augment.shift:
            images = geometry.shift(images, rng, augment.shift)
        if augment.rotate:
            images = geometry.rotate(images, augment.rotate * rng.uniform(-1, 1, len(images)))
        if augment.flip:
            images = geometry.flip(images, rng)
        if augment.rand_augment:
            # The import is here because torchvision is slow to load.
            from fedbench.data.augment.rand_augment import rand_augment

            images = rand_augment(images, rng, augment.rand_augment)
        images = self._normalised(images)
        return mixing.erase(images, rng, augment.erase) if augment.erase else images

    def plain_batch(self, chosen: Indices) -> tuple[Tensor, Tensor]:
        """Return training images without augmentation, and their labels."""
        images, labels = self._take(chosen)
        return self._normalised(geometry.resize(images, self.shape)), labels

    def test_batch(self, index: int, client: int | None = None) -> tuple[Tensor, Tensor]:
        """Return a test batch. Under feature skew, it has the style of `client`."""
        images, labels = self._test.take(self.test_batches[index])
        if self._styles is not None and client is not None:
            images = _styled(images, self._styles[client : client + 1])
        return self._normalised(geometry.resize(images, self.shape)), labels

    def images(self, chosen: Indices) -> Tensor:
        """Return images of one split, as they are. Test images follow the training images."""
        if (in_test := chosen - len(self.train_labels))[0] < 0:
            return self.plain_batch(chosen)[0]
        return self._normalised(geometry.resize(self._test.take(in_test)[0], self.shape))

    def _take(self, chosen: Indices) -> tuple[Tensor, Tensor]:
        images, labels = self._train.take(chosen)
        if self._styles is not None:  # An image keeps its owner's style, even if it is shared.
            images = _styled(images, self._styles[self._owners[chosen]])
        return images, labels

    def _normalised(self, images: Tensor) -> Tensor:
        """Broadcast grey images to three channels. The result is contiguous, so `view` works."""
        return ((images - self._mean) / self._std).contiguous()


def _styled(images: Tensor, styles: NDArray[np.float32]) -> Tensor:
    exponent, contrast, black = send(styles, images)[..., None, None].unbind(1)
    return images.pow(exponent) * contrast + black


def in_batches(examples: Indices, size: int) -> list[Indices]:
    """Split the examples into batches of `size`. The last batch may be smaller."""
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def _fits_on_gpu(size: int, device: torch.device) -> bool:
    """Tell whether the data fits in half of the GPU's free memory. The model gets the rest."""
    if device.type != "cuda":
        return False
    gc.collect()  # Otherwise this worker's previous run would count as memory in use.
    torch.cuda.empty_cache()
    return size < torch.cuda.mem_get_info(device)[0] / 2
