"""Checks on a sample of the pixels: a wrong grey scale, and masks among the scans."""

from collections.abc import Iterator

import numpy as np

from fedbench.data import image_reading
from fedbench.data.dataset import Dataset, Indices, Pixels
from fedbench.data.image_files import ImageFiles

IMAGES_SAMPLED = 256
FILES_READ_AGAIN = 6  # Few, because this happens at every sweep, and a scan may be large.
FEW_LEVELS = 32
FOURTEEN_BIT_LEVELS = 64
WHITE_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1)


def pixel_findings(data: Dataset) -> Iterator[str]:
    size = len(data.y_train)
    total = size + len(data.y_test)
    sample = np.arange(0, total, max(1, total // IMAGES_SAMPLED))
    images = [data.x_train[at] if at < size else data.x_test[at - size] for at in sample]
    yield from _slivers(data, sample, images)
    yield from _masks(data, sample, images)
    if isinstance(data, ImageFiles):
        yield from _stacks(data, sample)
    if isinstance(data, ImageFiles) and "window" not in data._options:
        yield from _dicom_without_window(data, sample)


def _among(number: int, sample: Indices) -> str:
    return f"{number} of the {len(sample)} images that were looked at"


def _slivers(data: Dataset, sample: Indices, images: list[Pixels]) -> Iterator[str]:
    floor = 1 if data._reading.get("fit") == "pad" else 0  # The black border is not the image.
    highs = np.array([image.max() for image in images], np.int64)
    lows = np.array([image.min(where=image >= floor, initial=image.max()) for image in images])
    spans = highs - lows
    is_narrow, is_dark = spans < FEW_LEVELS, (highs > 0) & (highs < FEW_LEVELS)
    if isinstance(data, ImageFiles):
        is_suspect = is_narrow | (spans.max() <= FOURTEEN_BIT_LEVELS)
        if fix := _fix_for_deep_files(data, sample[is_suspect], sample[~is_suspect]):
            yield f"With few grey levels: {_among(is_suspect.sum(), sample)}. {fix}."
            return
    fix = "If that is not meant, scale the pixels so that they fill 0 to 255"
    if is_dark.any():
        yield f"Nearly black: {_among(is_dark.sum(), sample)}. {fix}."
    # A few flat images are normal, as are the empty tiles of a slide.
    elif (is_faint := is_narrow & (spans > 0)).mean() > 0.5:
        yield f"With few grey levels: {_among(is_faint.sum(), sample)}. {fix}."


def _fix_for_deep_files(data: ImageFiles, narrow: Indices, others: Indices) -> str | None:
    """Return the option that would show these images, if their files hold more detail."""
    if not (found := _stored_range(data, narrow)):
        return None
    low, high, is_dicom = found
    holds = f"Their files hold values from about {low:g} to {high:g}"
    levels = [level for level in WHITE_LEVELS if high <= level < data._options["white_level"]]
    if is_dicom or "window" in data._options or not levels or low > high / 2:
        return f"{holds}; set window: [{(low + high) / 2:g}, {high - low:g}], or a part of that"
    if (of_others := _stored_range(data, others)) and of_others[1] > levels[0]:
        return (
            f"{holds}, and others up to {of_others[1]:g}. If {levels[0].bit_length()}-bit files "
            "are mixed with deeper ones, save them all with one bit depth"
        )
    return f"{holds}; set white_level to {levels[0]}"


def _stored_range(data: ImageFiles, images: Indices) -> tuple[float, float, bool] | None:
    """Return the least and greatest value in a few deep files, and whether any is DICOM."""
    scans = []
    for at in images[:: max(1, len(images) // FILES_READ_AGAIN)]:
        source = data._sources[at]
        try:
            # With any window, the values come in the file's own units, and with all their bits.
            scan = image_reading.read_unscaled(source, image_reading.FULL_WHITE, (0, 1))
        except (OSError, ValueError):  # No option would help such a file.
            continue
        if not isinstance(scan, image_reading.Scan) or scan.values.itemsize == 1:
            continue
        if (values := scan.values[np.isfinite(scan.values)]).size and values.min() < values.max():
            with image_reading.open_source(source) as file:
                scans.append((values.min(), values.max(), image_reading.is_dicom(file)))
    if not scans:
        return None
    lows, highs, are_dicom = zip(*scans, strict=True)
    return float(min(lows)), float(max(highs)), any(are_dicom)


def _masks(data: Dataset, sample: Indices, images: list[Pixels]) -> Iterator[str]:
    black, white = (np.array([_share(image, level) for image in images]) for level in (0, 255))
    is_mask = (black > 0) & (white > 0) & (black + white > 0.95)
    # Handwriting is nearly all black and white too, but then so are the other images.
    if 0.1 <= is_mask.mean() <= 0.9 and np.median((black + white)[~is_mask]) < 0.5:
        yield (
            "If masks are among the scans, leave them out with the option ignore. Only black and "
            f"white: {_among(is_mask.sum(), sample)}, such as "
            f"{data.name_of(sample[is_mask.argmax()])}."
        )


def _share(image: Pixels, level: int) -> float:
    return np.count_nonzero(image == level) / image.size


def _stacks(data: ImageFiles, sample: Indices) -> Iterator[str]:
    stacks = []
    for at in sample:
        with image_reading.open_source(data._sources[at]) as file:
            stacks += [at] if image_reading.is_tiff_stack(file) else []
    if stacks:
        yield (
            "Only the first page of a TIFF is read; save each slice that you need as a file. With "
            f"several pages: {_among(len(stacks), sample)}, such as {data.name_of(stacks[0])}."
        )


def _dicom_without_window(data: ImageFiles, sample: Indices) -> Iterator[str]:
    lacking = 0
    for at in sample:
        with image_reading.open_source(data._sources[at]) as file:
            if image_reading.is_dicom(file):
                lacking += image_reading.lacks_grey_scale(image_reading.read_dicom_header(file))
    if lacking:
        yield (
            f"DICOM with no window of its own: {_among(lacking, sample)}. Each is scaled from its "
            f"darkest to its brightest pixel. For one scale, {image_reading.SET_A_WINDOW}."
        )
