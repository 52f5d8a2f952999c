"""The formatting of values for labels and messages."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from fedbench.registry.options import map_leaves, plain


def show_options(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={show_value(value)}" for name, value in options.items())


def show_mapping(values: Mapping[str, Any]) -> str:
    """Format a mapping as it is written in a spec."""
    return "{" + ", ".join(f"{key}: {show_value(value)}" for key, value in values.items()) + "}"


def show_value(value: Any) -> str:
    """Format a value as it is written in a spec. An absolute path shows only its last part."""
    value = map_leaves(plain(value), _without_folders)
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return value


def _without_folders(value: Any) -> Any:
    is_absolute = isinstance(value, str) and PurePath(value).is_absolute()
    return PurePath(value).name if is_absolute else value
