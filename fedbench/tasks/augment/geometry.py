"""Boxes, crops, flips and warps of NCHW images, whose values lie from 0 to 1.

Each image of a batch gets its own box or angle, but the batch is still changed by a few tensor
operations, with no loop over its images.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fedbench.tasks.augment import per_image, random_below, send

BOX_ATTEMPTS = 10
CROP_ASPECT = 4 / 3
INTERPOLATIONS = ("bilinear", "bicubic", "nearest")


class Boxes(NamedTuple):
    """A rectangle of whole pixels in each image."""

    top: NDArray[np.int64]
    left: NDArray[np.int64]
    height: NDArray[np.int64]
    width: NDArray[np.int64]

    def mask(self, images: Tensor) -> Tensor:
        """Return a mask that is true inside each image's box, and broadcasts over channels."""
        top, left, height, width = send(np.stack(self), images).view(4, -1, 1, 1, 1)
        rows = torch.arange(images.shape[2], device=images.device)[:, None] - top
        columns = torch.arange(images.shape[3], device=images.device) - left
        inside: Tensor = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return inside


def random_boxes(
    images: Tensor,
    rng: Generator,
    area: tuple[float, float],
    max_aspect: float,
    fallback_shape: tuple[int, int],
) -> Boxes:
    """Draw a box in each image, as torchvision's RandomResizedCrop does.

    `area` is the range of its share of the image. Several shapes are drawn for each image, and the
    first that fits is taken. If none fits, the box has `fallback_shape`.
    """
    count, _, image_height, image_width = images.shape
    pixels = rng.uniform(*area, (count, BOX_ATTEMPTS)) * image_height * image_width
    aspect = max_aspect ** rng.uniform(-1, 1, (count, BOX_ATTEMPTS))
    heights = np.rint(np.sqrt(pixels / aspect)).astype(np.int64)
    widths = np.rint(np.sqrt(pixels * aspect)).astype(np.int64)
    fits = (heights > 0) & (heights <= image_height) & (widths > 0) & (widths <= image_width)

    first_fit = (np.arange(count), fits.argmax(1))
    height = np.where(fits.any(1), heights[first_fit], fallback_shape[0])
    width = np.where(fits.any(1), widths[first_fit], fallback_shape[1])
    top = random_below(rng, image_height - height + 1, count)
    left = random_below(rng, image_width - width + 1, count)
    return Boxes(top, left, height, width)


def resize(images: Tensor, shape: tuple[int, int], interpolation: str) -> Tensor:
    """Resize with Pillow's filters, but without rounding to 8 bits."""
    if images.shape[2:] == shape:
        return images
    if interpolation == "nearest":
        return F.interpolate(images, shape, mode="nearest-exact")
    resized = F.interpolate(images, shape, mode=interpolation, antialias=True)
    return _without_overshoot(resized, interpolation)


def resize_and_crop(
    images: Tensor, shape: tuple[int, int], interpolation: str, crop_pct: float
) -> Tensor:
    """Keep the central `crop_pct` of each side, with timm's rounding. Above 1, it adds black."""
    height, width = shape
    scaled = (math.floor(height / crop_pct), math.floor(width / crop_pct))
    top = round((scaled[0] - height) / 2)
    left = round((scaled[1] - width) / 2)
    return window(resize(images, scaled, interpolation), top, left, shape)


def window(images: Tensor, top: int, left: int, shape: tuple[int, int]) -> Tensor:
    """Cut out a window. It is black where it lies outside the images."""
    if images.shape[2:] == shape:
        return images
    bottom = top + shape[0] - images.shape[2]
    right = left + shape[1] - images.shape[3]
    return F.pad(images, (-left, right, -top, bottom))


def random_resized_crop(
    images: Tensor,
    rng: Generator,
    area: tuple[float, float],
    shape: tuple[int, int],
    interpolation: str,
) -> Tensor:
    whole = (images.shape[2], images.shape[3])
    boxes = random_boxes(images, rng, area, CROP_ASPECT, whole)
    return resized_crop(images, boxes, shape, interpolation)


