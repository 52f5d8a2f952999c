"""The rows that every reader of images makes, and the option `values`, which changes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from fedbench.data.names import value_key
from fedbench.utils.errors import InputError
from fedbench.utils.text import count, listed

OWNERS = ("client", "group")
ROLES = ("label", "split", *OWNERS)
SPLITS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
}
SKIP = "skip"
OTHERS = "*"

Names = tuple[str, ...]


@dataclass(slots=True)
class Row:
    place: str  # Messages call the row this, as in "row 3 of test.csv".
    image: Any  # A row that reaches the assembly with None only says that its class exists.
    labels: Names  # An empty name is a missing label. No name at all is no finding.
    unknown: Names  # Nobody knows whether the image has these classes.
    split: str
    client: str
    group: str
    id: str  # Results call the image this.
    attributes: Names = ()
    mask: Path | None = None  # In segmentation, a row without one has an empty mask.
    former_path: PurePath | None = None  # Parquet keeps it beside the image's bytes.

    @property
    def path(self) -> PurePath | None:
        """The path of the image's file, if it has or had one. It may name the patient."""
        return self.image if isinstance(self.image, PurePath) else self.former_path


class SplitRows(NamedTuple):
    train: list[Row]
    test: list[Row]
    validation: list[Row]


@dataclass
class Listing:
    """A dataset's rows, and what their reader knows about them."""

    splits: SplitRows
    owners: list[str]  # The rows give these of `OWNERS`.
    # For each role, these are the keys of the names that `values` gives. The user means them.
    declared: Mapping[str, set[str]]
    # People typed the names into cells, so "2.0" is a number, and "N/A" is no client.
    is_typed: bool
    notes: list[str]
    label_columns: list[str] = field(default_factory=list)
    titles: Mapping[str, str] = field(default_factory=dict)  # Parquet's name for each label.
    # fedbench chose these columns of owners by their names.
    evident_columns: Mapping[str, str] = field(default_factory=dict)
    attribute_names: Sequence[str] = ()
    noun: str = "image"  # Messages call an example this.
    # With this, rows have masks and no labels. It names some of the masks' values, or none.
    mask_values: Mapping[str, str] | None = None
    # With this, labels are measurements and no classes. It has the number in each label's cell.
    label_numbers: Mapping[str, float] | None = None


def divide(rows: Iterable[Row], noun: str = "image") -> SplitRows:
    by_split: dict[str, list[Row]] = {split: [] for split in SplitRows._fields}
    for row in rows:
        split = SPLITS.get(value_key(row.split))
        if split is None:
            raise InputError(
                f"{row.place} has the split {row.split!r}; write train or test or val, or say what "
                f'it means, as in values: {{split: {{"{row.split}": train}}}}'
            )
        by_split[split].append(row)
    if all(row.image is None for row in by_split["train"]):
        raise InputError(f"there are no training {noun}s; add some, or skip fewer with values")
    return SplitRows(**by_split)


def with_images(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.image is not None]


class Values:
    """The meanings of cells, by role or by column. Cells with one `key` have one meaning."""

    def __init__(
        self, option: Mapping[str, Mapping[str, str | None]], key: Callable[[str], str] = value_key
    ) -> None:
        self._key = key
        self._meanings: dict[str, dict[str, str]] = {}
        self._unseen: dict[tuple[str, str], str] = {}
        for name, meanings in option.items():
            meaning_by_key = self._meanings.setdefault(name.casefold(), {})
            for cell, meaning in meanings.items():
                cell_key = key(str(cell))
                text = "" if meaning is None else str(meaning)
                if meaning_by_key.setdefault(cell_key, text) != text:
                    raise InputError(f"values gives the {name} {cell!r} two meanings; keep one")
                if cell_key != OTHERS:
                    self._unseen[name.casefold(), cell_key] = f"the {name} {cell!r}"

    @property
    def names(self) -> list[str]:
        return list(self._meanings)

    @property
    def unseen(self) -> list[str]:
        """A description of each cell whose meaning nobody has asked for."""
        return list(self._unseen.values())

    def has(self, name: str, cell: str) -> bool:
        return self._key(cell) in self._meanings.get(name, ())

    def results(self, names: Iterable[str]) -> set[str]:
        """Return the `value_key` of each meaning that these roles or columns have."""
        keys: set[str] = set()
        for name in names:
            meanings = self._meanings.get(name.casefold(), {})
            keys.update(map(value_key, meanings.values()))
        return keys

    def meaning(self, name: str, cell: str, title: str = "") -> str | None:
        """Return None if the row is to be skipped. A Parquet label also goes by its `title`."""
        meanings = self._meanings.get(name)
        if not meanings:
            return cell
        keys = [self._key(cell), self._key(title or cell)]
        if self._key(cell):  # An empty cell is a missing value, so it is not one of "all others".
            keys.append(OTHERS)
        for key in keys:
            if key in meanings:
                self._unseen.pop((name, key), None)
                return None if meanings[key].casefold() == SKIP else meanings[key]
        return title or cell


def notes_on_skipped(reasons: Counter[str], noun: str) -> list[str]:
    if not reasons:
        return []
    examples = [f"{number:,} with {reason}" for reason, number in reasons.most_common()]
    return [f"Skipped, as values says: {count(reasons.total(), noun)}, such as {listed(examples)}."]
