"""Where a spec's paths lead."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fedbench.utils.errors import InputError, MissingInput


@dataclass(frozen=True)
class Paths:
    folder: Path = field(default_factory=Path.cwd)
    needs: Mapping[Path, str] = field(default_factory=dict)  # declared, with how to get each

    def find(self, path: Path, *key: str | int) -> Path:
        """One that the spec says it needs may be absent, until a run really uses it."""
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

    def _resolve(self, path: Path) -> Path:
        return (self.folder / path.expanduser()).resolve()
