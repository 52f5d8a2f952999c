"""From the columns of a table to each row's image, labels, split, client and group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fedbench.data.attributes import attribute_names
from fedbench.data.manifests.owner_columns import (
    column_named,
    evident_column,
    is_missing_name,
    refuse_divided_patients,
    refuse_likely_column,
)
from fedbench.data.manifests.rows import OWNERS, ROLES, SPLITS, Names, Row, Values
from fedbench.data.manifests.tables import ManifestTable
from fedbench.data.names import name_key, tidy, value_key
from fedbench.tasks.multi_label import UNKNOWN
from fedbench.utils.errors import InputError

OPTIONAL_ROLES = ("split", *OWNERS)
OTHER_NAMES = {"path": "file_name", "image": "img"}  # These are Hugging Face's.
FIELD = re.compile(r"\{(.+?)(?:/([1-9]\d*))?\}")  # It matches {column} and {column/3}.
SLASH = re.compile(r"[/\\]")
UNKNOWN_LABEL = "unknown"
EMPTY_MASK = "empty"
FLAGS = {"0": 0, "false": 0, "1": 1, "true": 1, UNKNOWN_LABEL: UNKNOWN}

Columns = Mapping[str, str | Sequence[str] | None]


class RowReader:
    """It reads each table of one dataset, and keeps what the tables have in common."""

    noun = "image"  # Messages call an example this.

    def __init__(
        self,
        image_role: str,
        columns: Columns,
        values: Values,
        separator: str | None,
        attributes: Sequence[str],
        label_role: str = "label",
    ) -> None:
        self._label_role = label_role
        self._attributes = attributes
        self.attribute_names = attribute_names(attributes)
        self._image_role = image_role
        self._values = values
        self._separator = separator
        self._named = _named_columns(columns, image_role, label_role)
        self.declined = columns.keys() - self._named.keys()  # The user said that there is none.
        label_columns = self._named.get("label", [])
        self.label_columns = label_columns if len(label_columns) > 1 else []
        self.roles: set[str] = set()
        self.evident_columns: dict[str, str] = {}  # fedbench chose these by their names.
        self.titles: Mapping[str, str] | None = None
        self.label_cells: set[str] = set()  # These are the labels before `values` changes them.
        self.skipped_images: list[Any] = []
        self.skip_reasons: Counter[str] = Counter()
        self.unused_columns: list[str] = []

    def headers(self) -> list[list[str]]:
        """Return the sets of names by which a spreadsheet's header may be known."""
        labels = self._named.get(self._label_role, [self._label_role])
        usual_names = [self._image_role, OTHER_NAMES[self._image_role]]
        images = self._named.get(self._image_role, usual_names)
        headers = [[image, *labels] for image in images]
        fields = _columns_in(headers[0])
        if fields != headers[0]:
            headers.insert(0, fields)
        return headers

    def has_split(self, table: ManifestTable) -> bool:
        return "split" in self._columns_by_role(table)

    def choose_owner_columns(
        self, tables: Sequence[ManifestTable], roles_in_tags: Collection[str]
    ) -> None:
        """Take an evident column for each of client and group that nothing else gives."""
        labels = self._named.get(self._label_role, [])
        for role in OWNERS:
            if role in self._named or role in self.declined or role in roles_in_tags:
                continue
            if any(table.find(role) is not None for table in tables):
                if role == "group":
                    refuse_divided_patients(tables, labels, self.noun)
                continue
            column = evident_column(role, tables, labels, self.noun)
            if column is not None:
                self.evident_columns[role] = column

    def ask_about_likely_column(self, role: str, tables: Sequence[ManifestTable]) -> None:
        taken = list(self.evident_columns.values())
        for names in self._named.values():
            taken += names
        refuse_likely_column(role, tables, taken, self.noun)

    def template_of(self, role: str) -> str:
        """Return what stands for this role's column in a template, such as {Hospital}."""
        (name,) = self._named.get(role, [self.evident_columns.get(role, role)])
        if FIELD.search(name):
            return name
        return f"{{{name}}}"

    def template_giving(
        self, folders: Collection[str], tables: Sequence[ManifestTable]
    ) -> str | None:
        """Return a template such as {path/2} that gives these folders, if the cells name them."""
        if self._image_role != "path":
            return None
        parts_by_template = defaultdict(list)
        for table in tables:
            cells = CellReader(table, [""] * len(table.row_numbers), self._values)
            for column in _columns_in(self._columns_by_role(table)[self._image_role]):
                for cell in cells.texts(column, self._image_role):
                    for number, part in enumerate(SLASH.split(cell), 1):
                        parts_by_template[f"{{{column}/{number}}}"].append(part)
        rows = sum(len(table.row_numbers) for table in tables)
        for template, parts in parts_by_template.items():
            if len(parts) == rows and set(parts).issuperset(folders):
                return template
        return None

    def declared(self, role: str) -> set[str]:
        """Return the key of each name that `values` gives this role. The user means these."""
        names = [role, *self._named.get(role, [])]
        if role in self.evident_columns:
            names.append(self.evident_columns[role])
        return self._values.results(_columns_in(names))

    def read(self, table: ManifestTable, suffix: str, split: str | None) -> list[Row]:
        """Read the rows. `suffix` follows a row's number, and `split` replaces a split column."""
        places = table.places or [f"row {number}{suffix}" for number in table.row_numbers]
        cells = CellReader(table, places, self._values)
        for name in self._values.names:
            if name not in (self._label_role, *OPTIONAL_ROLES):
                cells.map_column(name)
        columns = self._columns_by_role(table)
        self.roles |= columns.keys()

        images = cells.column(columns[self._image_role][0], self._image_role)
        masks = []
        if self.label_columns:
            labels, unknown = self._labels_from_flags(cells)
        elif "mask" in columns:
            masks = cells.masks(columns["mask"][0])
            labels = unknown = [()] * len(places)
        else:
            labels = self._labels(cells, columns["label"][0])
            unknown = [()] * len(places)
        texts = {}
        for role in OPTIONAL_ROLES:
            if role in columns:
                texts[role] = cells.texts(columns[role][0], role)
        if split or "split" not in texts:
            texts["split"] = [split or "train"] * len(places)
        for role in OPTIONAL_ROLES:
            if role in texts:
                texts[role] = cells.mapped(role, texts[role])
            else:
                texts[role] = [""] * len(places)

        is_split_settled = bool(split) or "split" in columns or "split" in self.declined
        self._note_unused(table, cells.used_columns, is_split_settled=is_split_settled)
        self.skip_reasons.update(cells.skipped.values())
        self.skipped_images += [images[index] for index in cells.skipped]
        ids = map(_id_of, images, places)
        owners = (texts["client"], texts["group"])
        rows = list(map(Row, places, images, labels, unknown, texts["split"], *owners, ids))
        for row, mask in zip(rows, masks, strict=False):
            row.mask = mask
        if split != "validation":  # No result lists these images.
            for name in self._attributes:
                for row, value in zip(rows, cells.attribute(name), strict=True):
                    row.attributes += (value,)
        return [row for index, row in enumerate(rows) if index not in cells.skipped]

    def _columns_by_role(self, table: ManifestTable) -> dict[str, list[str]]:
        image_column = self._image_role
        other_name = OTHER_NAMES.get(image_column, image_column)
        if table.find(image_column) is None and table.find(other_name) is not None:
            image_column = other_name
        columns = {self._image_role: [image_column], self._label_role: [self._label_role]}
        for role in OPTIONAL_ROLES:
            if role in self._named or role in self.declined:
                continue
            if table.find(role) is not None:
                columns[role] = [role]
            elif role in self.evident_columns:
                column = column_named(self.evident_columns[role], table)
                if column is not None:
                    columns[role] = [column]
        return columns | self._named

    def _labels_from_flags(self, cells: "CellReader") -> tuple[list[Names], list[Names]]:
        """Return the classes that each image has, and those that are unknown for it."""
        present = []
        unknown = []
        for flags in zip(*map(cells.flags, self.label_columns), strict=True):
            named_flags = list(zip(self.label_columns, flags, strict=True))
            present.append(tuple(name for name, flag in named_flags if flag == 1))
            unknown.append(tuple(name for name, flag in named_flags if flag == UNKNOWN))
        return present, unknown

    def _labels(self, cells: "CellReader", name: str) -> list[Names]:
        column = cells.column(name, "label")
        self.label_cells.update(map(str, column))
        titles = cells.table.titles_of(name)
        # `values` turns the numbers into names, so they need no titles afterwards.
        kept_titles = {} if "label" in self._values.names else titles
        if self.titles not in (None, kept_titles):
            raise InputError("its files number the classes differently; save them alike")
        self.titles = kept_titles
        return [self._labels_in(cells, index, cell, titles) for index, cell in enumerate(column)]

    def _labels_in(
        self, cells: "CellReader", index: int, cell: Any, titles: Mapping[str, str]
    ) -> Names:
        place = cells.places[index]
        if isinstance(cell, list):
            parts = [_text_of(part, place, "label") for part in cell]
            if len(set(parts)) < len(parts):
                raise InputError(
                    f"{place} has the label {cell}; list each of its classes once, or give each "
                    "class a column of 0 and 1 and set columns: {label: [...]}"
                )
        else:
            text = _text_of(cell, place, "label")
            if not self._separator:
                return (cells.class_name(index, text, titles.get(text, "")),)
            parts = [part.strip() for part in text.split(self._separator) if tidy(part)]
            if not parts:
                if not self._values.has("label", ""):
                    return ("",)
                parts = [""]
        names = [cells.class_name(index, part, titles.get(part, "")) for part in parts]
        return tuple(dict.fromkeys(filter(None, names)))

    def _note_unused(self, table: ManifestTable, used: set[int], *, is_split_settled: bool) -> None:
        attribute_columns = set(map(table.find, self._attributes))
        for position, name in enumerate(table.header):
            if not name or position in used:
                continue
            if name not in self.unused_columns and position not in attribute_columns:
                self.unused_columns.append(name)
            if not is_split_settled and any(map(_says_train, table.columns[position])):
                raise InputError(
                    f"{name!r} looks like the split; set columns: {{split: {name}}}, or "
                    "{split: null} if it is not"
                )


