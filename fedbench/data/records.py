"""Tables whose rows are the examples themselves: measurements, or texts.

They are read as a manifest is, with the same formats, roles and checks. `read_records` gives the
rows. The caller takes each example's content from their cells, and `Records.dataset` does the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from fedbench.data.dataset import Dataset
from fedbench.data.manifests.assembly import assemble
from fedbench.data.manifests.columns import Columns, RowReader, _columns_in, _text_of
from fedbench.data.manifests.labels import (
    refuse_joined_labels,
    vocabularies_of,
    with_vocabularies_checked,
)
from fedbench.data.manifests.manifest import _file_suffix, _in_file, _listing_of
from fedbench.data.manifests.owners import with_owners_checked
from fedbench.data.manifests.rows import Row, Values, notes_on_skipped
from fedbench.data.manifests.tables import (
    ManifestTable,
    _read_json_lines,
    files_of,
    read_parquet,
    split_in_name,
)
from fedbench.data.spreadsheets import NoHeader, Spreadsheet, TableFile, find_table, load_table_file
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.text import listed

Data = TypeVar("Data", bound=Dataset)
FindTable = Callable[[TableFile, Sequence[str], str | None], Spreadsheet]


class _RecordReader(RowReader):
    find: FindTable  # It reads a spreadsheet.

    def header(self) -> list[str]:
        """Return the names that a spreadsheet's header must have."""
        names = []
        for role in (self._image_role, "label"):
            names += self._named.get(role, [role])
        return list(dict.fromkeys(_columns_in(names)))

    def columns_with_roles(self, table: ManifestTable) -> set[int | None]:
        positions: set[int | None] = set()
        for names in self._columns_by_role(table).values():
            positions.update(map(table.find, [*names, *_columns_in(names)]))
        return positions


@dataclass(frozen=True)
class Records:
    """The rows of one dataset's files, without those that `values` skips."""

    path: Path
    rows: list[Row]  # The `image` of each is its cell of the content's role.
    notes: list[str]
    _reader: _RecordReader
    _tables: list[ManifestTable]
    _origins: Mapping[str, tuple[int, int]]  # Each row's place gives its table, and its index.

    @property
    def header(self) -> list[str]:
        return self._tables[0].header

    @property
    def other_columns(self) -> list[str]:
        """The columns that have no role. One without a name is listed only if it has content."""
        names: dict[str, str] = {}
        for table in self._tables:
            with_roles = self._reader.columns_with_roles(table)
            for position, name in enumerate(table.header):
                if position not in with_roles and (name or any(table.columns[position])):
                    names.setdefault(name.casefold(), name)
        return list(names.values())

    def column_of(self, role: str) -> str | None:
        """Return the name of the column that has this role, unless none has, or a template."""
        table = self._tables[0]
        for name in self._reader._columns_by_role(table).get(role, ()):
            if table.find(name) is not None:
                return name
        return None

    def is_given(self, role: str) -> bool:
        """Tell whether the table has this role, or the user has said that it has none."""
        return role in self._reader.roles or role in self._reader.declined

    def declared(self, role: str) -> set[str]:
        """Return the key of each name that `values` gives this role. The user means these."""
        return self._reader.declared(role)

    def cells(self, name: str) -> list[str]:
        """Return each row's text in one column, as `values` has left it."""
        columns = []
        for table in self._tables:
            position = table.find(name)
            if position is None:
                raise InputError(f"{table.file.name} has no column {name!r}; add it")
            columns.append((table.columns[position], table.titles_of(name)))
        texts = []
        for row in self.rows:
            table_number, index = self._origins[row.place]
            column, titles = columns[table_number]
            text = _text_of(column[index], row.place, name)
            texts.append(titles.get(text, text))
        return texts

    def with_rows(self, rows: list[Row], *notes: str) -> "Records":
        """Return these rows only, in this order."""
        return replace(self, rows=rows, notes=[*self.notes, *notes])

    def dataset(
        self,
        build: Callable[..., Data],
        contents: Sequence[Any],
        *,
        disjoint_classes: bool = False,
        uses_other_columns: bool = False,
        label_numbers: Mapping[str, float] | None = None,
    ) -> Data:
        """Make the classes, splits, clients and groups. `contents` has one item for each row.

        `build` takes the arguments of `Dataset`, with lists of contents in place of its arrays.
        So does the `with_validation` of what it returns.
        """
        reader = self._reader
        pairs = zip(self.rows, contents, strict=True)
        rows = [replace(row, image=content) for row, content in pairs]
        if uses_other_columns:
            reader.unused_columns.clear()
        with _in_file(self.path):
            listing = _listing_of(rows, reader)
            listing.label_numbers = label_numbers
            data: Any = assemble(listing, {}, build).with_notes(*self.notes)
            data = with_owners_checked(
                data, listing.splits, reader, self._tables, expects_patients=False
            )
            if not (reader.label_columns or reader.titles or label_numbers):
                data = with_vocabularies_checked(data, vocabularies_of(data), disjoint_classes)
        checked: Data = data
        return checked


