"""The source files that a plug-in is made of, so that changed code never reuses a result."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from fedbench.utils.hashing import DIGEST_LENGTH, digest, path_digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def files_digest(file: Path) -> str:
    return digest(sorted(map(path_digest, code_files(file))))


def package_files(package: str) -> set[Path]:
    """Return every Python file of an installed package, without importing it."""
    if not (spec := importlib.util.find_spec(package)):
        return set()
    if not (folders := spec.submodule_search_locations):
        return {Path(str(spec.origin)).resolve()}
    return {file.resolve() for folder in folders for file in Path(folder).rglob("*.py")}


def package_digest(package: str) -> str:
    """Hash a package's code. Built-ins are skipped, so a wheel and a checkout get one digest."""
    files = (file for file in package_files(package) if "_builtin" not in file.parts)
    return digest(sorted(map(path_digest, files)))


def is_as_shipped(file: Path | None) -> bool:
    """Tell whether the file is an unedited built-in, whose declared version can be trusted."""
    return file is not None and path_digest(file) in _shipped_digests()


def code_files(file: Path) -> set[Path]:
    """Return `file` and the modules and packages beside it that it imports, even indirectly."""
    found: set[Path] = set()
    waiting = [file]
    while waiting:
        current = waiting.pop()
        if current in found:
            continue
        found.add(current)
        for name in imported_names(current) - {"fedbench"}:
            if (module := file.with_name(f"{name}.py")).is_file():
                waiting.append(module)
            elif (package := file.with_name(name)).is_dir():
                waiting.extend(package.rglob("*.py"))
    return found


def user_files(names: Iterable[str]) -> dict[str, set[Path]]:
    """Return the files of each of these packages that the user wrote, and of those they import."""
    found: dict[str, set[Path]] = {}
    seen, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in seen and is_user_package(name):
            found[name] = package_files(name)
            waiting += [other for file in found[name] for other in imported_names(file)]
        seen.add(name)
    return found


def is_user_package(name: str) -> bool:
    """Tell whether it is neither installed, nor Python's own, nor fedbench, nor the program."""
    if name in ("fedbench", "__main__") or name in sys.stdlib_module_names:
        return False
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # A module that was made in memory has no spec.
        return False
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(is_user_file(Path(place)) for place in places)


def is_user_file(file: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_absolute() and not is_installed and not file.is_relative_to(_STANDARD_LIBRARY)


def imported_names(file: Path, *, only_in_functions: bool = False) -> set[str]:
    """Return the top-level packages that the file's import statements name."""
    return _imported_names(file.read_bytes(), only_in_functions)


@cache
def _shipped_digests() -> set[str]:
    lines = Path(__file__).with_name("shipped.sha256").read_text(encoding="utf-8").splitlines()
    return {line[:DIGEST_LENGTH] for line in lines}


@lru_cache(maxsize=4096)
def _imported_names(source: bytes, only_in_functions: bool) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # Importing the file will report it, with its line.
        return set()
    if only_in_functions:
        nodes = [each for at in nodes if isinstance(at, ast.FunctionDef) for each in ast.walk(at)]
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update([node.module] if node.module else (alias.name for alias in node.names))
    return {name.partition(".")[0] for name in names}
