"""The source files that a plug-in is made of, so that changed code never reuses a result."""

import ast
from pathlib import Path

from fedbench.hashing import digest, path_digest


def files_digest(file: Path) -> str:
    return digest(sorted(map(path_digest, code_files(file))))


def code_files(file: Path) -> set[Path]:
    """`file`, and the modules and packages beside it that it imports, directly or not."""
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


def _imported_names(file: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update([node.module] if node.module else (alias.name for alias in node.names))
    return {name.partition(".")[0] for name in names}
