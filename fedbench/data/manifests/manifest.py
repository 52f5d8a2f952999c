"""`read_manifest`, which gathers the rows of every file of a manifest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fedbench.data.image_files import ImageFiles
from fedbench.data.manifests.assembly import assemble
from fedbench.data.manifests.columns import RowReader
from fedbench.data.manifests.files import ImageFinder, with_stored_image, without_repeats
from fedbench.data.manifests.labels import (
    refuse_joined_labels,
    vocabularies_of,
    with_vocabularies_checked,
)
from fedbench.data.manifests.owners import with_owners_checked
from fedbench.data.manifests.pairs import table_of_pairs
from fedbench.data.manifests.rows import (
    OWNERS,
    ROLES,
    Listing,
    Row,
    SplitRows,
    Values,
    divide,
    notes_on_skipped,
)
from fedbench.data.manifests.tables import (
    ManifestTable,
    files_of,
    read_lines,
    read_parquet,
    read_text_table,
    split_in_name,
)
from fedbench.data.names import file_key, value_key
from fedbench.data.spreadsheets import COMPRESSED, TableFile, load_table_file
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.text import count, listed


class _ManifestFiles(NamedTuple):
    main_tables: list[ManifestTable]
    split_tables: dict[str, ManifestTable]  # Each of these holds all the images of one split.
    split_lists: dict[str, TableFile]  # Each of these names some images of the main tables.

    @property
    def tables(self) -> list[ManifestTable]:
        return [*self.main_tables, *self.split_tables.values()]


def read_manifest(
    path: Path,
    *,
    columns: Mapping[Any, str | Sequence[str] | None] | None = None,
    values: Mapping[str, Mapping[str, str | None]] | None = None,
    label_separator: str | None = None,
    test_path: Path | None = None,
    val_path: Path | None = None,
    sheet: str | None = None,
    images: Path | None = None,
    ignore: Sequence[str] | None = None,
    encoding: str | None = None,
    disjoint_classes: bool = False,
    attributes: Sequence[str] | None = None,
    is_parquet: bool = False,
    mask_values: Mapping[str, str] | None = None,
    masks: Path | None = None,
    **reading: Any,
) -> ImageFiles:
    """Read a table of images and labels, as the datasets `manifest` and `parquet` do.

    Args:
        path: A CSV, TSV, xlsx or JSON lines file, or a folder as Hugging Face lays it out.
            A file may be compressed as .gz, .bz2, .xz or .zip.
        columns: The column, or a template of columns, for each of path, label, split, client and
            group. The label may also be a list of columns of 0 and 1. An evident column of
            patients or of sites is the group or the client, unless that role is None here.
            Without such a column, patients that the paths name are the groups.
        values: What cells mean, by role or column. "skip" drops the row, and None empties the cell.
            In a list of label columns, "unknown" gives -1.
        label_separator: What stands between several labels in one cell.
        test_path: A table of the test images, or a .txt file that lists some of those in `path`.
        val_path: The same for the validation images.
        sheet: The sheet of an xlsx file.
        images: The folder that the images' paths start from. By default it is their table's.
        ignore: Patterns of files and folders to leave out, such as "*_mask*".
        encoding: The encoding of the text files, in place of the detected one.
        disjoint_classes: Whether some clients truly share no class with the others.
        attributes: The columns, such as sex and age, that predictions carry. No model sees them.
        is_parquet: Whether the tables are Parquet, with the role image instead of path. Then
            `sheet`, `encoding`, `images` and `ignore` have no effect.
        mask_values: With this, even if it is empty, the role mask replaces label, as in the dataset
            `segmentation`. It names the class of some values, as in `{"255": "vessel"}`. `path`
            may then be a folder of images and masks, which are paired by name.
        masks: The folder that the masks' paths start from. By default it is their table's.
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
    image_role = "image" if is_parquet else "path"
    label_role = "label" if mask_values is None else "mask"
    reader = RowReader(
        image_role, columns or {}, meanings, label_separator, attributes or (), label_role
    )
    if label_role == "mask" and path.is_dir():
        with _in_file(path):
            if test_path or val_path or images or masks:
                raise InputError("a folder takes no test_path, val_path, images or masks")
            files = _ManifestFiles([table_of_pairs(path, ignore or ())], {}, {})
    else:
        files = _open_files(
            path, test_path, val_path, reader, sheet, encoding, is_parquet=is_parquet
        )

    with _in_file(path):
        tags = reading.get("tags") or {}
        reader.choose_owner_columns(files.tables, [role for role in tags if tags[role] is not None])
        rows_by_folder = _read_tables(path, files, reader)
        if meanings.unseen:
            inform(f"No row has {listed(meanings.unseen)}, so that part of values has no effect.")
        notes = notes_on_skipped(reader.skip_reasons, "row")
        listed_rows = [row for rows in rows_by_folder.values() for row in rows]
        _move_listed(listed_rows, files.split_lists, reader.skipped_images)

        if is_parquet:
            home = _home_of(path)
            placed_rows = [with_stored_image(row, home) for row in listed_rows]
        else:
            placed_rows = []
            for folder, rows in rows_by_folder.items():
                kept_rows = ImageFinder(images or folder, ignore or ()).place(rows)
                ImageFinder(masks or folder, ()).place_masks(kept_rows)
                placed_rows += kept_rows
        ignored = len(listed_rows) - len(placed_rows)
        if ignored:
            notes.append(f"Left out, as ignore says: {count(ignored, 'row')}.")
        rows = without_repeats(placed_rows)
        repeats = len(placed_rows) - len(rows)
        if repeats:
            notes.append(
                f"Each image counts once. Repeating an earlier row: {count(repeats, 'row')}."
            )
        if not is_parquet:
            # By name, so that sorting the spreadsheet changes no result.
            rows.sort(key=lambda row: file_key(row.image.as_posix()))
        if label_separator is None and not reader.label_columns:
            refuse_joined_labels(rows)

        listing = replace(_listing_of(rows, reader), mask_values=mask_values)
        data: ImageFiles = assemble(listing, reading).with_notes(*notes)
        data = with_owners_checked(
            data, listing.splits, reader, files.tables, expects_patients=True
        )
        # One list of classes serves every client.
        if reader.label_columns or reader.titles or label_role == "mask":
            return data
        return with_vocabularies_checked(data, vocabularies_of(data), disjoint_classes)


