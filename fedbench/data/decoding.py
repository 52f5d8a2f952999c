"""Image files as RGB pixels of one size."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedbench.data.arrays import Pixels
from fedbench.errors import InputError

LARGEST_KEPT = 256
FILES_AT_ONCE = 128
MOST_NAMED = 20


class NeedsResizing(Exception):
    """The images are large, or not all of one size."""


def decode_each(files: Sequence[Path], side: int | None) -> Generator[Pixels, None, None]:
    """At `side`, or with None as they are. Unreadable files are refused together, at the end."""
    shape, unreadable = None, []
    with ThreadPoolExecutor() as pool:
        # Small images are mostly Python's work, which threads only slow down.
        each = pool.map if side else map
        for start in range(0, len(files), FILES_AT_ONCE):
            some = files[start : start + FILES_AT_ONCE]
            for file, pixels in zip(some, each(partial(_attempt, side=side), some), strict=True):
                if isinstance(pixels, Exception):
                    unreadable.append(f"{file} ({pixels})")
                    continue
                shape = shape or pixels.shape
                if side is None and (pixels.shape != shape or max(shape) > LARGEST_KEPT):
                    raise NeedsResizing
                yield pixels
    refuse_unreadable(unreadable)


def refuse_unreadable(problems: Sequence[str]) -> None:
    if problems:
        listed = "\n  ".join(problems[:MOST_NAMED])
        raise InputError(
            f"{len(problems)} of the images cannot be read; mend or remove:\n  {listed}"
        )


def _attempt(file: Path, side: int | None) -> Pixels | Exception:
    try:
        return _decode(file, side)
    except Exception as error:  # Pillow's decoders raise many unrelated types
        return error


def _decode(file: Path, side: int | None) -> Pixels:
    with Image.open(file) as opened:
        image = ImageOps.exif_transpose(opened)
    # Pillow's own conversion clips deep pixels at 255, which would leave an X-ray white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16 bits")
    image = image.convert("RGB")
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC) if side else image)
