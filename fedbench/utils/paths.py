"""Resolving the paths in a spec."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fedbench.utils.errors import InputError, MissingInput


@dataclass(frozen=True)
class Paths:
    folder: Path = field(default_factory=Path.cwd)
    # This maps each path that the spec declares to a note on how to get it.
    needs: Mapping[Path, str] = field(default_factory=dict)

    def find(self, path: Path, *key: str | int) -> Path:
        """Resolve a path. It must exist unless it is in `needs`, which `require` checks later."""
        found = self._resolve(path)
        if not (found.exists() or found in map(self._resolve, self.needs)):
            raise InputError(
                f"{found} does not exist (relative paths start at {self.folder})", *key
            )
        return found

    def require(self, values: Iterable[object]) -> None:
        values = list(values)
        for path, note in self.needs.items():
            if (found := self._resolve(path)) in values and not found.exists():
                raise MissingInput(f"{found} is missing. {note.strip()}")

    def note_on(self, found: Path) -> str:
        notes = (note for path, note in self.needs.items() if self._resolve(path) == found)
        return next(notes, "").strip()

    def _resolve(self, path: Path) -> Path:
        return (self.folder / path.expanduser()).resolve()
