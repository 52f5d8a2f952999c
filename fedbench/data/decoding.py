"""Decoding image files to RGB pixels of one size."""

import io
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from fedbench.data.dataset import Pixels
from fedbench.utils.errors import InputError

Source = str | bytes  # A source is a file's path, or its content.

# Only these formats are allowed, because Pillow opens PostScript by running it.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
LARGEST_KEPT = 256
MAX_PIXELS = 80_000_000
FULL_WHITE = 2**16 - 1
FILES_AT_ONCE = 128
MAX_NAMED = 20


class NeedsResizing(Exception):
    """The images are large, or not all of one size."""


def decode_each(
    sources: Sequence[Source], side: int | None, white_level: int
) -> Generator[Pixels, None, None]:
    """Yield each image, resized to `side` x `side` unless `side` is None.

    One error at the end reports all the unreadable files.
    """
    shape, unreadable = None, []
    decode = partial(_try_decode, side=side, white_level=white_level)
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


def refuse_unreadable(problems: Sequence[str]) -> None:
    if problems:
        listed = "\n  ".join(problems[:MAX_NAMED])
        raise InputError(
            f"{len(problems)} of the images cannot be read; fix or remove:\n  {listed}"
        )


def _try_decode(source: Source, side: int | None, white_level: int) -> Pixels | str:
    try:
        return _decode(source, side, white_level)
    except UnidentifiedImageError:
        return f"not an image in any of {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's decoders raise many unrelated types.
        return str(error)


def _decode(source: Source, side: int | None, white_level: int) -> Pixels:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with Image.open(file, formats=FORMATS) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width} x {opened.height} is over {MAX_PIXELS:,} pixels")
        is_negative = getattr(opened, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == 0
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image, white_level)
        # In this TIFF, 0 is white. Pillow inverts such a file only if it has 8 bits.
        if is_negative:
            image = ImageOps.invert(image)
    elif image.has_transparency_data:  # Dropping the alpha channel would show the hidden pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC) if side else image)


def _to_8_bits(image: Image.Image, white_level: int) -> Image.Image:
    """Scale to 8 bits. Pillow's own conversion clips at 255, which would make an X-ray white."""
    deep = np.asarray(image)
    if image.mode == "F" or deep.min() < 0:
        raise ValueError(
            "signed and floating pixels have no agreed range; save it with 8 or 16 bits"
        )
    if deep.max() > white_level:
        raise ValueError(f"it has a pixel of {deep.max()}, and white_level is {white_level}")
    return Image.fromarray(np.rint(deep * np.float32(255 / white_level)).astype(np.uint8))
