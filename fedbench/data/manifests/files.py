"""Finding the image file that each row of a manifest names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PureWindowsPath

from fedbench.data.image_checks import is_companion_folder
from fedbench.data.manifests.rows import SPLITS, Row
from fedbench.data.names import file_key, name_key, value_key
from fedbench.utils.errors import InputError

SUFFIX = re.compile(r"\.(jpe?g|jfif|jp2|png|tiff?|bmp|gif|webp|p[bgp]m|dcm|dicom)$")
MAX_NAMED = 20


class ImageFinder:
    """It finds files under one folder: where a row says, or else by the end of their path."""

    def __init__(self, root: Path, ignore: Sequence[str]) -> None:
        self._root = root
        self._ignore = [_path_key(pattern).rstrip("/") for pattern in ignore]
        self._children: dict[Path, dict[str, list[Path]]] = {}

    def place(self, rows: list[Row]) -> list[Row]:
        """Replace each row's text with its file. Return the rows that are not ignored."""
        kept = [row for row in rows if not self._is_ignored(str(row.image or ""))]
        missing = []
        located: list[tuple[Row, Path]] = []
        for row in kept:
            cell = "" if row.image is None else str(row.image)
            row.image = self._in_any_case(self._root / cell.replace("\\", "/"))
            if os.path.isfile(row.image):  # noqa: PTH113 (Path.is_file raises on a long name.)
                located.append((row, Path()))
                continue
            row.image = self._search(cell, row.place)
            if row.image is None:
                missing.append(f"{row.place}: {cell!r}")
                continue
            depth = _path_key(cell).removeprefix("./").count("/")
            located.append((row, row.image.relative_to(self._root).parents[depth]))
        if missing:
            raise InputError(
                f"{len(missing)} of its images are not in {self._root}; make their paths relative "
                "to it, or to a folder that you give as images:\n  "
                + "\n  ".join(missing[:MAX_NAMED])
            )
        self._refuse_stand_ins(located)
        return kept

    def place_masks(self, rows: list[Row]) -> None:
        """A mask is not searched for, since its image or another mask often has its name."""
        for row in rows:
            if row.mask is None:
                continue
            row.mask = self._in_any_case(self._root / row.mask)
            if not os.path.isfile(row.mask):  # noqa: PTH113
                raise InputError(
                    f"{row.place} has the mask {row.mask}, which is not there; make its path "
                    f"relative to {self._root}, or to a folder that you give as masks"
                )
            if row.mask.samefile(row.image):
                raise InputError(f"{row.place} has {row.mask} as both image and mask; correct one")

    def _refuse_stand_ins(self, located: list[tuple[Row, Path]]) -> None:
        """Refuse a file that only has the name of a lost image, such as its mask or an old copy.

        `located` has each row with the first folders that its path omits.
        """
        omitted = {folders for _, folders in located}
        doubtful = set()
        for folders in omitted:
            is_below_other_images = not omitted.isdisjoint(folders.parents)
            if is_below_other_images or any(map(is_companion_folder, folders.parts)):
                doubtful.add(folders)
        suspects = [(row, folders) for row, folders in located if folders in doubtful]
        if suspects:
            row, folders = suspects[0]
            raise InputError(
                f"{len(suspects)} of its images are not where their rows say, such as that of "
                f"{row.place}. {row.image} has its name, but may be another image; restore the "
                f"image or, if it is this one, write each row's whole path, here with "
                f"{folders.as_posix()}/ in front"
            )

    def _is_ignored(self, name: str) -> bool:
        if not self._ignore:
            return False
        parts = _path_key(name).split("/")
        for depth, part in enumerate(parts, 1):
            path = "/".join(parts[:depth])
            for pattern in self._ignore:
                if fnmatchcase(part, pattern) or fnmatchcase(path, pattern):
                    return True
        return False

    def _in_any_case(self, file: Path) -> Path:
        if os.path.lexists(file) or file == file.parent:
            return file
        folder = self._in_any_case(file.parent)
        if folder not in self._children:
            self._children[folder] = defaultdict(list)
            if os.path.isdir(folder):  # noqa: PTH112
                for child in folder.iterdir():
                    self._children[folder][file_key(child.name)].append(child)
        alike = self._children[folder].get(file_key(file.name), [])
        return alike[0] if len(alike) == 1 else file

    def _search(self, cell: str, place: str) -> Path | None:
        tail = "/" + _path_key(cell).removeprefix("./")
        matches = []
        for file in self._by_name.get(tail.rpartition("/")[2], ()):
            key = f"/{file_key(file)}"
            if key.endswith(tail) or SUFFIX.sub("", key).endswith(tail):
                matches.append(file)
        if not matches:
            return None
        if len(matches) > 1:
            raise InputError(
                f"{place} has {cell!r}, which may be {matches[0]} or {matches[1]}; leave one out "
                "with ignore: [...], or give the folder of the right one as images"
            )
        return self._root / matches[0]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Every file under the folder, by its name with and without an image's suffix."""
        files_by_name = defaultdict(list)
        for file in self.files:
            name = file_key(file.rpartition("/")[2])
            for key in {name, SUFFIX.sub("", name)}:
                files_by_name[key].append(file)
        return files_by_name

    @cached_property
    def files(self) -> list[str]:
        """The path from the folder to each file under it that is not ignored."""
        files = []
        visited = set()
        for folder, sub_folders, names in os.walk(self._root, followlinks=True):
            # A link may lead to a folder that was already read, or that holds the link.
            real_folder = Path(folder).resolve()
            if real_folder in visited:
                sub_folders.clear()
                continue
            visited.add(real_folder)
            sub_folders[:] = sorted(name for name in sub_folders if not name.startswith("."))
            relative_folder = Path(folder).relative_to(self._root)
            for name in sorted(names):
                file = (relative_folder / name).as_posix()
                if not self._is_ignored(file):
                    files.append(file)
        return files


def without_repeats(rows: list[Row]) -> list[Row]:
    """Keep one row for each file. A table of boxes or of readers lists an image several times."""
    first_rows: dict[Path, Row] = {}
    kept = []
    for row in rows:
        first = row
        if isinstance(row.image, Path):
            first = first_rows.setdefault(row.image.resolve(), row)
        if first is row:
            kept.append(row)
            continue
        first_facts = _facts(first)
        for role, fact in _facts(row).items():
            if fact != first_facts[role]:
                raise InputError(
                    f"{first.place} and {row.place} both list {row.image}, and differ in its "
                    f"{role}; keep one row, with all that is true of the image"
                )
    return kept


def _facts(row: Row) -> dict[str, object]:
    split = value_key(row.split)
    return {
        "label": (set(map(value_key, row.labels)), row.unknown),
        "mask": row.mask,
        "split": SPLITS.get(split, split),
        "client": name_key(row.client),
        "group": name_key(row.group),
        "attributes": list(map(value_key, row.attributes)),
    }


def with_stored_image(row: Row, root: Path) -> Row:
    """Give a row of Parquet the image that it holds or names."""
    stored = row.image
    path = None
    if isinstance(stored, dict):
        path = stored.get("path")
        stored = stored.get("bytes") or path
    if isinstance(stored, str):
        return replace(row, image=root / stored)
    if not isinstance(stored, bytes):
        raise InputError(f"{row.place} holds no image file, but {str(row.image)[:40]!r}")
    former_path = PureWindowsPath(str(path or ""))  # It takes both kinds of slash.
    return replace(row, image=stored, former_path=former_path if former_path.name else None)


def _path_key(path: str) -> str:
    return file_key(path.replace("\\", "/"))
