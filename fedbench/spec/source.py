"""The loading of a spec (a file, a study's name or a dict), with `--set` applied."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedbench.registry.plugins import BUILTIN
from fedbench.spec.schema import Spec
from fedbench.spec.yaml_text import MAX_BYTES, parse_yaml
from fedbench.utils.errors import InputError, at, unknown
from fedbench.utils.paths import Paths
from fedbench.utils.validation import match_case

SpecLike = str | os.PathLike[str] | Mapping[str, Any]

DEFAULT_STUDY = "demo"


@dataclass(frozen=True)
class SpecSource:
    spec: Spec
    raw: Mapping[str, Any]  # This is the unchecked spec, with --set applied.
    name: str
    folder: Path  # Plug-in paths are relative to this folder.
    paths: Paths
    origin: str  # Error messages call the spec by this name.
    assignments: Sequence[str]
    is_study: bool  # It is True if the file belongs to a built-in study.


def studies() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(BUILTIN.glob("leaderboards/*/spec.yaml"))}


def read_spec(given: SpecLike, assignments: Sequence[str] = ()) -> SpecSource:
    start = folder = Path.cwd()
    if isinstance(given, Mapping):
        raw, name, origin = given, "sweep", "spec"
    else:
        file = _find_file(Path(given).expanduser())
        folder, origin = file.resolve().parent, str(file)
        # A study's data and weights belong to the user, so they are not inside the package.
        if file == studies().get(str(given).casefold()):
            origin = folder.name
        else:
            start = folder
        name = folder.name if file.stem == "spec" else file.stem
        with at(source=origin):
            try:
                with file.open("rb") as opened:
                    raw = parse_yaml(opened.read(MAX_BYTES + 1))
            except OSError as error:
                raise InputError(f"cannot be read: {error.strerror}") from None
            if not isinstance(raw, Mapping):
                raise InputError("is not a spec; it needs datasets, architectures and algorithms")
    raw = assign_all(raw, assignments)
    origin += " with --set" if assignments else ""
    with at(source=origin):
        # A heading with nothing under it, such as `overrides:`, reads as null.
        spec = Spec.check({key: value for key, value in raw.items() if value is not None})
    is_study = folder.parent == BUILTIN / "leaderboards"
    if spec.root:
        with at(source=origin):
            start = folder = Paths(start).find(spec.root, "root")
    paths = Paths(start, {need.path: need.note for need in spec.needs})
    return SpecSource(spec, raw, spec.name or name, folder, paths, origin, assignments, is_study)


def assign_all(raw: Mapping[str, Any], assignments: Sequence[str]) -> Mapping[str, Any]:
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        with at(source=f"--set {assignment}"):
            if not equals:
                raise InputError("should be KEY=VALUE, such as train.rounds=5")
            path = key.strip().replace("[", ".").replace("]", "").split(".")
            raw = _assign(raw, path, parse_yaml(text))
    return raw


def _find_file(given: Path) -> Path:
    for file in (given, given / "spec.yaml", studies().get(str(given).casefold())):
        if file and file.is_file():
            return file
    nearby = [*map(str, sorted(given.parent.glob("*.y*ml"))), *studies()]
    raise InputError(unknown("spec file or study", str(given), nearby))


def _assign(node: Any, path: Sequence[str], value: Any) -> Any:
    """Set `value` at `path` in a copy of `node`, because YAML aliases share their nodes."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(node, list):
        if step == "*":
            return [_assign(item, rest, value) for item in node]
        if not step.isdecimal() or int(step) >= len(node):
            raise InputError(
                f"{step!r} is not a position in the list; use 0 to {len(node) - 1}, or *"
            )
        index = int(step)
        return [*node[:index], _assign(node[index], rest, value), *node[index + 1 :]]
    if isinstance(node, str):  # The entry was given by its name alone.
        node = {"name": node}
    if not isinstance(node, Mapping | None):
        raise InputError(f"the value {node!r} has no key {step!r}")
    mapping = dict(node or {})
    step = match_case(step, mapping)
    return mapping | {step: _assign(mapping.get(step), rest, value)}
