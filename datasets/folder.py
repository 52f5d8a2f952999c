import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

import fedbench

LARGEST_KEPT = 256
LAYOUT = "the layout is train/<class>/<image> and test/<class>/<image>"


@fedbench.dataset("folder", version=1)
def folder(
    path: Path, resize: Annotated[int, Field(ge=1, le=4096)] | None = None
) -> fedbench.Dataset:
    """Image files under train/<class>/ and test/<class>/.

    Images of one size, up to 256 px, are kept as they are. Others become 256 x 256, or `resize`.
    """
    train, test = _list_split(path, "train"), _list_split(path, "test")
    classes = sorted(train)
    if strangers := sorted(test.keys() - train.keys()):
        raise _refusal(
            f"{path} has the test class {strangers[0]!r}, but no such training class; "
            "give the folders the same names in both"
        )
    files, labels = [], []
    for split in (train, test):
        for label, name in enumerate(classes):
            files += split.get(name, [])
            labels += [label] * len(split.get(name, []))
    images = _decode_all(files, resize)
    count = sum(map(len, train.values()))
    return fedbench.Dataset(
        images[:count], labels[:count], images[count:], labels[count:], classes=classes
    )


def _refusal(problem: str) -> fedbench.InputError:
    return fedbench.InputError(problem, "path")


def _children(parent: Path) -> list[Path]:
    visible = (child for child in parent.iterdir() if not child.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda child: child.name)


def _files_under(parent: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links too, which `rglob` passes over in silence."""
    if (real := parent.resolve()) in above:
        raise _refusal(f"{parent} is a link to a folder that holds it; remove the link")
    for child in _children(parent):
        yield from _files_under(child, (*above, real)) if child.is_dir() else [child]


def _list_split(root: Path, split: str) -> dict[str, list[Path]]:
    """Each class's image files, in an order that does not depend on the file system."""
    found = [child for child in root.glob("*") if child.name.lower() == split and child.is_dir()]
    if len(found) != 1:
        raise _refusal(f"{root} should have one folder named {split}; {LAYOUT}")
    (top,) = found
    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    classes: dict[str, list[Path]] = {}
    left_out: list[Path] = []
    for child in _children(top):
        if not child.is_dir():
            left_out.append(child)
            continue
        images = classes.setdefault(child.name, [])
        for file in _files_under(child):
            (images if file.suffix.lower() in suffixes else left_out).append(file)
        if split == "train" and not images:
            raise _refusal(f"{child} holds no images; add some, or remove the folder")
    if not any(classes.values()):
        raise _refusal(f"{top} holds no class folders with images; {LAYOUT}")
    if left_out:
        warnings.warn(
            f"left out {len(left_out)} of the files in {top}, such as {left_out[0].name}: "
            "they are not images in a class folder",
            stacklevel=1,
        )
    return classes


def _decode_all(files: list[Path], side: int | None) -> NDArray[np.uint8]:
    """At `side`, or with None at the images' own size if they have one and it is small."""
    images: NDArray[np.uint8] | None = None
    unreadable = []
    with closing(_decode_each(files, side)) as decoded:
        for index, pixels in enumerate(decoded):
            if isinstance(pixels, Exception):
                unreadable.append(f"{files[index]} ({pixels})")
                continue
            is_odd = images is not None and pixels.shape != images.shape[1:]
            if side is None and (is_odd or max(pixels.shape) > LARGEST_KEPT):
                return _decode_all(files, LARGEST_KEPT)
            if images is None:
                images = np.empty((len(files), *pixels.shape), np.uint8)
            images[index] = pixels
    if unreadable or images is None:
        listed = "\n  ".join(unreadable[:20])
        raise _refusal(
            f"{len(unreadable)} of the images cannot be read; mend or remove:\n  {listed}"
        )
    return images


def _decode_each(
    files: list[Path], side: int | None
) -> Generator[NDArray[np.uint8] | Exception, None, None]:
    def attempt(file: Path) -> NDArray[np.uint8] | Exception:
        try:
            return _decode(file, side)
        except Exception as error:  # Pillow's decoders raise many unrelated types
            return error

    if side is None:  # small images are mostly Python's work, which threads only slow down
        yield from map(attempt, files)
    else:
        with ThreadPoolExecutor() as pool:
            yield from pool.map(attempt, files)


def _decode(file: Path, side: int | None) -> NDArray[np.uint8]:
    with Image.open(file) as opened:
        image = ImageOps.exif_transpose(opened)
    # Pillow's own conversion clips deep pixels at 255, which would leave an X-ray white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16 bits")
    image = image.convert("RGB")
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC) if side else image)
