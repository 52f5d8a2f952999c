"""Images that should not be trained on unnoticed: masks beside their scans, and odd pixels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from fedbench.data.dataset import Dataset, Indices, Pixels
from fedbench.data.decoding import Source
from fedbench.utils.errors import InputError

# A companion is a file that belongs to a scan. These words name its kind.
KIND = (
    "(?:mask|seg|segmentation|gt|groundtruth|anno|annotation|superpixel|overlay|thumb|thumbnail)s?"
)
ANY_KIND = re.compile(KIND)
# This finds the word in the name of a file or of its folder, without the cost of a Path.
KIND_IN_PATH = re.compile(rf"(?<![a-z]){KIND}(?![a-z])[^/\\]*([/\\][^/\\]*)?$", re.IGNORECASE)
KIND_AS_SUFFIX = re.compile(rf"(.+?)([-_. ]{KIND})(?:[-_ ]?\d+)?", re.IGNORECASE)
KIND_AS_PREFIX = re.compile(rf"({KIND}[-_. ])(.+)", re.IGNORECASE)

IMAGES_SAMPLED = 256
FEW_LEVELS = 32


def is_companion_folder(name: str) -> bool:
    return bool(re.fullmatch(KIND, name, re.IGNORECASE))


def refuse_companions(sources: Sequence[Source], labels: Indices) -> None:
    """A companion has its scan's label. That spares a dataset in which `mask` is a class."""
    files = {image: source for image, source in enumerate(sources) if isinstance(source, str)}
    suspects = [image for image, file in files.items() if _names_a_kind(file)]
    if not suspects:
        return
    # A scan is known by a folder, its stem and its label. "a/*" is a or any folder directly in it.
    scans: dict[tuple[PurePath, str, bytes], PurePath] = {}
    for image, file in files.items():
        path = PurePath(file)
        label = labels[image].tobytes()
        scans[path.parent, path.stem, label] = path
        if not is_companion_folder(path.parent.name):
            scans[path.parent / "*", path.stem, label] = path
            scans[path.parent.parent / "*", path.stem, label] = path

    companions = {}
    for image in suspects:
        path = PurePath(files[image])
        for folder, stem, pattern in _possible_scans(path):
            scan = scans.get((folder, stem, labels[image].tobytes()))
            if scan:
                companions[path] = (scan, pattern)
    if companions:
        path = next(iter(companions))
        scan, pattern = companions[path]
        raise InputError(
            f"{len(companions):,} of the files are masks or other companions of a scan, such as "
            f'{path} beside {scan}; leave them out with ignore: ["{pattern}"], or move them away'
        )


def _names_a_kind(file: str) -> bool:
    # Few paths have such a word anywhere, and a plain search shows that several times sooner.
    return bool(ANY_KIND.search(file.casefold()) and KIND_IN_PATH.search(file))


def _possible_scans(path: PurePath) -> Iterator[tuple[PurePath, str, str]]:
    """Yield the folder and the stem that its scan would have, and a pattern for its kind."""
    stem = path.stem
    with_suffix = KIND_AS_SUFFIX.fullmatch(stem)
    with_prefix = KIND_AS_PREFIX.fullmatch(stem)
    if with_suffix:
        stem, suffix = with_suffix.groups()
        yield path.parent, stem, f"*{suffix}*"
    elif with_prefix:
        prefix, stem = with_prefix.groups()
        yield path.parent, stem, f"{prefix}*"
    if is_companion_folder(path.parent.name):
        # The scan is in the folder above this one, or in a folder beside it.
        yield path.parent.parent / "*", stem, path.parent.name


def pixel_findings(data: Dataset) -> Iterator[str]:
    """Yield a note on a shared grey scale, and on the images of a sample that look odd."""
    value_range = data._reading.get("value_range")
    if value_range:
        black, white = value_range
        yield (
            "Files with no grey scale of their own share one: from their least value, "
            f"{black:g} (black), to their greatest, {white:g} (white). The option window sets "
            "another."
        )
    total = len(data.y_train) + len(data.y_test)
    sample = np.arange(0, total, max(1, total // IMAGES_SAMPLED))
    images = [_pixels_of(data, image) for image in sample.tolist()]
    yield from _faint_images(images, is_padded=data._reading.get("fit") == "pad")
    yield from _black_and_white_images(data, sample, images)


def _pixels_of(data: Dataset, image: int) -> Pixels:
    train_size = len(data.y_train)
    pixels: Pixels = data.x_train[image] if image < train_size else data.x_test[image - train_size]
    return pixels


def _among(number: int, images: list[Pixels]) -> str:
    return f"{number} of the {len(images)} images that were looked at"


def _faint_images(images: list[Pixels], *, is_padded: bool) -> Iterator[str]:
    floor = 1 if is_padded else 0  # The black border is not the image.
    highs = np.array([image.max() for image in images], np.int64)
    lows = np.array([image.min(where=image >= floor, initial=image.max()) for image in images])
    is_dark = (highs > 0) & (highs < FEW_LEVELS)
    is_faint = (highs > lows) & (highs - lows < FEW_LEVELS)
    if is_dark.any():
        yield f"Nearly black: {_among(is_dark.sum(), images)}."
    # A few flat images are normal, as are the empty tiles of a slide.
    elif is_faint.mean() > 0.5:
        yield f"With fewer than {FEW_LEVELS} grey levels: {_among(is_faint.sum(), images)}."


def _black_and_white_images(data: Dataset, sample: Indices, images: list[Pixels]) -> Iterator[str]:
    black = np.array([_share(image, 0) for image in images])
    white = np.array([_share(image, 255) for image in images])
    is_mask = (black > 0) & (white > 0) & (black + white > 0.95)
    # A drawing on white paper has thin lines, which are more grey than black. A mask is solid.
    grey = 1 - black - white
    is_mask &= ~((white > black) & (grey > black))
    # Handwriting is nearly all black and white too, but then so are the other images.
    if 0.1 <= is_mask.mean() <= 0.9 and np.median((black + white)[~is_mask]) < 0.5:
        yield (
            f"Only black and white, as masks are: {_among(is_mask.sum(), images)}, such as "
            f"{data.name_of(sample[is_mask.argmax()])}."
        )


def _share(image: Pixels, level: int) -> float:
    return np.count_nonzero(image == level) / image.size
