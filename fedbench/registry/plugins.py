"""The decorators that define entries, and the loading of the files that use them."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle

from fedbench.errors import InputError, blame
from fedbench.hashing import bytes_digest, digest
from fedbench.registry.entry import Entry, Kind
from fedbench.registry.sources import code_files, files_digest

Factory = TypeVar("Factory", bound=Callable[..., Any])

_PACKAGE = Path(__file__).resolve().parents[1]
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent

# What the running script or notebook has defined. A spec's plug-ins belong to that spec alone.
program_entries: dict[tuple[Kind, str], Entry] = {}
_file_entries: ContextVar[list[Entry] | None] = ContextVar("file_entries", default=None)


@dataclasses.dataclass(frozen=True)
class _Decorator:
    """`@fedbench.architecture("name")`, `@fedbench.algorithm(...)` or `@fedbench.dataset(...)`.

    `version` counts for built-ins only: any other entry's version is the digest of its code.
    """

    kind: Kind

    def __call__(
        self,
        name: str,
        *,
        aliases: Sequence[str] = (),
        citation: str = "",
        version: int | None = None,
    ) -> Callable[[Factory], Factory]:
        if not isinstance(name, str):
            raise TypeError(f'give the {self.kind} a name: @fedbench.{self.kind}("my-name")')

        def register(factory: Factory) -> Factory:
            if self.kind == "algorithm":
                _make_record(factory)
            file = _source_file(factory)
            is_builtin = file is not None and file.parent == BUILTIN / f"{self.kind}s"
            entry = Entry(
                self.kind,
                name,
                factory,
                str(version) if is_builtin and version else _code_digest(factory, file),
                tuple(aliases),
                citation,
                file,
            )
            if (collected := _file_entries.get()) is None:
                program_entries[self.kind, name.casefold()] = entry
            else:
                collected.append(entry)
            return factory

        return register


architecture = _Decorator("architecture")
algorithm = _Decorator("algorithm")
dataset = _Decorator("dataset")


def load_file(file: Path) -> list[Entry]:
    """The entries that a Python file defines. It is run again only if its code has changed."""
    if file.suffix != ".py":
        raise InputError(f"{file} is not a Python file; a plug-in's name ends in .py")
    with blame(file, f"loading {file.name}"):
        return _run_file(file, files_digest(file))


@cache
def _run_file(file: Path, code_digest: str) -> list[Entry]:
    module = ModuleType(f"fedbench_plugin_{digest([str(file), code_digest])}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    neighbours = code_files(file) - {file}
    if neighbours:
        sys.path.insert(0, str(file.parent))
        # A module imported before may be out of date, or another folder's of the same name.
        for neighbour in neighbours:
            sys.modules.pop(neighbour.stem, None)
    entries: list[Entry] = []
    token = _file_entries.set(entries)
    try:
        # Not importlib, whose bytecode cache misses an edit within the same second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    finally:
        _file_entries.reset(token)
    return [
        dataclasses.replace(
            entry,
            file=file,
            version=entry.version if entry.file == file else digest([entry.version, code_digest]),
            loaded_by_path=True,
        )
        for entry in entries
    ]


def _make_record(algorithm_class: Any) -> None:
    if not inspect.isclass(algorithm_class):
        raise TypeError("an algorithm is a class that derives from fedbench.Algorithm")
    if "__dataclass_fields__" not in vars(algorithm_class):
        doc = algorithm_class.__doc__
        dataclasses.dataclass(frozen=True, kw_only=True)(algorithm_class)
        algorithm_class.__doc__ = doc


def _source_file(factory: Callable[..., Any]) -> Path | None:
    name = getattr(sys.modules.get(factory.__module__), "__file__", None)
    return Path(name).resolve() if name and Path(name).is_file() else None


def _code_digest(factory: Callable[..., Any], file: Path | None) -> str:
    # A notebook has no file, but the pickle of a function holds all that it refers to.
    return files_digest(file) if file else bytes_digest(cloudpickle.dumps(factory))