def resized_crop(
    images: Tensor, boxes: Boxes, shape: tuple[int, int], interpolation: str = "bilinear"
) -> Tensor:
    """Crop each image to its box and resize it, by two matrix products (grid_sample aliases)."""
    bounds = np.stack(boxes).astype(np.float64)
    top, left, height, width = send(bounds, images).view(4, -1, 1, 1, 1)
    rows = _resampling(top, height, images.shape[2], shape[0], interpolation)
    columns = _resampling(left, width, images.shape[3], shape[1], interpolation)
    return _without_overshoot(rows @ images @ columns.transpose(2, 3), interpolation)


def _resampling(
    start: Tensor, length: Tensor, old_side: int, new_side: int, interpolation: str
) -> Tensor:
    """Return, along one axis, the matrix of each old pixel's weight in each new pixel."""
    # The centres of both kinds of pixel are measured in old pixels, from the start of the box.
    old = torch.arange(old_side, device=start.device) + 0.5 - start
    new = (torch.arange(new_side, device=start.device)[:, None] + 0.5) * length / new_side
    # The filter is wider when the image shrinks, which prevents aliasing.
    distance = (old - new).abs() / (length / new_side).clamp(min=1)
    if interpolation == "nearest":
        weights = (old.floor() == new.floor()).to(distance.dtype)
    elif interpolation == "bicubic":
        weights = _cubic(distance)
    else:
        weights = (1 - distance).clamp(min=0)
    is_in_box = (old > 0) & (old < length)
    weights = weights * is_in_box
    return weights / weights.sum(3, keepdim=True)


def _cubic(distance: Tensor) -> Tensor:
    """The kernel of Keys (1981) with a = -0.5, which Pillow uses."""
    near = 1.5 * distance**3 - 2.5 * distance**2 + 1
    far = -0.5 * distance**3 + 2.5 * distance**2 - 4 * distance + 2
    return torch.where(distance < 1, near, far) * (distance < 2)


def _without_overshoot(images: Tensor, interpolation: str) -> Tensor:
    return images.clamp(0, 1) if interpolation == "bicubic" else images


def flip(images: Tensor, rng: Generator) -> Tensor:
    return flip_where(images, draw_flips(rng, len(images)))


def draw_flips(rng: Generator, count: int) -> NDArray[np.bool_]:
    return rng.random(count) < 0.5


def flip_where(images: Tensor, flipped: NDArray[np.bool_]) -> Tensor:
    return torch.where(per_image(flipped, images), images.flip(3), images)


def shift(images: Tensor, rng: Generator, max_share: float) -> Tensor:
    """Shift each image by whole pixels, up to `max_share` of a side. Fill with black."""
    count, _, height, width = images.shape

    margin = int(height * max_share)
    padded = F.pad(images, (0, 0, margin, margin))
    top = per_image(random_below(rng, 2 * margin + 1, count), images)
    rows = top + torch.arange(height, device=images.device)[:, None]
    images = padded.gather(2, rows.expand_as(images))

    margin = int(width * max_share)
    padded = F.pad(images, (margin, margin))
    left = per_image(random_below(rng, 2 * margin + 1, count), images)
    columns = left + torch.arange(width, device=images.device)
    return padded.gather(3, columns.expand_as(images))


def rotate(images: Tensor, degrees: NDArray[np.float64], fill: float = 0.0) -> Tensor:
    return warp(images, rotations(degrees), fill)


def rotations(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the matrices by which `warp` turns each image anticlockwise about its centre."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    zero = np.zeros_like(cos)
    return np.array([[cos, -sin, zero], [sin, cos, zero]]).transpose(2, 0, 1)


def warp(
    images: Tensor, matrices: NDArray[np.float64], fill: float, interpolation: str = "bilinear"
) -> Tensor:
    """Warp each image by its 2x3 matrix.

    The matrix maps an output pixel's (x, y, 1) to the input pixel. The origin is the centre.
    """
    height, width = images.shape[2:]
    # `affine_grid` measures each side from -1 to 1, and not in pixels.
    half = np.array([width / 2, height / 2, 1])
    theta = send(matrices * half / half[:2, None], images)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    # `grid_sample` can fill only with zeros.
    return F.grid_sample(images - fill, grid, interpolation, align_corners=False) + fill