def _open_files(
    path: Path,
    test_path: Path | None,
    val_path: Path | None,
    reader: RowReader,
    sheet: str | None,
    encoding: str | None,
    *,
    is_parquet: bool,
) -> _ManifestFiles:
    def open_table(file: Path, sheet: str | None) -> ManifestTable:
        if is_parquet:
            return read_parquet(file)
        return read_text_table(load_table_file(file, encoding), reader.headers(), sheet)

    with _in_file(None):
        main_tables = [open_table(file, sheet) for file in files_of(path, is_parquet=is_parquet)]
    files = _ManifestFiles(main_tables, {}, {})
    split_files = [("test", "test_path", test_path), ("validation", "val_path", val_path)]
    for split, option, file in split_files:
        if file is None:
            continue
        with _in_file(None, option):
            if _format_of(file) == _format_of(path):
                files.split_tables[split] = open_table(file, sheet)
            elif _format_of(file) == ".txt":
                files.split_lists[split] = load_table_file(file, encoding)
            else:
                files.split_tables[split] = open_table(file, None)
    return files


def _read_tables(
    path: Path, files: _ManifestFiles, reader: RowReader, images: Path | None = None
) -> dict[Path, list[Row]]:
    """Return every table's rows, by the folder that their images' paths start from."""
    tables_and_splits = []
    for table in files.main_tables:
        split = None
        if not reader.has_split(table):
            if path.is_dir():
                is_only_file = len(files.main_tables) == 1
                split = split_in_name(table.file.relative_to(path), is_only_file=is_only_file)
            elif files.split_tables or files.split_lists:
                split = "train"
        tables_and_splits.append((table, split))
    tables_and_splits += [(table, split) for split, table in files.split_tables.items()]

    rows_by_folder = defaultdict(list)
    for table, split in tables_and_splits:
        rows = reader.read(table, _file_suffix(table.file, path), split)
        rows_by_folder[images or table.file.parent].extend(rows)
    return rows_by_folder


