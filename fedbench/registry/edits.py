"""Noticing that a file is no longer the code that a run's id stands for."""

import inspect
import sys
from collections.abc import Collection, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from fedbench.utils.errors import InputError
from fedbench.utils.hashing import path_digest

# For each module's file, this has the import that was first seen and the file's digest then.
_first_seen: dict[Path, tuple[object, str]] = {}


def edited_files(digests: Mapping[Path, str]) -> list[Path]:
    return [file for file, was in digests.items() if file.exists() and path_digest(file) != was]


def refuse_outdated_modules(files: Collection[Path]) -> None:
    """An id covers a module's file, so the module in memory must be that file's."""
    if not files:
        return
    names = {file.name for file in files}
    for module in list(sys.modules.values()):
        loader = getattr(module, "__dict__", {}).get("__loader__")
        if type(loader) is not SourceFileLoader or Path(loader.path).name not in names:
            continue
        if (file := Path(loader.path).resolve()) in files and _is_outdated(module, file):
            raise InputError(
                f"{file} was edited after this program imported it; restart the program, or "
                f"call importlib.reload({module.__name__}) and define your entries again"
            )


def _is_outdated(module: ModuleType, file: Path) -> bool:
    seen_import, seen_digest = _first_seen.get(file, (None, ""))
    if seen_import is module.__spec__:  # Each reload makes a new spec.
        return seen_digest != path_digest(file)
    on_disk = set(_code_objects(compile(file.read_bytes(), file, "exec", dont_inherit=True)))
    classes = [each for each in vars(module).values() if inspect.isclass(each)]
    members = [each for owner in (module, *classes) for each in vars(owner).values()]
    in_memory = {each.__code__ for each in members if inspect.isfunction(each)}
    # A reload leaves behind the functions that the new file no longer has.
    current = {code.co_qualname for code in on_disk}
    if any(
        code.co_filename == module.__file__ and code.co_qualname in current
        for code in in_memory - on_disk
    ):
        return True
    _first_seen[file] = module.__spec__, path_digest(file)
    return False


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _code_objects(inner)
