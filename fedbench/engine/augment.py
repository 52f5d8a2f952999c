"""Augmentation of a whole batch on its device, with separate random draws for each image."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

DRAWS_PER_IMAGE = 3

# Takes NCHW pixels in 0..1, and a row of uniform draws for each image.
Augmentation = Callable[[Tensor, Tensor], Tensor]


def flip(images: Tensor, draws: Tensor) -> Tensor:
    return torch.where(draws[:, 0, None, None, None] < 0.5, images.flip(3), images)


def crop(images: Tensor, draws: Tensor) -> Tensor:
    """Shift by up to an eighth of each side (4 px of 32), filling with black."""
    for dim, draw in ((2, draws[:, 1]), (3, draws[:, 2])):
        side = images.shape[dim]
        margin = side // 8
        padded = F.pad(images, (0, 0, margin, margin) if dim == 2 else (margin, margin))
        starts = (draw * (2 * margin + 1)).long().clamp(max=2 * margin)
        window = starts[:, None] + torch.arange(side, device=images.device)
        window = window[:, None, :, None] if dim == 2 else window[:, None, None, :]
        images = padded.gather(dim, window.expand_as(images))
    return images


PIPELINES: dict[str, tuple[Augmentation, ...]] = {
    "none": (),
    "flip": (flip,),
    "crop": (crop,),
    "crop-flip": (crop, flip),
}