def read_records(
    path: Path,
    *,
    noun: str,
    content_role: str = "label",
    columns: Columns | None = None,
    values: Mapping[str, Mapping[str, str | None]] | None = None,
    label_separator: str | None = None,
    test_path: Path | None = None,
    val_path: Path | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    attributes: Sequence[str] | None = None,
    find: FindTable = find_table,
) -> Records:
    """Read a spreadsheet, JSON Lines or Parquet. The other arguments are those of `read_manifest`.

    Messages call an example `noun`. `content_role`, such as "text", is the role of the column that
    holds the examples. Leave it out if they are spread over the columns that have no role.
    """
    with _in_file(path):
        meanings = Values(values or {})
    reader = _RecordReader(content_role, columns or {}, meanings, label_separator, attributes or ())
    reader.noun = noun
    reader.find = find
    tables_and_splits = _open_tables(path, test_path, val_path, reader, sheet, encoding)
    tables = [table for table, _ in tables_and_splits]

    rows = []
    origins = {}
    with _in_file(path):
        reader.choose_owner_columns(tables, ())
        for table_number, (table, split) in enumerate(tables_and_splits):
            suffix = _file_suffix(table.file, path)
            rows += reader.read(table, suffix, split)
            for index, number in enumerate(table.row_numbers):
                origins[f"row {number}{suffix}"] = (table_number, index)
        if label_separator is None and not reader.label_columns:
            refuse_joined_labels(rows)
    for row in rows:
        row.id = row.place
    if meanings.unseen:
        inform(f"No row has {listed(meanings.unseen)}, so that part of values has no effect.")
    notes = notes_on_skipped(reader.skip_reasons, "row")
    return Records(path, rows, notes, reader, tables, origins)


def _open_tables(
    path: Path,
    test_path: Path | None,
    val_path: Path | None,
    reader: _RecordReader,
    sheet: str | None,
    encoding: str | None,
) -> list[tuple[ManifestTable, str | None]]:
    """Return each table with the split of all its rows, or None if it does not settle that."""
    tables = []
    with _in_file(None):
        files = files_of(path, is_parquet=True)
        for file in files:
            table = _open_table(file, reader, sheet, encoding)
            split = None
            if not reader.has_split(table):
                if path.is_dir():
                    split = split_in_name(file.relative_to(path), is_only_file=len(files) == 1)
                elif test_path or val_path:
                    split = "train"
            tables.append((table, split))
    split_files = [("test", "test_path", test_path), ("validation", "val_path", val_path)]
    for split, option, split_file in split_files:
        if split_file is None:
            continue
        if split_file in files:
            raise InputError("is a file of another split too; give each split its own", option)
        files.append(split_file)
        its_sheet = sheet if split_file.suffix == path.suffix else None
        with _in_file(None, option):
            tables.append((_open_table(split_file, reader, its_sheet, encoding), split))
    return tables


def _open_table(
    path: Path, reader: _RecordReader, sheet: str | None, encoding: str | None
) -> ManifestTable:
    if path.suffix.lower() == ".parquet":
        return read_parquet(path)
    file = load_table_file(path, encoding)
    if file.suffix == ".jsonl":
        return _read_json_lines(file)
    try:
        table = reader.find(file, reader.header(), sheet)
    except NoHeader as error:
        roles = dict.fromkeys([reader._image_role, "label"])
        example = ", ".join(f"{role}: ..." for role in roles)
        raise InputError(f"{error}. To use other names, set columns: {{{example}}}") from None
    columns = []
    for position in range(len(table.header)):
        columns.append([row[position] for row in table.rows.values()])
    return ManifestTable(path, table.header, columns, list(table.rows))
