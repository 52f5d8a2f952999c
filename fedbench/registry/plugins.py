"""The decorators that define entries, and the loading of the files that use them."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle

from fedbench.registry.entry import Entry, Kind
from fedbench.registry.sources import expose_neighbours, files_digest, is_as_shipped
from fedbench.utils.errors import InputError, plugin_errors
from fedbench.utils.hashing import bytes_digest, digest, path_digest

Factory = TypeVar("Factory", bound=Callable[..., Any])

_PACKAGE = Path(__file__).resolve().parents[1]
BUILTIN = _PACKAGE / "_builtin" if (_PACKAGE / "_builtin").is_dir() else _PACKAGE.parent

# What the running script or notebook has defined. A spec's plug-ins belong to that spec alone.
program_entries: dict[tuple[Kind, str], Entry] = {}
_file_entries: ContextVar[list[Entry] | None] = ContextVar("file_entries", default=None)


@dataclasses.dataclass(frozen=True)
class _Decorator:
    """`@fedbench.architecture("name")`, `@fedbench.algorithm(...)` or `@fedbench.dataset(...)`.

    `version` counts for unedited built-ins: any other entry's version is its code's digest.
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
            # Where the decorator stands, since the factory may be a library's or a partial.
            file = _file_of(sys._getframe(1).f_globals)
            entry = Entry(
                self.kind,
                name,
                factory,
                _version(factory, file, version),
                tuple(aliases),
                citation,
                file,
            )
            if (collected := _file_entries.get()) is None:
                program_entries[self.kind, name.casefold()] = entry
            else:
                if any((each.kind, each.name) == (entry.kind, name) for each in collected):
                    raise InputError(f"two {self.kind}s in {file} are named {name!r}; rename one")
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
    with plugin_errors(file, f"loading {file.name}"):
        return _run_file(file, files_digest(file))


@cache
def _run_file(file: Path, code_digest: str) -> list[Entry]:
    module = ModuleType(f"fedbench_plugin_{digest([str(file), code_digest])}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    expose_neighbours(file)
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
            plugin=file,
            version=entry.version if entry.file == file else digest([entry.version, code_digest]),
        )
        for entry in entries
    ]


def _make_record(algorithm_class: Any) -> None:
    if not inspect.isclass(algorithm_class):
        raise TypeError("an algorithm is a class that derives from fedbench.Algorithm")
    if "__dataclass_fields__" not in vars(algorithm_class):
        if "__init__" in vars(algorithm_class):
            raise TypeError("an algorithm has no __init__: declare options as `mu: float = 0.1`")
        doc = algorithm_class.__doc__
        dataclasses.dataclass(frozen=True, kw_only=True)(algorithm_class)
        algorithm_class.__doc__ = doc


def _file_of(module_globals: Mapping[str, Any]) -> Path | None:
    name = module_globals.get("__file__")
    return Path(name).resolve() if name and Path(name).is_file() else None


def home_of(factory: Callable[..., Any]) -> Path | None:
    return _file_of(getattr(inspect.getmodule(factory), "__dict__", {}))


def _version(factory: Callable[..., Any], file: Path | None, declared: int | None) -> str:
    if file is None:
        return ""  # see `versioned`
    if declared and is_as_shipped(file):
        return str(declared)
    return digest([files_digest(file), path_digest(home_of(factory) or file)])


def versioned(entry: Entry) -> Entry:
    """A notebook's entry has no file. Its pickle holds all that it refers to at this moment."""
    if entry.version:
        return entry
    with plugin_errors(None, f"taking the digest of {entry.name!r}, which is in no file,"):
        return dataclasses.replace(entry, version=bytes_digest(cloudpickle.dumps(entry.factory)))
