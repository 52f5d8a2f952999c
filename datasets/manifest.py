"""Datasets that are tables: a spreadsheet of image files, or Parquet that holds the images."""

import json
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

import fedbench

Role = Literal["path", "image", "label", "split", "client", "group"]
Columns = Annotated[
    dict[Annotated[Role, BeforeValidator(lambda role: str(role).casefold())], str] | None,
    Field(description="It gives the table's name for a column, as in {path: File, label: Finding}"),
]
Resize = Annotated[int, Field(ge=1, le=4096)] | None
WhiteLevel = Annotated[int, Field(ge=1, le=65535)] | None
Cells = Mapping[int, Any]  # It maps each row number to that row's value in one column.

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
}
OPTIONAL: tuple[Role, ...] = ("split", "client", "group")
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
MAX_NAMED = 20


@fedbench.dataset("manifest", version=1)
def manifest(
    path: Path,
    columns: Columns = None,
    sheet: str | None = None,
    images: Path | None = None,
    resize: Resize = None,
    white_level: WhiteLevel = None,
) -> fedbench.Dataset:
    """A CSV, TSV or xlsx file of path and label and, optionally, split, client and group."""
    names = _column_names("path", columns)
    try:
        table = fedbench.read_table(path, [names["path"], names["label"]], sheet=sheet)
    except fedbench.InputError as error:
        hint = ". To use other names, set columns: {path: ..., label: ...}"
        lacks_columns = isinstance(error, LookupError)
        raise fedbench.InputError(f"{error}{hint if lacks_columns else ''}", "path") from None
    try:
        found = {role: table.column(name) for role, name in names.items()}
        cells = _present(found, names, columns or {}, table.header)
        used = {names[role].casefold() for role in cells}
        unused = {
            name: [row[at] for row in table.rows.values()]
            for at, name in enumerate(table.header)
            if name and name.casefold() not in used
        }
        _check_unused(unused, cells)
        files = _find_files(cells.pop("path"), images or path.parent)
        # By name, so that sorting the spreadsheet changes no result.
        ordered = dict(sorted(files.items(), key=lambda item: _key(item[1].as_posix())))
        return _assemble(ordered, cells, resize, white_level)
    except fedbench.InputError as error:
        raise fedbench.InputError(f"{path}: {error}", "path") from None


