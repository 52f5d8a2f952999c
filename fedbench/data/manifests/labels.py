"""From the names in a manifest's rows to classes and their numbers."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from fedbench.data.dataset import Indices
from fedbench.data.manifests.names import file_key, name_key, one_spelling, tidy, value_key
from fedbench.data.manifests.rows import Row
from fedbench.utils.errors import InputError
from fedbench.utils.text import count, listed

SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
WHOLE_NUMBER = re.compile(r"-?\d+([.,]0+)?")
SEPARATORS = "|;,+/"


class Classes:
    """The classes of a dataset. It is multi-label if any image has several of them, or none."""

    def __init__(
        self, train: list[Row], test: list[Row], columns: Sequence[str], titles: Mapping[str, str]
    ) -> None:
        rows = train + test
        spellings = one_spelling(name for row in rows for name in row.labels)
        is_numbered = not columns and all(WHOLE_NUMBER.fullmatch(tidy(n)) for n in spellings)
        self._key = value_key if is_numbered else name_key
        if is_numbered:
            spellings = {name: value_key(name) for name in spellings}
        _refuse_non_labels(rows, spellings, titles)
        self.is_multi_label = any(len(row.labels) != 1 for row in rows)
        # A rare finding may be in the test split alone. The audit names it.
        seen = {
            spellings[n] for row in (rows if self.is_multi_label else train) for n in row.labels
        }
        names = [name for name in columns if name in seen] or sorted(
            seen, key=lambda name: (is_numbered and int(name), file_key(name))
        )
        self._numbers = {self._key(name): number for number, name in enumerate(names)}
        self.names = [titles.get(name, name) for name in names]
        for row in test:
            if not self.fits(row):
                raise InputError(
                    f"{row.place} is a test image of {spellings[row.labels[0]]!r}, and no training "
                    "image is; fix its label, or skip it with values"
                )
        if self.is_multi_label:
            _check_several(rows, len(names))
        if empty := [name for name in columns if name not in seen]:
            warnings.warn(f"left out the classes that no image has: {listed(empty)}", stacklevel=1)
        if is_numbered and "-1" in seen and "0" in seen:
            warnings.warn(
                "the label -1 is read as a class. If it means uncertain, set "
                "values: {label: {-1: skip}}",
                stacklevel=1,
            )

    def fits(self, row: Row) -> bool:
        is_known = all(self._key(name) in self._numbers for name in row.labels)
        return is_known and (self.is_multi_label or len(row.labels) == 1)

    def of(self, rows: list[Row]) -> Indices:
        if not self.is_multi_label:
            return np.array([self._numbers[self._key(row.labels[0])] for row in rows], np.int64)
        labels = np.zeros((len(rows), len(self.names)), np.int64)
        for at, row in enumerate(rows):
            labels[at, [self._numbers[self._key(name)] for name in row.labels]] = 1
        return labels


def check_for_joined_labels(rows: list[Row]) -> None:
    """Make sure that each combination of findings does not become a class unnoticed."""
    first = {name: row for row in reversed(rows) for name in row.labels}
    alone = set(map(name_key, first))
    for separator in SEPARATORS:
        joined = {
            name: [name_key(part) in alone for part in name.split(separator)]
            for name in first
            if separator in name and not WHOLE_NUMBER.fullmatch(name)
        }
        # Only a bar is rarely part of a name, so the other marks need more evidence.
        likely = [name for name, known in joined.items() if separator == "|" or all(known)]
        if likely:
            name = max(likely, key=lambda each: any(joined[each]))
            problem = (
                f"{first[name].place} has the label {name!r}, which looks like several; set "
                f'label_separator: "{separator}" to read them so, or "" if it is one class'
            )
            if separator == "|" and any(joined[name]):
                raise InputError(problem)
            warnings.warn(problem, stacklevel=1)


def _refuse_non_labels(
    rows: list[Row], spellings: Mapping[str, str], titles: Mapping[str, str]
) -> None:
    wrong = {
        given
        for given, name in spellings.items()
        if not tidy(name) or name in SPREADSHEET_ERRORS or (titles and name not in titles)
    }
    for row in rows if wrong else ():
        for name in wrong.intersection(row.labels):
            found = f"the label {name!r}; fix it" if tidy(name) else "no label; fill it in"
            raise InputError(
                f"{row.place} has {found}, or say what it means, as in "
                f'values: {{label: {{"{tidy(name)}": skip}}}}'
            )


def _check_several(rows: list[Row], classes: int) -> None:
    if classes > 1 and all(len(row.labels) == classes for row in rows):
        raise InputError("every image has every class; list only the classes that each one has")
    if all(len(row.labels) <= 1 for row in rows):
        empty = [row for row in rows if not row.labels]
        warnings.warn(
            f"no image has two classes, but the labels are read as multi-label because of "
            f"{count(len(empty), 'image')} with none, such as {empty[0].place}",
            stacklevel=1,
        )
