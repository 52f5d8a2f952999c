"""The `Added` marker, which keeps run ids stable when a release adds a key or an option."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from pydantic import BaseModel

Mark = TypeVar("Mark")


@dataclass(frozen=True)
class Added:
    """Mark an option that a built-in gained after a release.

    While the option has its old value, it stays out of a run's id, so finished runs stay finished.
    Your own plug-in has no use for it, since any edit to its file gives new ids.

    Args:
        before: The value that gives the behaviour from before the option was added.

    Example:
        nesterov: Annotated[bool, fedbench.Added(before=False)] = False
    """

    before: Any


def marks_of(annotations: Mapping[str, Any], kind: type[Mark]) -> dict[str, Mark]:
    """Return the `kind` marker of each name that has one in its `Annotated[...]` type.

    The type may also be `Annotated[...] | None`.
    """
    return {
        name: mark
        for name, annotation in annotations.items()
        for part in (annotation, *get_args(annotation))
        for mark in getattr(part, "__metadata__", ())
        if isinstance(mark, kind)
    }


def without_added(values: Mapping[str, Any], marks: Mapping[str, Added]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name not in marks or (value == marks[name].before) is not True
    }


def added_keys(model: type[BaseModel]) -> dict[str, Added]:
    fields = model.model_fields
    return marks_of({name: field.rebuild_annotation() for name, field in fields.items()}, Added)


def settings_of(model: BaseModel) -> dict[str, Any]:
    """Return the model as JSON data, without added keys (at any depth) that have old values."""
    dumped = model.model_dump(mode="json")
    return {
        name: settings_of(value) if isinstance(value, BaseModel) else dumped[name]
        for name, value in without_added(dict(model), added_keys(type(model))).items()
    }
