"""Clients and groups from the tags of DICOM files."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from fedbench.data.decoding import Source, refuse_unreadable
from fedbench.data.image_reading import is_dicom, open_source, read_dicom_header
from fedbench.data.progress_bar import progress
from fedbench.utils.errors import InputError, unknown

COLUMNS = ("client", "group")
MANY_FILES = 2000

Columns = dict[str, ArrayLike | None]


def with_tags(given: Columns, tags: Mapping[str, str], sources: Sequence[Source]) -> Columns:
    """Return one split's clients and groups, with those that `tags` names read from its files."""
    if not tags:
        return given
    _check(given, tags)
    if not sources:
        return given
    rows, problems, count = [], [], len(sources)
    title = f"Reading the tags of {count:,} files" if count > MANY_FILES else ""
    with progress(title, count) as advance:
        for at, source in enumerate(sources):
            try:
                rows.append(_read(source, tags))
            except Exception as error:  # A damaged header can raise nearly anything.
                problems.append(f"{source if isinstance(source, str) else f'image {at}'} ({error})")
            advance(1)
    refuse_unreadable(problems, "tags")
    return given | {column: [row[column] for row in rows] for column in tags}


def _check(given: Columns, tags: Mapping[str, str]) -> None:
    from pydicom.datadict import keyword_dict

    for column, keyword in tags.items():
        if column not in COLUMNS:
            raise InputError(unknown("key", column, COLUMNS), "tags")
        if not keyword or keyword not in keyword_dict:
            raise InputError(
                f"{keyword!r} is not a DICOM keyword; spell it as in PatientID, InstitutionName "
                "or StationName",
                "tags",
                column,
            )
        if given[column] is not None:
            raise InputError(
                f"each image's {column} is already given; remove that, or this tag", "tags", column
            )


def _read(source: Source, tags: Mapping[str, str]) -> dict[str, str]:
    with open_source(source) as file:
        if not is_dicom(file):
            raise ValueError("it is not DICOM, so it has no tags")
        header = read_dicom_header(file)
    row = {}
    for column, keyword in tags.items():
        value = header.get(keyword)
        row[column] = "" if value is None else str(value).strip()
        if not row[column]:
            raise ValueError(f"it has no {keyword}; choose another tag, or give {column}s yourself")
    return row
