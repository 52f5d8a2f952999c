import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from PIL import Image
from pydantic import Field

import fedbench

LAYOUT = "the layout is train/<class>/<image> and test/<class>/<image>"


@fedbench.dataset("folder", version=1)
def folder(
    path: Path,
    resize: Annotated[int, Field(ge=1, le=4096)] | None = None,
    test_folder: str = "test",
) -> fedbench.Dataset:
    """Image files under train/<class>/ and test/<class>/."""
    if test_folder.lower() == "train":
        raise fedbench.InputError("should not be the training images' folder", "test_folder")
    train, test = _list_split(path, "train"), _list_split(path, test_folder.lower())
    classes = sorted(train)
    if strangers := sorted(test.keys() - train.keys()):
        raise _refusal(
            f"{path} has the test class {strangers[0]!r}, but no such training class; "
            "give the folders the same names in both"
        )

    def labelled(split: dict[str, list[Path]]) -> tuple[list[Path], list[int]]:
        files = [split.get(name, []) for name in classes]
        labels = [label for label, members in enumerate(files) for _ in members]
        return [file for members in files for file in members], labels

    return fedbench.ImageFiles(*labelled(train), *labelled(test), classes=classes, resize=resize)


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
        raise _refusal(
            f"{root} should have one folder named {split}; {LAYOUT}, and the option test_folder "
            "gives the second another name"
        )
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