def _named_columns(columns: Columns, image_role: str, label_role: str) -> dict[str, list[str]]:
    """Check the option `columns`, and return the columns of each role that is not null."""
    named = {}
    for role, names in columns.items():
        if names is None:
            if role not in OPTIONAL_ROLES:
                raise InputError(f"the {role} cannot be null; give its column", "columns")
            continue
        names = [names] if isinstance(names, str) else list(names)
        if role not in (image_role, label_role, *OPTIONAL_ROLES):
            raise InputError(f"has no {role} here; write {image_role}", "columns")
        if not names or (len(names) > 1 and role != "label"):
            raise InputError(f"give the {role} one column, or a template", "columns")
        if len(set(map(str.casefold, names))) < len(names):
            raise InputError("a label column is repeated; list each once", "columns")
        named[role] = names
    return named


def _columns_in(names: Sequence[str]) -> list[str]:
    """Replace each template among the names with the columns in it."""
    columns = []
    for name in names:
        columns += [field[1] for field in FIELD.finditer(name)] or [name]
    return columns


def _id_of(image: object, place: str) -> str:
    """An image that Parquet holds has no file, and is known by its row."""
    if isinstance(image, bytes | dict):
        return place
    return str(image)


def _says_train(cell: object) -> bool:
    return isinstance(cell, str) and SPLITS.get(cell.casefold()) == "train"


