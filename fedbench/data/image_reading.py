"""Reading one image file as RGB pixels. Exported models carry a copy, so it imports no fedbench."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

# Only these formats are allowed, because Pillow opens PostScript by running it.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
MAX_PIXELS = 80_000_000


def read_image(
    source: str | bytes, shape: tuple[int, int] | None, white_level: int
) -> NDArray[np.uint8]:
    """`source` is a path or a file's content, and `shape` is (height, width)."""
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
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BICUBIC) if shape else image)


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