def _home_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _file_suffix(file: Path, path: Path) -> str:
    """Return what follows a row's number in a message, as in "row 3 of test.csv"."""
    if file == path:
        return ""
    home = _home_of(path)
    if file.is_relative_to(home):
        return f" of {file.relative_to(home)}"
    return f" of {file}"


def _move_listed(rows: list[Row], lists: Mapping[str, TableFile], skipped: list[Any]) -> None:
    """Move the rows that a plain list of images names to that list's split."""
    if not lists:
        return
    image_keys = {file_key(str(row.image)) for row in rows}
    image_keys.update(file_key(str(image)) for image in skipped)
    split_by_key: dict[str, str] = {}
    for split, file in lists.items():
        lines = read_lines(file)
        if not lines:
            raise InputError(f"{file.path} is empty; list one image on each line")
        for number, line in lines.items():
            place = f"line {number} of {file.path.name} has {line!r}"
            key = file_key(line)
            if key not in image_keys:
                raise InputError(f"{place}, and no row does; write it as the table does")
            if split_by_key.setdefault(key, split) != split:
                raise InputError(f"{place}, which is a test image too; keep it in one list")
    for row in rows:
        row.split = split_by_key.get(file_key(str(row.image)), row.split)


def _listing_of(rows: list[Row], reader: RowReader) -> Listing:
    splits = divide(rows, reader.noun)
    if splits.validation and not splits.test:
        raise InputError(
            f"it has validation {reader.noun}s and no test ones; to test on them, set "
            f"values: {{split: {{{splits.validation[0].split}: test}}}}"
        )
    notes = _drop_hidden_splits(splits, reader.noun)
    return Listing(
        splits,
        owners=[role for role in OWNERS if role in reader.roles],
        declared={role: reader.declared(role) for role in ROLES},
        is_typed=True,
        notes=notes,
        label_columns=reader.label_columns,
        titles=reader.titles or {},
        evident_columns=reader.evident_columns,
        attribute_names=reader.attribute_names,
        noun=reader.noun,
    )


def _drop_hidden_splits(splits: SplitRows, noun: str) -> list[str]:
    """Empty each split whose labels the publisher has hidden, and return a note on it."""
    if any(map(_is_hidden, splits.train)):
        return []
    notes = []
    for split, rows in (("test", splits.test), ("validation", splits.validation)):
        if rows and all(map(_is_hidden, rows)):
            hidden = count(len(rows), f"{split} {noun}")
            notes.append(f"Left out, since their labels are hidden (-1): {hidden}.")
            rows.clear()
    return notes


def _is_hidden(row: Row) -> bool:
    return len(row.labels) == 1 and value_key(row.labels[0]) == "-1"


def _format_of(file: Path) -> str:
    """Return the suffix before that of any compression."""
    if file.suffix.lower() in COMPRESSED:
        return Path(file.stem).suffix.lower()
    return file.suffix.lower()


@contextmanager
def _in_file(file: Path | None, option: str = "path") -> Iterator[None]:
    """Blame `option` for each error that names no option, and put `file` before its message."""
    try:
        yield
    except InputError as error:
        if error.key:
            raise
        if file is None:
            raise InputError(str(error), option) from None
        raise InputError(f"{file}: {error}", option) from None
