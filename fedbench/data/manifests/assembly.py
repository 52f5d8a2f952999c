"""From the rows of a manifest to a dataset with its splits, clients and groups."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedbench.data.image_files import ImageFiles
from fedbench.data.manifests.cells import OWNERS
from fedbench.data.manifests.labels import Classes
from fedbench.data.manifests.names import name_key, one_spelling, value_key
from fedbench.data.manifests.rows import Row, RowReader
from fedbench.data.manifests.tables import SPLITS
from fedbench.utils.errors import InputError
from fedbench.utils.text import count

MEANT_AS_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "missing", "-", "?"}


def assemble(rows: list[Row], reader: RowReader, reading: Mapping[str, Any]) -> ImageFiles:
    train, test, validation = _divide(rows)
    classes = Classes(train, test, reader.label_columns, reader.titles or {})
    # A sweep never reads these rows, so a fault in them does not stop one.
    if unfit := [row for row in validation if not classes.fits(row)]:
        warnings.warn(
            f"left out {count(len(unfit), 'validation image')} whose label is not one of the "
            f"classes, such as {unfit[0].place}",
            stacklevel=1,
        )
        validation = list(filter(classes.fits, validation))
    owners: dict[str, Any] = {}
    in_validation = {}
    for role in reader.roles.intersection(OWNERS):
        names = _owners(role, train, test, validation)
        owners[f"{role}_train"], owners[f"{role}_test"], in_validation[f"{role}s"] = names
    data = ImageFiles(
        [row.image for row in train],
        classes.of(train),
        [row.image for row in test],
        classes.of(test),
        classes=classes.names,
        **reading,
        **owners,
    )
    if not validation:
        return data
    images = [row.image for row in validation]
    return data.with_validation(images, classes.of(validation), **in_validation)


def _divide(rows: list[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    found: dict[str, list[Row]] = {split: [] for split in SPLITS.values()}
    for row in rows:
        if (split := SPLITS.get(value_key(row.split))) is None:
            raise InputError(
                f"{row.place} has the split {row.split!r}; write train or test or val, or say what "
                f'it means, as in values: {{split: {{"{row.split}": train}}}}'
            )
        found[split].append(row)
    train, test, validation = found.values()
    if not train:
        raise InputError("there are no training images; add some")
    if validation and not test:
        raise InputError(
            "it has validation images and no test ones; to test on them, set "
            f"values: {{split: {{{validation[0].split}: test}}}}"
        )
    if test and all(map(_is_hidden, test)) and not any(map(_is_hidden, train)):
        warnings.warn(
            f"left out {count(len(test), 'test image')}, whose labels are hidden (-1). A test "
            "split is held out from the training images instead",
            stacklevel=1,
        )
        test = []
    return train, test, validation


def _is_hidden(row: Row) -> bool:
    return len(row.labels) == 1 and value_key(row.labels[0]) == "-1"


def _owners(role: str, train: list[Row], *others: list[Row]) -> list[list[str]]:
    """Return the client or the group of each row, split by split. It is "" where there is none."""
    cells = [[getattr(row, role) for row in rows] for rows in (train, *others)]
    spellings = one_spelling(cells[0] + cells[1])
    # Validation rows follow these spellings, so that they change nothing in a sweep.
    known = {name_key(name): spelling for name, spelling in spellings.items()} | {"": ""}
    names = [[known.setdefault(name_key(cell), cell) for cell in split] for split in cells]
    blank = [at for at, name in enumerate(names[0]) if not name]
    if role == "client":
        for at in blank:
            raise InputError(
                f"{train[at].place} has no client; fill it in, or say what it means, as in "
                'values: {client: {"": skip}}'
            )
        return names
    for name, images in Counter(name for split in names for name in split).items():
        if images > 1 and name.casefold() in MEANT_AS_MISSING:
            warnings.warn(
                f"{images:,} images have the group {name!r}, and are kept together as one. If it "
                f'means that the id is missing, set values: {{group: {{"{name}": null}}}}',
                stacklevel=1,
            )
    if blank:
        warnings.warn(
            f"{count(len(blank), 'training image')} with no group, such as "
            f"{train[blank[0]].place}: each is a group of its own",
            stacklevel=1,
        )
    for at in blank:
        names[0][at] = f"(no group, image {at})"
    return names
