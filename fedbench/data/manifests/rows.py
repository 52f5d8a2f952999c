"""From the columns of a table to each row's image, labels, split, client and group."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedbench.data.manifests.cells import OWNERS, ROLES, Cells, columns_in, text_of
from fedbench.data.manifests.names import tidy
from fedbench.data.manifests.tables import SPLITS, Table
from fedbench.data.manifests.values import Values
from fedbench.utils.errors import InputError
from fedbench.utils.text import count, listed

OTHER_NAMES = {"path": "file_name", "image": "img"}  # These are Hugging Face's.
HOW_TO_NAME = (
    "The label may be a list of columns of 0 and 1, and a path may be made from columns, as in "
    '"{patient}/{scan}.png"'
)

Columns = Mapping[str, str | Sequence[str]]


@dataclass(slots=True)
class Row:
    place: str  # Messages call the row this, as in "row 3 of test.csv".
    image: Any
    labels: tuple[str, ...]  # An empty name is a missing label. No name at all is no finding.
    split: str
    client: str
    group: str


class RowReader:
    """It reads each table of one dataset, and keeps what the tables have in common."""

    def __init__(self, image: str, columns: Columns, values: Values, separator: str | None) -> None:
        self._image, self._values, self._separator = image, values, separator
        self._given = {
            role: [names] if isinstance(names, str) else list(names)
            for role, names in columns.items()
        }
        for role, names in self._given.items():
            if role not in (image, *ROLES):
                raise InputError(f"has no {role} here; write {image}", "columns")
            if not names or (names[1:] and role != "label"):
                raise InputError(f"give the {role} one column, or a template", "columns")
            if len(set(map(str.casefold, names))) < len(names):
                raise InputError("a label column is repeated; list each once", "columns")
        labels = self._given.get("label", [])
        self.label_columns = labels if labels[1:] else []
        self.roles: set[str] = set()
        self.titles: Mapping[str, str] | None = None
        self.skipped_images: list[Any] = []
        self._skipped: Counter[str] = Counter()
        self._unused: dict[str, None] = {}

    def headers(self) -> list[list[str]]:
        """Return the sets of names by which a spreadsheet's header may be known."""
        labels = self._given.get("label", ["label"])
        images = self._given.get(self._image, [self._image, OTHER_NAMES[self._image]])
        plain = [[image, *labels] for image in images]
        fields = [field for name in plain[0] for field in columns_in(name)]
        return plain if fields == plain[0] else [fields, *plain]

    def has_split(self, table: Table) -> bool:
        return "split" in self._given or table.find("split") is not None

    def read(self, table: Table, suffix: str, split: str | None) -> list[Row]:
        """Read the rows. `suffix` follows a row's number, and `split` replaces a split column."""
        cells = Cells(table, [f"row {number}{suffix}" for number in table.numbers], self._values)
        for name in self._values.names:
            if name not in ROLES:
                cells.map_column(name)
        names = self._names_in(table)
        self.roles |= names.keys()
        images = cells.column(names[self._image][0], self._image)
        labels = self._labels(cells, names["label"])
        others = {role: cells.texts(names[role][0], role) for role in ROLES[1:] if role in names}
        if split or "split" not in others:
            others["split"] = [split or "train"] * len(images)
        splits, clients, groups = (
            cells.mapped(role, others[role]) if role in others else [""] * len(images)
            for role in ROLES[1:]
        )
        self._note_unused(table, cells.used, has_split=bool(split) or "split" in names)
        self._skipped.update(cells.skipped.values())
        self.skipped_images += [images[at] for at in cells.skipped]
        rows = map(Row, cells.places, images, labels, splits, clients, groups)
        return [row for at, row in enumerate(rows) if at not in cells.skipped]

    def warn(self, from_tags: Sequence[str]) -> None:
        """Point out what was not read, since a missed patient column leaks test images."""
        if self._skipped:
            reasons = [f"{rows:,} with {reason}" for reason, rows in self._skipped.most_common()]
            skipped = count(self._skipped.total(), "row")
            warnings.warn(f"skipped {skipped}, as values says: {listed(reasons)}", stacklevel=1)
        self._values.warn_of_unseen()
        lacking = [role for role in OWNERS if role not in (*self.roles, *from_tags)]
        if self._unused and lacking:
            warnings.warn(
                f"these columns are not used: {', '.join(self._unused)}. If one is the "
                f"{' or the '.join(lacking)}, set columns: {{{lacking[-1]}: ...}}",
                stacklevel=1,
            )

    def _names_in(self, table: Table) -> dict[str, list[str]]:
        image, other = self._image, OTHER_NAMES[self._image]
        is_other = table.find(image) is None and table.find(other) is not None
        names = {image: [other if is_other else image], "label": ["label"]}
        optional = (role for role in ROLES[1:] if role not in self._given)
        names |= {role: [role] for role in optional if table.find(role) is not None}
        return names | self._given

    def _labels(self, cells: Cells, names: list[str]) -> list[tuple[str, ...]]:
        if self.label_columns:
            flags = [cells.flags(name) for name in names]
            return [
                tuple(name for name, is_set in zip(names, row, strict=True) if is_set)
                for row in zip(*flags, strict=True)
            ]
        column, at = cells.column(names[0], "label"), cells.table.find(names[0])
        titles = {} if at is None else cells.table.titles.get(cells.table.header[at], {})
        # `values` turns the numbers into names, so they need no titles afterwards.
        kept = {} if "label" in self._values.names else titles
        if self.titles not in (None, kept):
            raise InputError("its files number the classes differently; save them alike")
        self.titles = kept
        return [self._labels_in(cells, at, cell, titles) for at, cell in enumerate(column)]

    def _labels_in(
        self, cells: Cells, at: int, cell: Any, titles: Mapping[str, str]
    ) -> tuple[str, ...]:
        place = cells.places[at]
        if isinstance(cell, list):
            parts = [text_of(part, place, "label") for part in cell]
            if len(set(parts)) < len(parts):
                raise InputError(
                    f"{place} has the label {cell}; list each of its classes once, or give each "
                    "class a column of 0 and 1 and set columns: {label: [...]}"
                )
        elif not self._separator:
            text = text_of(cell, place, "label")
            return (cells.meaning("label", at, text, titles.get(text, "")),)
        else:
            parts = [part.strip() for part in text_of(cell, place, "label").split(self._separator)]
            parts = [part for part in parts if tidy(part)] or [""]
            if parts == [""] and not self._values.has("label", ""):
                return ("",)
        meanings = (cells.meaning("label", at, part, titles.get(part, "")) for part in parts)
        return tuple(dict.fromkeys(filter(None, meanings)))

    def _note_unused(self, table: Table, used: set[int], *, has_split: bool) -> None:
        for at, name in enumerate(table.header):
            if name and at not in used:
                self._unused[name] = None
                texts = (cell for cell in table.columns[at] if isinstance(cell, str))
                if not has_split and any(SPLITS.get(cell.casefold()) == "train" for cell in texts):
                    raise InputError(
                        f"{name!r} looks like the split; set columns: {{split: {name}}}"
                    )
