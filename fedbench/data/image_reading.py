"""Reading one image file as RGB pixels. Exported models carry a copy, so it imports no fedbench."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

# Only these formats are allowed, because Pillow opens PostScript by running it.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
MAX_PIXELS = 80_000_000
FULL_WHITE = 2**16 - 1
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SET_A_WINDOW = "set window: [centre, width], in the file's units ([40, 400] suits a soft-tissue CT)"

Fit = Literal["stretch", "pad", "crop"]


class Scan(NamedTuple):
    """Pixel values that are not yet scaled to 8 bits."""

    values: NDArray[Any]
    limits: tuple[float, float] | None = None  # The file says that these are black and white.
    is_negative: bool = False
    orientation: int = 1


def read_image(
    source: str | bytes,
    shape: Sequence[int] | None,
    white_level: int,
    window: Sequence[float] | None = None,
    fit: Fit = "stretch",
) -> NDArray[np.uint8]:
    """`source` is a path or a file's content, and `shape` is (height, width)."""
    image = read_unscaled(source, white_level, window)
    if isinstance(image, Scan):
        image = _to_8_bits(image, white_level, window)
    elif window:
        image = _to_8_bits(Scan(np.asarray(_opaque(image))), white_level, window)
    return np.asarray(_fitted(_opaque(image), shape, fit))


def read_unscaled(
    source: str | bytes, white_level: int, window: Sequence[float] | None
) -> Image.Image | Scan:
    """Return an 8-bit image, or the values that `white_level` or a window must scale."""
    with open_source(source) as file:
        if is_dicom(file):
            return _read_dicom(file, use_own_window=not window)
        try:
            return _read_with_pillow(file, needs_all_bits=bool(window) or white_level != FULL_WHITE)
        except UnidentifiedImageError:
            file.seek(0)
            if file.read(4) not in TIFF_STARTS:
                raise
            return _read_deep_tiff(file)


def open_source(source: str | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def is_dicom(file: BinaryIO) -> bool:
    """Old archives leave out the preamble, and start at a tag of group 2 or 8."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or start.startswith((b"\x02\0", b"\x08\0"))


def _check_size(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over {MAX_PIXELS:,} pixels")
    if frames > 1:
        raise ValueError(f"it is a stack of {frames} frames; save each one that you need as a file")


def _read_with_pillow(file: BinaryIO, *, needs_all_bits: bool) -> Image.Image | Scan:
    with Image.open(file, formats=FORMATS) as opened:
        _check_size(*opened.size)
        tags = getattr(opened, "tag_v2", {})
        is_grey_scan = opened.mode.startswith(("I", "F"))
        # Pillow keeps only the upper 8 bits of 16-bit colour.
        if needs_all_bits and not is_grey_scan:
            if 16 in tags.get(Tag.BitsPerSample, ()):
                return _read_deep_tiff(file)
            if opened.format == "PNG" and ";16" in str(opened.tile[0][3]):
                raise ValueError("a 16-bit colour PNG takes no white_level or window; use TIFF")
        # Pillow drops the sign of 8-bit values, and swaps the bytes of compressed big-endian ones.
        if tags.get(Tag.SampleFormat, (1,))[0] != 1:
            is_swapped = getattr(tags, "prefix", b"") == b"MM" and tags.get(Tag.Compression, 1) > 1
            if is_swapped or not is_grey_scan:
                return _read_deep_tiff(file)
        # In this TIFF, 0 is white. Pillow inverts such a file only if it has 8 bits.
        is_negative = tags.get(Tag.PhotometricInterpretation) == 0
        image = ImageOps.exif_transpose(opened)
    return Scan(np.asarray(image), is_negative=is_negative) if is_grey_scan else image


def is_tiff_stack(file: BinaryIO) -> bool:
    """Whether another page has the first one's size. Smaller ones are previews of it."""
    if file.read(4) not in TIFF_STARTS:
        return False
    import tifffile

    with tifffile.TiffFile(file, offset=0) as tiff:
        return sum(page.shape == tiff.pages[0].shape for page in tiff.pages) > 1


def _read_deep_tiff(file: BinaryIO) -> Scan:
    import tifffile

    with tifffile.TiffFile(file, offset=0) as tiff:
        page = tiff.pages.first
        frames = page.imagedepth * sum(each.shape == page.shape for each in tiff.pages)
        _check_size(page.imagewidth, page.imagelength, frames)
        if (page.photometric, page.samplesperpixel) not in ((0, 1), (1, 1), (2, 3), (2, 4)):
            raise ValueError(f"its {page.samplesperpixel} channels are not grey or RGB; convert it")
        values, orientation = page.asarray(), page.tags.valueof(Tag.Orientation, 1)
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)
        if (alpha := values[..., 3:]).size and alpha.min() != alpha.max():
            raise ValueError("it is deeper than 8 bits and partly transparent; save it as RGB")
        values = values[..., :3]
    return Scan(values, is_negative=page.photometric == 0, orientation=int(orientation))