class CellReader:
    """The cells of one table, by column or by a template of columns, with `values` applied."""

    def __init__(self, table: ManifestTable, places: list[str], values: Values) -> None:
        self.table = table
        self.places = places
        self._values = values
        self.used_columns: set[int] = set()
        self.skipped: dict[int, str] = {}  # This has the reason for each row that is skipped.

    def column(self, name: str, role: str) -> list[Any]:
        """Return the column of this name, or else fill in the name as a template."""
        if self.table.find(name) is not None or not FIELD.search(name):
            return self.table.columns[self._use(name, f"columns: {{{role}: ...}}")]
        columns = {field[1]: self.texts(field[1], role) for field in FIELD.finditer(name)}
        return [self._filled(name, role, columns, index) for index in range(len(self.places))]

    def texts(self, name: str, role: str) -> list[str]:
        cells = zip(self.column(name, role), self.places, strict=True)
        return [_text_of(cell, place, role) for cell, place in cells]

    def attribute(self, name: str) -> list[str]:
        cells = self.table.columns[self._use(name, "attributes")]
        titles = self.table.titles_of(name)
        texts = map(partial(_text_of, role=name), cells, self.places)
        return [titles.get(text, text) for text in texts]

    def masks(self, name: str) -> list[Path | None]:
        masks: list[Path | None] = []
        for index, cell in enumerate(self.mapped("mask", self.texts(name, "mask"))):
            if not tidy(cell) and index not in self.skipped:
                raise InputError(
                    f"{self.places[index]} has no mask under {name!r}; fill it in. If such images "
                    f'show nothing, set values: {{mask: {{"": {EMPTY_MASK}}}}}. Write skip to '
                    "leave them out"
                )
            masks.append(None if cell == EMPTY_MASK else Path(cell.replace("\\", "/")))
        return masks

    def flags(self, name: str) -> list[int]:
        cells = self.mapped("label", self.texts(name, "label"))
        for index, cell in enumerate(cells):
            if value_key(cell) not in FLAGS and index not in self.skipped:
                raise InputError(
                    f"{self.places[index]} has {cell!r} under {name}, and not 0 or 1; say what it "
                    f'means with values: {{label: {{"{cell}": 0}}}}, or 1, or unknown, or skip'
                )
        return [FLAGS.get(value_key(cell), 0) for cell in cells]

    def map_column(self, name: str) -> None:
        position = self._use(name, f"values, which also takes {', '.join(ROLES)}")
        self.table.columns[position] = self.mapped(name, self.texts(name, name))

    def mapped(self, name: str, cells: list[str]) -> list[str]:
        return [self._meaning(name, index, cell) for index, cell in enumerate(cells)]

    def class_name(self, index: int, cell: str, title: str) -> str:
        name = self._meaning("label", index, cell, title)
        if value_key(name) == UNKNOWN_LABEL and value_key(title or cell) != UNKNOWN_LABEL:
            raise InputError(
                f"{self.places[index]} has the label {title or cell!r}, which values makes "
                "unknown. That needs a column for each class, as in columns: {label: [...]}; "
                "without them, write skip, or another name if it is a class"
            )
        return name

    def _meaning(self, name: str, index: int, cell: str, title: str = "") -> str:
        meaning = self._values.meaning(name, cell, title)
        if meaning is None:
            self.skipped.setdefault(index, f"the {name} {title or cell!r}")
            return ""
        return meaning

    def _use(self, name: str, option: str) -> int:
        """Return a column's position, and note that it is used."""
        position = self.table.find(name)
        if position is None:
            raise InputError(
                f"{self.table.file.name} has no column {name!r}, only "
                f"{', '.join(self.table.header)}; name the right one with {option}"
            )
        self.used_columns.add(position)
        return position

    def _filled(
        self, template: str, role: str, columns: Mapping[str, list[str]], index: int
    ) -> str:
        cells = {name: column[index] for name, column in columns.items()}
        for name, cell in cells.items():
            # Otherwise "{site}-{patient}" would make one patient of all who have no id.
            if not name_key(cell):
                return ""
            if role in OWNERS and is_missing_name(cell, name):
                return cell
        return FIELD.sub(partial(_field_text, cells, self.places[index]), template)


def _field_text(cells: Mapping[str, str], place: str, field: re.Match[str]) -> str:
    column, part_number = field.groups()
    cell = cells[column]
    if part_number is None:
        return cell
    parts = SLASH.split(cell)
    if int(part_number) > len(parts):
        raise InputError(
            f"{place} has {cell!r} under {column}, which has no part {part_number}; fix it, or "
            f"{field[0]} in columns"
        )
    return parts[int(part_number) - 1]


def _text_of(cell: object, place: str, role: str) -> str:
    if isinstance(cell, list | dict):
        raise InputError(f"{place} has the {role} {str(cell)[:80]}; give one name or number")
    if cell is None or cell != cell:  # Only NaN differs from itself.
        return ""
    return str(cell)
