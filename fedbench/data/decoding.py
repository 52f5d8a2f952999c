"""Decoding image files to RGB pixels of one size."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from PIL import UnidentifiedImageError

from fedbench.data.dataset import Pixels
from fedbench.data.image_reading import FORMATS, read_image
from fedbench.utils.errors import InputError

Source = str | bytes  # A source is a file's path, or its content.

LARGEST_KEPT = 256
FILES_AT_ONCE = 128
MAX_NAMED = 20


class NeedsResizing(Exception):
    """The images are large, or not all of one size."""


def decode_each(
    sources: Sequence[Source], side: int | None, options: dict[str, Any]
) -> Generator[Pixels, None, None]:
    """Yield each image, resized to `side` x `side` unless `side` is None.

    `options` go to `read_image`. One error at the end reports all the unreadable files.
    """
    shape, unreadable = None, []
    decode = partial(_try_decode, side=side, options=options)
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(sources), FILES_AT_ONCE):
            # Tiny images spend most of their time in Python code, so threads slow them down.
            map_files = map if side is None and shape and max(shape) <= 64 else pool.map
            for at, pixels in enumerate(
                map_files(decode, sources[start : start + FILES_AT_ONCE]), start
            ):
                if isinstance(pixels, str):
                    name = sources[at] if isinstance(sources[at], str) else f"image {at}"
                    unreadable.append(f"{name!s} ({pixels})")
                    continue
                shape = shape or pixels.shape
                if side is None and (pixels.shape != shape or max(shape) > LARGEST_KEPT):
                    raise NeedsResizing
                yield pixels
    refuse_unreadable(unreadable)


def refuse_unreadable(problems: Sequence[str], *key: str) -> None:
    if problems:
        listed = "\n  ".join(problems[:MAX_NAMED])
        raise InputError(
            f"{len(problems)} of the images cannot be read; fix or remove:\n  {listed}", *key
        )


def _try_decode(source: Source, side: int | None, options: dict[str, Any]) -> Pixels | str:
    try:
        return read_image(source, (side, side) if side else None, **options)
    except UnidentifiedImageError:
        return f"not an image in any of {', '.join(FORMATS)}, DICOM"
    except Exception as error:  # Pillow's decoders raise many unrelated types.
        return str(error)
