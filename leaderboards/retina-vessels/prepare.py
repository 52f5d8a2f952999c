"""List the photographs and masks of DRIVE and CHASE_DB1 in one table, masks.csv.

Usage: python prepare.py FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

SOURCE = "https://github.com/mipple1986/data"


class Eye(NamedTuple):
    """Each centre has two observers' masks, and `mask` is the first one's."""

    path: str
    mask: str
    client: str
    group: str
    split: str


def drive() -> Iterator[Eye]:
    """The split is DRIVE's own. It names no patients, so each photograph counts as one."""
    for number in range(1, 41):
        folder, ending, split = "testing", "test", "test"
        if number > 20:
            folder, ending, split = "training", "training", "train"
        photograph = f"DRIVE/datasets/{folder}/images/{number:02}_{ending}.tif"
        mask = f"DRIVE/datasets/{folder}/1st_manual/{number:02}_manual1.gif"
        yield Eye(photograph, mask, "DRIVE", f"adult {number}", split)


def chase() -> Iterator[Eye]:
    """CHASE_DB1 has no split. The last four children are tested, each with both eyes."""
    for child in range(1, 15):
        split = "train" if child <= 10 else "test"
        for side in "LR":
            stem = f"CHASEDB1/Image_{child:02}{side}"
            yield Eye(f"{stem}.jpg", f"{stem}_1stHO.png", "CHASE_DB1", f"child {child}", split)


def prepare(folder: Path) -> None:
    eyes = [*drive(), *chase()]
    for eye in eyes:
        for file in (folder / eye.path, folder / eye.mask):
            if not file.is_file():
                sys.exit(f"{file} is missing; get it from {SOURCE}")
    pd.DataFrame(eyes).to_csv(folder / "masks.csv", index=False)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    prepare(Path(sys.argv[1]))
