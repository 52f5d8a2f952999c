"""Keeping each plug-in's own modules apart, so that two plug-ins may both have a `model.py`."""

import importlib.util
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from fedbench.registry.sources import code_files, imported_names, user_files
from fedbench.utils.hashing import path_digest


class PrivateImports:
    """The modules that one load of a plug-in file brought in.

    They are in `sys.modules` from `activate` until another plug-in needs one of their names.
    """

    def __init__(self, file: Path, module: ModuleType) -> None:
        self.folder, self._files = file.parent, code_files(file)
        beside = {each.relative_to(self.folder).parts[0] for each in self._files - {file}}
        self.names = {module.__name__, *(name.removesuffix(".py") for name in beside)}
        self._imported = {name for each in self._files for name in imported_names(each)}
        self._modules, self._paths = {module.__name__: module}, [str(self.folder)] if beside else []
        self._hidden: dict[str, ModuleType] = {}
        # These are the digests of the user's modules that it imports from other folders.
        self.distant_files: dict[Path, str] = {}

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Run the plug-in's file inside, where it sees no module of another plug-in."""
        deactivate_all()
        _drop_outdated_bytecode(self._files)
        self.activate()
        modules, paths = set(sys.modules), set(sys.path)
        yield
        self._paths = [path for path in sys.path if path not in paths] + self._paths
        distant = user_files(self._imported - self.names)
        self.distant_files = {f: path_digest(f) for files in distant.values() for f in files}
        self.names |= distant.keys() - modules  # The program's own imports stay shared with it.

    def activate(self) -> None:
        for other in list(_active):
            if other is not self and self.conflicts(other):
                other._deactivate()
        if self not in _active:
            self._hidden = _remove_modules(self.names)
            sys.modules.update(self._modules)
            sys.path[:0] = self._paths
            importlib.invalidate_caches()
            _active.append(self)

    def conflicts(self, other: "PrivateImports") -> set[str]:
        """Return the names that would mean one module to this plug-in and another to `other`."""
        return (self.names | self._imported) & other.names

    def imports_late(self) -> bool:
        """Tell whether one of its functions imports one of its modules when it is called."""
        return any(
            imported_names(each, only_in_functions=True) & self.names for each in self._files
        )

    def _deactivate(self) -> None:
        self._modules = _remove_modules(self.names)
        sys.modules.update(self._hidden)
        for path in self._paths:
            with suppress(ValueError):
                sys.path.remove(path)
        _active.remove(self)


_active: list[PrivateImports] = []


def deactivate_all() -> None:
    while _active:
        _active[-1]._deactivate()


def _remove_modules(packages: Collection[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _drop_outdated_bytecode(files: Collection[Path]) -> None:
    """Python's own check misses an edit that keeps a file's size, within the same second."""
    for file in files:
        with suppress(OSError):
            cached = Path(importlib.util.cache_from_source(str(file)))
            if cached.stat().st_mtime_ns <= file.stat().st_mtime_ns:
                cached.unlink()
