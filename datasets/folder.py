import warnings
from concurrent.futures import ThreadPoolExecutor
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
    images = _decode_all(files, (resize, resize) if resize else _common_size(files))
    count = sum(map(len, train.values()))
    return fedbench.Dataset(
        images[:count], labels[:count], images[count:], labels[count:], classes=classes
    )


def _refusal(problem: str) -> fedbench.InputError:
    return fedbench.InputError(problem, "path")


def _visible(entry: Path, root: Path) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in entry.relative_to(root).parts)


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
    for child in sorted(child for child in top.iterdir() if _visible(child, top)):
        if not child.is_dir():
            left_out.append(child)
            continue
        images = classes.setdefault(child.name, [])
        for file in sorted(child.rglob("*"), key=Path.as_posix):
            if _visible(file, child) and not file.is_dir():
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


def _common_size(files: list[Path]) -> tuple[int, int]:
    sizes = set()
    for file in files:
        try:
            with Image.open(file) as image:
                turned = image.getexif().get(0x0112, 1) > 4  # EXIF orientations with a quarter turn
                sizes.add((image.height, image.width) if turned else image.size)
        except Exception:  # reported when it is decoded
            continue
        if len(sizes) > 1 or max(image.size) > LARGEST_KEPT:
            return LARGEST_KEPT, LARGEST_KEPT
    return sizes.pop() if sizes else (1, 1)


def _decode_all(files: list[Path], size: tuple[int, int]) -> NDArray[np.uint8]:
    images = np.empty((len(files), size[1], size[0], 3), np.uint8)

    def decode_into(index: int) -> str | None:
        try:
            images[index] = _decode(files[index], size)
        except Exception as error:  # Pillow's decoders raise many unrelated types
            return f"{files[index]} ({error})"
        return None

    with ThreadPoolExecutor() as pool:
        unreadable = list(filter(None, pool.map(decode_into, range(len(files)))))
    if unreadable:
        listed = "\n  ".join(unreadable[:20])
        raise _refusal(
            f"{len(unreadable)} of the images cannot be read; mend or remove:\n  {listed}"
        )
    return images


def _decode(file: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    with Image.open(file) as opened:
        image = ImageOps.exif_transpose(opened)
    # Pillow's own conversion clips deep pixels at 255, which would leave an X-ray white.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no agreed range; save it with 8 or 16 bits")
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC))
