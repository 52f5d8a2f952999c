"""The source files that a plug-in is made of, so that changed code never reuses a result."""

import ast
import importlib.util
import sys
from functools import cache
from pathlib import Path

from fedbench.utils.hashing import DIGEST_LENGTH, digest, path_digest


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
        for name in _imported_names(current) - {"fedbench"}:
            if (module := file.with_name(f"{name}.py")).is_file():
                waiting.append(module)
            elif (package := file.with_name(name)).is_dir():
                waiting.extend(package.rglob("*.py"))
    return found


def expose_neighbours(file: Path) -> None:
    """Let `file` import the modules beside it. Drop earlier imports, which may be out of date."""
    others = code_files(file) - {file}
    if names := {other.relative_to(file.parent).parts[0].removesuffix(".py") for other in others}:
        sys.path.insert(0, str(file.parent))
        importlib.invalidate_caches()
        for module in [module for module in sys.modules if module.partition(".")[0] in names]:
            del sys.modules[module]


@cache
def _shipped_digests() -> set[str]:
    lines = Path(__file__).with_name("shipped.sha256").read_text(encoding="utf-8").splitlines()
    return {line[:DIGEST_LENGTH] for line in lines}


def _imported_names(file: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update([node.module] if node.module else (alias.name for alias in node.names))
    return {name.partition(".")[0] for name in names}
