"""A partition as a JSON file. docs/store.md describes it."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
from pydantic import BaseModel, Field, StrictInt

from fedbench.data.arrays import Dataset
from fedbench.errors import InputError, at, format_key
from fedbench.hashing import arrays_digest
from fedbench.partitions.clients import MAX_CLIENTS, Clients

FORMAT = 1

Numbers = list[Annotated[StrictInt, Field(ge=0, lt=2**62)]]
Channels = tuple[pydantic.FiniteFloat, pydantic.FiniteFloat, pydantic.FiniteFloat]


class _File(BaseModel, extra="forbid"):
    format: Annotated[int, Field(le=FORMAT)] = FORMAT
    labels: str | None = None  # their digest, which tells whether it is the same data
    clients: Annotated[dict[str, Numbers], Field(min_length=1, max_length=MAX_CLIENTS)]
    test: dict[str, Numbers] | None = None
    styles: dict[str, tuple[Channels, Channels, Channels]] | None = None


def export(clients: Clients, data: Dataset, file: Path) -> None:
    names = clients.all_names()
    stored = _File(
        labels=arrays_digest([data.y_train, data.y_test]),
        clients={name: each.tolist() for name, each in zip(names, clients, strict=True)},
    )
    if clients.test_owners is not None:
        owned = Clients.of(clients.test_owners + 1)[1:]
        stored.test = {name: each.tolist() for name, each in zip(names, owned, strict=False)}
    if clients.styles is not None:
        styles = [tuple(map(tuple, each)) for each in clients.styles.tolist()]
        stored.styles = dict(zip(names, styles, strict=True))  # type: ignore[arg-type]
    file.write_text(stored.model_dump_json(exclude_none=True) + "\n", encoding="utf-8")


def from_file(data: Dataset, path: Path) -> Clients:
    """The partition that `fedbench inspect --export` wrote."""
    with at("path"):
        stored = _read(path)
        if stored.labels not in (None, arrays_digest([data.y_train, data.y_test])):
            raise InputError(f"{path} was made for other data; use the same dataset and options")
        clients = _numbers(stored.clients, len(data.y_train), path)
        clients.names = names = list(stored.clients)
        if not all(map(len, clients)):
            raise InputError(f"{path} has a client with no images; remove it")
        if stored.test:
            owned = _numbers(
                {name: stored.test.get(name, []) for name in names}, len(data.y_test), path
            )
            clients.test_owners = owned.owners(len(data.y_test))
        if stored.styles:
            if stored.styles.keys() != stored.clients.keys():
                raise InputError(f"{path} should have a style for each client, or for none")
            clients.styles = np.array([stored.styles[name] for name in names], np.float32)
    return clients


def _read(path: Path) -> _File:
    try:
        return _File.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error})") from None
    except pydantic.ValidationError as errors:
        first = errors.errors()[0]
        if first["loc"] == ("format",):
            raise InputError(f"{path} has a later format than {FORMAT}; upgrade fedbench") from None
        raise InputError(
            f"{path} is not a partition ({format_key(first['loc'])} {first['msg']}); the least is "
            '{"clients": {"north": [0, 2], "south": [1]}}'
        ) from None


def _numbers(given: dict[str, list[int]], images: int, path: Path) -> Clients:
    clients = Clients(np.sort(np.array(each, np.int64)) for each in given.values())
    numbers, uses = np.unique(np.concatenate(clients), return_counts=True)
    for number in numbers[(uses > 1) | (numbers >= images)]:
        raise InputError(
            f"{path} has the image {number}; each of 0 to {images - 1} may be given out once"
        )
    return clients