@fedbench.dataset("parquet", version=1)
def parquet(
    path: Path, columns: Columns = None, resize: Resize = None, white_level: WhiteLevel = None
) -> fedbench.Dataset:
    """Parquet files of image and label, as Hugging Face stores them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    files = sorted(path.rglob("[!.]*.parquet")) if path.is_dir() else [path]
    try:
        if not files:
            raise fedbench.InputError("it holds no .parquet files")
        parts = list(map(pq.read_table, files))
        table = pa.concat_tables(parts)
        header = {name.casefold(): name for name in table.column_names}
        names = _column_names("image", columns, header)
        found = {
            role: dict(enumerate(table[header[name.casefold()]].to_pylist(), 1))
            for role, name in names.items()
            if name.casefold() in header
        }
        cells = _present(found, names, {"image", "label", *(columns or ())}, table.column_names)
        if "split" not in cells and path.is_dir():
            splits = [_split_of(file.relative_to(path), len(files)) for file in files]
            each = (
                split for split, part in zip(splits, parts, strict=True) for _ in range(len(part))
            )
            cells["split"] = dict(enumerate(each, 1))
        used = {names[role].casefold() for role in found}
        unused = (name for name in table.column_names if name.casefold() not in used)
        _check_unused({name: table[name].to_pylist() for name in unused}, cells)
        sources = {
            row: _stored_image(image, row, path) for row, image in cells.pop("image").items()
        }
        texts: dict[Role, Cells] = {
            role: {row: _text(cell, row, role) for row, cell in column.items()}
            for role, column in cells.items()
        }
        label = header[names["label"].casefold()]
        titles, *others = (_class_names(part.schema.metadata, label) for part in parts)
        if any(each != titles for each in others):
            raise fedbench.InputError("its files number the classes differently; save them alike")
        return _assemble(sources, texts, resize, white_level, titles)
    except (fedbench.InputError, pa.ArrowException, OSError) as error:
        raise fedbench.InputError(f"{path}: {error}", "path") from None


def _column_names(image: Role, given: Columns, header: Mapping[str, str] = {}) -> dict[Role, str]:
    names: dict[Role, str] = {role: role for role in (image, "label", *OPTIONAL)}
    if image == "image" and "image" not in header and "img" in header:
        names["image"] = "img"
    for role in (given or {}).keys() - names.keys():
        raise fedbench.InputError(f"has no {role} here; write {image}", "columns")
    return names | (given or {})


def _present(
    found: Mapping[Role, Cells | None], names: Mapping[Role, str], needed: Any, header: list[str]
) -> dict[Role, Cells]:
    for role in needed:
        if found.get(role) is None:
            raise fedbench.InputError(
                f"it has no column {names[role]!r}, only {', '.join(header)}; name the one that "
                f"is the {role} with columns: {{{role}: ...}}"
            )
    return {role: cells for role, cells in found.items() if cells is not None}


def _check_unused(unused: Mapping[str, Iterable[object]], roles: Collection[Role]) -> None:
    """Point out unused columns, since a missed split or patient column leaks test images."""
    for name, cells in unused.items() if "split" not in roles else ():
        if any(SPLITS.get(str(cell).casefold()) == "train" for cell in cells):
            raise fedbench.InputError(
                f"{name!r} looks like the split; set columns: {{split: {name}}}"
            )
    if unused and (lacking := [role for role in ("client", "group") if role not in roles]):
        warnings.warn(
            f"these columns are not used: {', '.join(unused)}. If one is the "
            f"{' or the '.join(lacking)}, set columns: {{{lacking[-1]}: ...}}",
            stacklevel=1,
        )


def _key(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treats as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def _find_files(cells: Cells, root: Path) -> dict[int, Path]:
    @cache
    def children(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for child in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(_key(child.name), []).append(child)
        return found

    def find(file: Path) -> Path:
        if os.path.lexists(file) or file == file.parent:
            return file
        alike = children(find(file.parent)).get(_key(file.name), [])
        return alike[0] if len(alike) == 1 else file

    files = {row: find(root / cell.replace("\\", "/")) for row, cell in cells.items()}
    if missing := [
        f"row {row}: {cells[row]!r}"
        for row, file in files.items()
        if not os.path.isfile(file)  # noqa: PTH113 (Path.is_file raises on a long name.)
    ]:
        raise fedbench.InputError(
            f"{len(missing)} of its images are not in {root}; make their paths relative to it, or "
            "to a folder that you give as images:\n  " + "\n  ".join(missing[:MAX_NAMED])
        )
    rows: dict[Path, int] = {}
    for row, file in files.items():
        if rows.setdefault(real := file.resolve(), row) != row:
            raise fedbench.InputError(
                f"rows {rows[real]} and {row} both list {cells[row]!r}; keep one"
            )
    return files


def _split_of(file: Path, files: int) -> str:
    words = {SPLITS.get(word) for word in re.findall("[a-z]+", str(file).lower())} - {None}
    if len(words) == 1 or (files == 1 and not words):
        return next(iter(words), None) or "train"
    raise fedbench.InputError(
        f"the name {str(file)!r} should have one of train, test and validation"
    )


def _stored_image(image: Any, row: int, path: Path) -> bytes | Path:
    stored = image.get("bytes") or image.get("path") if isinstance(image, dict) else image
    if isinstance(stored, str):
        return (path if path.is_dir() else path.parent) / stored
    if not isinstance(stored, bytes):
        raise fedbench.InputError(f"row {row} holds no image file, but {str(image)[:40]!r}")
    return stored


def _text(cell: object, row: int, role: str) -> str:
    if isinstance(cell, list | dict):
        raise fedbench.InputError(f"row {row} has the {role} {cell}; an image can have only one")
    return "" if cell is None or cell != cell else str(cell)  # Only NaN differs from itself.


def _class_names(metadata: Mapping[bytes, bytes] | None, column: str) -> dict[str, str]:
    described = json.loads((metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names", ())
    return {str(label): name for label, name in enumerate(names)}


def _assemble(
    sources: Mapping[int, Path | bytes],
    cells: Mapping[Role, Cells],
    resize: int | None,
    white_level: int | None,
    titles: Mapping[str, str] = {},
) -> fedbench.Dataset:
    train, test = _split_rows(list(sources), cells.get("split"))
    labels = _names("label", cells["label"], train + test)
    is_numbered = all(re.fullmatch(r"-?\d+([.,]0+)?", name) for name in labels.values())
    if is_numbered:
        labels = {row: re.sub(r"[.,]0+$", "", name) for row, name in labels.items()}
    for row, name in labels.items():
        if name in SPREADSHEET_ERRORS or (titles and name not in titles):
            raise fedbench.InputError(
                f"row {row} has the label {name!r}; fix it, or remove the row"
            )
    classes = sorted(
        {labels[row] for row in train}, key=lambda n: (is_numbered and int(n), _key(n))
    )
    numbers = {name: number for number, name in enumerate(classes)}
    for row in test:
        if labels[row] not in numbers:
            raise fedbench.InputError(
                f"row {row} is a test image of {labels[row]!r}, and no training image is; "
                "fix its label, or remove it"
            )
    owners: dict[str, Any] = {}
    for role in ("client", "group"):
        if column := cells.get(role):
            # A test image may have no client or group.
            names = _names(role, column, train + [row for row in test if column[row]])
            owners[f"{role}_train"] = [names[row] for row in train]
            owners[f"{role}_test"] = [names.get(row, "") for row in test]
    return fedbench.ImageFiles(
        [sources[row] for row in train],
        [numbers[labels[row]] for row in train],
        [sources[row] for row in test],
        [numbers[labels[row]] for row in test],
        classes=[titles.get(name, name) for name in classes],
        resize=resize,
        white_level=white_level,
        **owners,
    )


def _split_rows(rows: list[int], cells: Cells | None) -> tuple[list[int], list[int]]:
    if cells is None:
        return rows, []
    found: dict[str, list[int]] = {split: [] for split in SPLITS.values()}
    for row in rows:
        if (split := SPLITS.get(cells[row].casefold())) is None:
            raise fedbench.InputError(
                f"row {row} has the split {cells[row]!r}; write train or test"
            )
        found[split].append(row)
    if unused := len(found["validation"]):
        if not found["test"]:
            raise fedbench.InputError("it has validation images and no test ones; call them test")
        warnings.warn(
            f"left out {unused} validation images: only train and test are used", stacklevel=1
        )
    return found["train"], found["test"]


def _names(role: str, cells: Cells, rows: list[int]) -> dict[int, str]:
    """Return each row's name. Names that differ only in letter case get one spelling."""
    spellings: dict[str, str] = {}
    for row in rows:
        if not cells[row]:
            raise fedbench.InputError(f"row {row} has no {role}; fill it in, or remove the row")
    return {row: spellings.setdefault(_key(cells[row]), cells[row]) for row in rows}
