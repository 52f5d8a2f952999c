import csv
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

import fedbench

WHERE = (
    "Get the lists from https://fedscale.eecs.umich.edu/dataset/inaturalist.tar.gz and the images "
    "from https://www.kaggle.com/c/inaturalist-2019-fgvc6/data, and give the folder that holds both"
)
COLUMNS = ("client_id", "data_path", "label_name", "label_id")


class Row(NamedTuple):
    client: int
    file: Path
    species: str
    label: int


@fedbench.dataset(
    "inaturalist",
    version=1,
    citation="Van Horn et al., 2018, arXiv:1707.06642; clients by Lai et al., 2022, FedScale",
)
def inaturalist(
    path: Annotated[Path, Field(description=WHERE)],
    resize: Annotated[int, Field(ge=1, le=4096)] | None = None,
) -> fedbench.Dataset:
    """Photographs of 1,010 species, by who took them. The validation clients' are the test set."""
    train, test = _read(path, "train.csv"), _read(path, "val.csv")
    species = {row.label: row.species for row in train + test}
    labels = {label: position for position, label in enumerate(sorted(species))}
    return fedbench.ImageFiles(
        [row.file for row in train],
        [labels[row.label] for row in train],
        [row.file for row in test],
        [labels[row.label] for row in test],
        [row.client for row in train],
        [species[label] for label in labels],
        resize,
    )


def _refusal(problem: str) -> fedbench.InputError:
    return fedbench.InputError(f"{problem}. {WHERE}", "path")


def _read(root: Path, name: str) -> list[Row]:
    file = root / "client_data_mapping" / name
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise _refusal(f"{file} cannot be read as UTF-8 text ({error})") from None
    header, *records = [cells for cells in csv.reader(lines) if "".join(cells).strip()] or [[]]
    header = [column.strip().casefold() for column in header]
    if not set(COLUMNS) <= set(header):
        raise _refusal(f"the first row of {file} should be {','.join(COLUMNS)}")
    rows = []
    for cells in records:
        try:
            client, image, species, label = (cells[header.index(each)].strip() for each in COLUMNS)
            rows.append(Row(int(client), root / image, species, int(label)))
        except (ValueError, IndexError):
            raise _refusal(
                f"{file} has the row {','.join(cells)!r}; each needs all four columns, with whole "
                "numbers for the ids"
            ) from None
    if missing := [row.file for row in rows if not row.file.is_file()]:
        raise _refusal(f"{len(missing)} of the images in {file} are missing, such as {missing[0]}")
    return rows