def read_dicom_header(file: BinaryIO, *, with_pixels: bool = False) -> Any:
    import pydicom

    header = pydicom.dcmread(file, force=True, stop_before_pixels=not with_pixels)
    # An enhanced file keeps its rescale and its window in these groups.
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (header.get(groups) or [])[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(name) or [])[:1]:
                    header.update(item)
    return header


def lacks_grey_scale(header: Any) -> bool:
    """Whether nothing in a grey DICOM file says which values are black and white."""
    is_grey = str(header.get("PhotometricInterpretation")).startswith("MONOCHROME")
    is_rescaled = (header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0) != (1, 0)
    is_plain = header.get("BitsAllocated") == 8 and not header.get("PixelRepresentation")
    is_plain = is_plain and not (is_rescaled or header.get("ModalityLUTSequence"))
    return is_grey and not (is_plain or _has_window(header) or header.get("VOILUTSequence"))


def _has_window(header: Any) -> bool:
    return None not in (header.get("WindowCenter"), header.get("WindowWidth"))


def _read_dicom(file: BinaryIO, *, use_own_window: bool) -> Scan:
    from pydicom import pixels

    header = read_dicom_header(file, with_pixels=True)
    values, kind = _stored_values(header), header.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)[..., :3]
        return Scan(values, (0, np.iinfo(values.dtype).max))
    if values.ndim == 3:
        return Scan(values, (0, 2**header.BitsStored - 1))
    values = pixels.apply_modality_lut(values, header)
    is_negative = kind == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    if not use_own_window:
        return Scan(values, is_negative=is_negative)
    if lacks_grey_scale(header):
        black, white = values.min(), values.max()
    elif tables := header.get("VOILUTSequence"):
        values = pixels.apply_voi(np.rint(values).astype(np.int64), header)
        black, white = 0, 2 ** tables[0].LUTDescriptor[2] - 1
    elif _has_window(header):
        values = pixels.apply_windowing(values, header)
        # pydicom's output range depends on the bit depth and the rescale, so we ask it.
        black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), header)
    else:
        black, white = 0, 2**header.BitsStored - 1
    return Scan(values, (float(black), float(white)), is_negative)


def _stored_values(header: Any) -> NDArray[Any]:
    from pydicom import uid

    if "Rows" not in header or not ("PixelData" in header or "FloatPixelData" in header):
        raise ValueError("this DICOM file holds no image: it is a report or an index, or cut short")
    _check_size(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit = header.original_encoding[0]
        guess = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        header.file_meta.TransferSyntaxUID = guess
    try:
        values: NDArray[Any] = header.pixel_array
    except (RuntimeError, NotImplementedError) as error:
        raise ValueError(
            f"no installed decoder can read its {header.file_meta.TransferSyntaxUID.name}; "
            "pip install 'pylibjpeg[all]', or export it again, uncompressed"
        ) from error
    # The pixel data may hold more frames than the header says.
    _check_size(1, 1, values.size // (header.Rows * header.Columns * header.SamplesPerPixel))
    return values


def _to_8_bits(scan: Scan, white_level: int, window: Sequence[float] | None) -> Image.Image:
    """Scale to 8 bits. Pillow's own conversion clips at 255, which would make an X-ray white."""
    values = scan.values
    limits = (window[0] - window[1] / 2, window[0] + window[1] / 2) if window else scan.limits
    if np.isnan(values).any():
        raise ValueError("some of its pixels are NaN; give them a value")
    if limits:
        black, white = limits
        levels = ((values.astype(np.float64) - black) * 255 / (white - black or 1)).clip(0, 255)
    elif values.dtype.kind == "f" or values.min() < 0:
        raise ValueError(f"signed and floating pixels have no agreed range; {SET_A_WINDOW}")
    elif values.max() > white_level:
        raise ValueError(f"it has a pixel of {values.max()}, and white_level is {white_level}")
    else:
        levels = values * np.float32(255 / white_level)
    image = Image.fromarray(np.rint(levels).astype(np.uint8))
    if scan.orientation != 1:
        image.getexif()[Tag.Orientation] = scan.orientation
        ImageOps.exif_transpose(image, in_place=True)
    return ImageOps.invert(image) if scan.is_negative else image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # Dropping the alpha channel would show the hidden pixels.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _fitted(image: Image.Image, shape: Sequence[int] | None, fit: Fit) -> Image.Image:
    """`pad` and `crop` always give a square, because `train.image_size` would stretch any other."""
    size = (shape[1], shape[0]) if shape else None
    if fit == "pad":
        longer = max(image.size)
        return ImageOps.pad(image, size or (longer, longer), Image.Resampling.BICUBIC, "black")
    if fit == "crop":
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    return image.resize(size, Image.Resampling.BICUBIC) if size else image
