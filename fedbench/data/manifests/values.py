"""The option `values`, which says what the cells of a table mean."""

import warnings
from collections.abc import Mapping

from fedbench.data.manifests.names import value_key
from fedbench.utils.errors import InputError
from fedbench.utils.text import listed

SKIP, OTHERS = "skip", "*"


class Values:
    """The meanings of cells, by role or by column."""

    def __init__(self, given: Mapping[str, Mapping[str, str | None]]) -> None:
        self._meanings: dict[str, dict[str, str]] = {}
        self._unseen: dict[tuple[str, str], str] = {}
        for name, meanings in given.items():
            own = self._meanings.setdefault(name.casefold(), {})
            for cell, meaning in meanings.items():
                if own.setdefault(key := value_key(cell), meaning or "") != (meaning or ""):
                    raise InputError(f"values gives the {name} {cell!r} two meanings; keep one")
                if key != OTHERS:
                    self._unseen[name.casefold(), key] = f"the {name} {cell!r}"

    @property
    def names(self) -> list[str]:
        return list(self._meanings)

    def has(self, name: str, cell: str) -> bool:
        return value_key(cell) in self._meanings.get(name, ())

    def meaning(self, name: str, cell: str, title: str = "") -> str | None:
        """Return None if the row is to be skipped. A Parquet label also goes by its `title`."""
        if not (meanings := self._meanings.get(name)):
            return cell
        # An empty cell is a missing value, so it is never one of "all others".
        for key in (value_key(cell), value_key(title or cell), value_key(cell) and OTHERS):
            if key in meanings:
                self._unseen.pop((name, key), None)
                return None if meanings[key].casefold() == SKIP else meanings[key]
        return title or cell

    def warn_of_unseen(self) -> None:
        if self._unseen:
            unseen = listed(list(self._unseen.values()))
            warnings.warn(f"no row has {unseen}; check the spelling in values", stacklevel=1)
