"""`read_manifest`, which gathers the rows of every file of a manifest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedbench.data.image_files import ImageFiles
from fedbench.data.manifests import tables
from fedbench.data.manifests.assembly import assemble
from fedbench.data.manifests.files import Finder, refuse_repeats, stored_image
from fedbench.data.manifests.labels import check_for_joined_labels
from fedbench.data.manifests.names import file_key
from fedbench.data.manifests.rows import HOW_TO_NAME, Row, RowReader
from fedbench.data.manifests.values import Values
from fedbench.data.spreadsheets import NoHeader
from fedbench.utils.errors import InputError


def read_manifest(
    path: Path,
    *,
    columns: Mapping[Any, str | Sequence[str]] | None = None,
    values: Mapping[str, Mapping[str, str | None]] | None = None,
    label_separator: str | None = None,
    test_path: Path | None = None,
    val_path: Path | None = None,
    sheet: str | None = None,
    images: Path | None = None,
    ignore: Sequence[str] | None = None,
    is_parquet: bool = False,
    **reading: Any,
) -> ImageFiles:
    """Read a table of images and labels, as the datasets `manifest` and `parquet` do.

    Args:
        path: A CSV, TSV, xlsx or JSON lines file, or a folder as Hugging Face lays it out.
        columns: The column, or a template of columns, for each of path, label, split, client and
            group. The label may also be a list of columns of 0 and 1.
        values: What cells mean, by role or column. "skip" drops the row, and None empties the cell.
        label_separator: What stands between several labels in one cell.
        test_path: A table of the test images, or a .txt file that lists some of those in `path`.
        val_path: The same for the validation images.
        sheet: The sheet of an xlsx file.
        images: The folder that the images' paths start from. By default it is their table's.
        ignore: Patterns of files and folders to leave out, such as "*_mask*".
        is_parquet: Whether the tables are Parquet, with the role image instead of path. Then
            `sheet`, `images` and `ignore` have no effect.
        **reading: Keywords of `ImageFiles`, such as `resize`.

    Returns:
        The images, with the splits, clients and groups that the table gives.

    Raises:
        InputError: A table is unreadable, or a row is wrong. The message names the row.

    Example:
        data = fedbench.read_manifest(Path("list.csv"), columns={"label": "Finding"}, resize=128)
    """
    with _in_file(path):
        meanings = Values(values or {})
    reader = RowReader("image" if is_parquet else "path", columns or {}, meanings, label_separator)
    others = {"test": test_path, "validation": val_path}
    found: list[tuple[tables.Table, str | None]] = []
    lists: dict[str, Path] = {}
    with _in_file(None):
        for file in tables.files_of(path, is_parquet=is_parquet):
            found.append((_read(file, reader, sheet, is_parquet), None))
    own_files = len(found)
    for name, other in others.items():
        if other and other.suffix.lower() == ".txt" and path.suffix.lower() != ".txt":
            lists[name] = other
        elif other:
            with _in_file(None, "test_path" if name == "test" else "val_path"):
                own_sheet = sheet if other.suffix == path.suffix else None
                found.append((_read(other, reader, own_sheet, is_parquet), name))

    with _in_file(path):
        home, by_folder = path if path.is_dir() else path.parent, dict[Path, list[Row]]()
        for table, split in found:
            if not (split or reader.has_split(table)):
                if path.is_dir():
                    split = tables.split_of(table.file.relative_to(path), own_files)
                elif test_path or val_path:
                    split = "train"
            is_inside = table.file.is_relative_to(home)
            name = str(table.file.relative_to(home) if is_inside else table.file)
            rows = reader.read(table, "" if table.file == path else f" of {name}", split)
            by_folder.setdefault(images or table.file.parent, []).extend(rows)
        rows = [row for own in by_folder.values() for row in own]
        _move_listed(rows, lists, reader.skipped_images)
        if label_separator is None and not reader.label_columns:
            check_for_joined_labels(rows)
        if is_parquet:
            for row in rows:
                row.image = stored_image(row, home)
        else:
            finders = ((Finder(root, ignore or ()), own) for root, own in by_folder.items())
            refuse_repeats(rows := [row for finder, own in finders for row in finder.place(own)])
            # By name, so that sorting the spreadsheet changes no result.
            rows.sort(key=lambda row: file_key(row.image.as_posix()))
        reader.warn(list(reading.get("tags") or ()))
        return assemble(rows, reader, reading)


@contextmanager
def _in_file(file: Path | None, option: str = "path") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.key:
            raise
        raise InputError(f"{file}: {error}" if file else str(error), option) from None


def _read(file: Path, reader: RowReader, sheet: str | None, is_parquet: bool) -> tables.Table:
    if is_parquet:
        return tables.read_parquet(file)
    if file.suffix.lower() == ".jsonl":
        return tables.read_json_lines(file)
    try:
        return tables.read_spreadsheet(file, reader.headers(), sheet)
    except NoHeader as error:
        hint = f"To use other names, set columns: {{path: ..., label: ...}}. {HOW_TO_NAME}"
        raise InputError(f"{error}. {hint}") from None


def _move_listed(rows: list[Row], lists: Mapping[str, Path], skipped: list[Any]) -> None:
    """Move the rows that a plain list of images names to that list's split."""
    if not lists:
        return
    by_name = {file_key(str(row.image)): row for row in rows}
    known = by_name.keys() | {file_key(str(image)) for image in skipped}
    moved: dict[str, str] = {}
    for split, file in lists.items():
        if not (lines := tables.read_lines(file)):
            raise InputError(f"{file} is empty; list one image on each line")
        for number, line in lines.items():
            place = f"line {number} of {file.name} has {line!r}"
            if (key := file_key(line)) not in known:
                raise InputError(f"{place}, and no row does; write it as the table does")
            if moved.setdefault(key, split) != split:
                raise InputError(f"{place}, which is a test image too; keep it in one list")
            if key in by_name:
                by_name[key].split = split
