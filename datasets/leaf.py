"""Grey images in the JSON files of LEAF (Caldas et al., 2018), such as FEMNIST.

FEMNIST's classes 0 to 9 are digits, 10 to 35 are capital letters, and 36 to 61 are small letters.
"""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fedbench

LAYOUT = 'LEAF writes {"user_data": {"<user>": {"x": [...], "y": [...]}}}'
MAX_CLASSES = 1000


class Writings(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[Any]
    writers: list[str]  # This has the writer of each image.


@fedbench.dataset("leaf", citation="Caldas et al., 2018", version=1)
def leaf(path: Path) -> fedbench.Dataset:
    """FEMNIST in LEAF's JSON files, under train/ and test/. Each writer is a client."""
    folders = {child.name.lower(): child for child in path.glob("*") if child.is_dir()}
    if "test" in folders and "train" not in folders:
        raise fedbench.InputError(f"{path} has test/ and no train/; add it", "path")
    splits = {"train": _read_folder(folders.get("train", path))}
    for name in ("test", "val"):
        if name in folders:
            splits[name] = _read_folder(folders[name])
    try:
        return _dataset_of(splits)
    except fedbench.InputError as error:
        raise fedbench.InputError(f"{path}: {error}", "path") from None


def _dataset_of(splits: dict[str, Writings]) -> fedbench.Dataset:
    # A small sample of the writers may have a class in its test images alone.
    last_label = max(int(split.labels.max()) for split in splits.values())
    classes = [str(label) for label in range(last_label + 1)]
    x_train, y_train, client_train = splits["train"]
    x_test, y_test, client_test = splits.get("test", (None, None, None))
    data = fedbench.Dataset(
        x_train, y_train, x_test, y_test, client_train, classes, client_test=client_test
    )
    if "test" in splits:
        data = data.with_official_split()
    if "val" in splits:
        x_val, y_val, client_val = splits["val"]
        data = data.with_validation(x_val, y_val, clients=client_val)
    return data


def _read_folder(folder: Path) -> Writings:
    users = []
    for file in sorted(folder.glob("[!.]*.json")):
        users += _read_file(file)
    if not users:
        raise fedbench.InputError(
            f"{folder} holds no .json files with images; give the folder of train/ and test/",
            "path",
        )
    if len({user.images.shape[1:] for user in users}) > 1:
        raise fedbench.InputError(f"the images in {folder} differ in size; keep one size", "path")
    return Writings(
        np.concatenate([user.images for user in users]),
        np.concatenate([user.labels for user in users]),
        [writer for user in users for writer in user.writers],
    )


def _read_file(file: Path) -> list[Writings]:
    try:
        user_data = json.loads(file.read_bytes())["user_data"]
        users = [(name, user["x"], user["y"]) for name, user in user_data.items()]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise fedbench.InputError(f"{file} is not one of LEAF's files; {LAYOUT}", "path") from None
    return [_read_user(file, name, x, y) for name, x, y in users if x or y]


def _read_user(file: Path, name: str, x: Any, y: Any) -> Writings:
    refusal = fedbench.InputError(
        f"{file}: the user {name!r} should have, in x, square grey images as rows of numbers from "
        f"0 to 1 and, in y, a class from 0 to {MAX_CLASSES - 1} for each. Of LEAF's datasets, only "
        "FEMNIST has this form",
        "path",
    )
    try:
        pixels = np.array(x, np.float64)
        labels = np.array(y, np.float64)
        side = math.isqrt(pixels.shape[1])
        pixels = pixels.reshape(len(labels), side, side)
    except (ValueError, TypeError, IndexError):
        raise refusal from None
    are_images = side > 1 and ((pixels >= 0) & (pixels <= 1)).all()
    are_labels = labels.shape == (len(x),) and np.isin(labels, np.arange(MAX_CLASSES)).all()
    if not (are_images and are_labels):
        raise refusal
    images = (pixels * 255).round().astype(np.uint8)
    return Writings(images, labels, [name] * len(labels))
