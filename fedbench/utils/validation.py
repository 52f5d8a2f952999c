"""The rules that every part of a spec is checked by, and the wording of their errors."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args, get_origin

import pydantic
from pydantic import BaseModel, ConfigDict, ValidationInfo, ValidatorFunctionWrapHandler
from pydantic_core import ErrorDetails

from fedbench.utils.errors import InputError, unknown

_MEANT_AS_NULL = {"none", "off", "false", "all", "nil", ""}


class TypedInt(int):
    """A number that remembers how it was typed, so that `007` can still be a name."""

    text: str


class TypedFloat(float):
    """A number that remembers how it was typed, so that `1.10` can still be a name."""

    text: str


def as_builtin(value: Any) -> Any:
    """Turn such a number, or one of NumPy's, into Python's own."""
    if isinstance(value, TypedInt | TypedFloat):
        return int(value) if isinstance(value, int) else float(value)
    return (
        value.item()
        if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0
        else value
    )


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def match_case(given: Any, names: Iterable[Any]) -> Any:
    """Return the name that matches `given` in any letter case, or else `given` itself."""
    names = list(names)
    if not isinstance(given, str) or given in names:
        return given
    return next((name for name in names if str(name).casefold() == given.casefold()), given)


def match_key_case(mapping: Mapping[Any, Any], names: Iterable[str]) -> dict[Any, Any]:
    names = list(names)
    respelt: dict[Any, Any] = {}
    for given, value in mapping.items():
        key = match_case(given, names)
        if key in respelt:
            raise InputError("this key is repeated in another letter case; keep one", key)
        respelt[key] = value
    return respelt


class StrictModel(BaseModel):
    """A model that rejects unknown keys, ignores letter case, and rejects `true` as a number."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
    )

    @classmethod
    def check(cls, given: object) -> Self:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as errors:
            raise _explain(errors.errors()[0]) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        respelt = match_key_case(given, keys)
        for key in respelt:
            if key not in keys:
                raise InputError(unknown("key", key, keys), str(key))
        return respelt

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _as_meant(
        cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if given is not None and (choices := _choices(annotation)):
            given = match_case(given, choices)
            is_unset = (
                type(None) in get_args(annotation) and str(given).casefold() in _MEANT_AS_NULL
            )
            if given not in choices and not is_unset:
                if isinstance(given, bool):  # YAML reads `no` and `off` as booleans.
                    raise InputError(f"should be one of {', '.join(map(str, choices))}")
                raise InputError(unknown("value", given, map(str, choices)))
        if type(None) in get_args(annotation) and str(given).casefold() in _MEANT_AS_NULL:
            try:
                return _as_typed(given, validate(given))
            except ValueError:
                raise InputError(f"write null, not {given!r}, to leave it unset") from None
        return _as_typed(given, validate(given))


def _choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a Literal, or of an optional Literal."""
    others = [each for each in get_args(annotation) if each is not type(None)]
    if type(None) in get_args(annotation) and len(others) == 1:
        annotation = others[0]
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _as_typed(given: Any, value: Any) -> Any:
    """Undo or refuse each conversion by which pydantic changed the meaning of `given`."""
    if (
        isinstance(given, list | tuple)
        and type(value) in (list, tuple)
        and len(given) == len(value)
    ):
        return type(value)(map(_as_typed, given, value))
    if isinstance(given, Mapping) and type(value) is dict:
        if len(value) < len(given):
            raise InputError("two of its keys mean the same; keep one")
        if given.keys() <= value.keys():  # A validator may have added keys, or reordered them.
            return value | {key: _as_typed(old, value[key]) for key, old in given.items()}
        if len(value) > len(given):
            return value
        pairs = zip(given.items(), value.items(), strict=True)
        return {_as_typed(a, b): _as_typed(old, new) for (a, old), (b, new) in pairs}
    if isinstance(given, TypedInt | TypedFloat) and isinstance(value, str):
        return given.text
    if isinstance(given, bool) and type(value) in (int, float):
        raise InputError(f"should be a number, not {str(given).lower()}")
    if isinstance(given, str) and type(value) is int and re.search(r"\d\s*[-+]", given):
        raise InputError(f"should be one whole number, not {given!r}")  # It reads 0-4 as -4.
    return value


def _explain(error: ErrorDetails) -> InputError:
    key, given = error["loc"], error["input"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return InputError(cause.problem, *key, *cause.key)
    problem = error["msg"].removeprefix("Input ").removeprefix("Value error, ")
    match error["type"]:
        case "missing":
            problem = "is missing; add it"
        case "model_type" | "dict_type":
            problem = f"should be `key: value` pairs, not {given!r}"
        case "list_type" | "tuple_type":
            problem = f"should be a list in square brackets, not {given!r}"
        case "string_type" if isinstance(given, bool):
            problem = "should be text; put it in quotes, as YAML reads yes and no as true and false"
        case "too_short" | "too_long":
            problem = problem.replace(" after validation", "")
        case _:
            problem += f" (got {given!r})"
    return InputError(problem, *key)
