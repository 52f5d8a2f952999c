"""Search ranges for tuning, which an entry declares or a spec gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from fedbench.utils.errors import InputError
from fedbench.utils.validation import StrictModel, as_builtin, match_key_case

MAX_CHOICES = 100


@dataclass(frozen=True)
class Range:
    """The interval in which `fedbench tune` searches an option by default.

    Put it in the option's `Annotated[...]`. It does not limit the values that a spec may set.

    Args:
        low: The smallest value to try.
        high: The largest value to try. It must be above `low`.
        log: Whether to sample on a log scale. Then `low` must be above 0.
        step: The distance between the values to try. It cannot be combined with `log`.

    Example:
        beta: Annotated[float, fedbench.Range(0.5, 0.99)] = 0.9
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise InputError(f"low ({self.low:g}) should be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise InputError("a log range cannot reach 0; raise low, or remove log")
        if self.step is not None and (self.log or not 0 < self.step <= self.high - self.low):
            raise InputError("should be above 0 and within the range, and not with log", "step")


class _Bounds(StrictModel):
    low: float
    high: float
    log: bool = False
    step: float | None = None


class _Choices(StrictModel):
    choices: Annotated[list[Any], Field(min_length=2, max_length=MAX_CHOICES)]


def _read(given: Any) -> Range | list[Any] | None:
    if given is None or isinstance(given, Range):
        return given
    if isinstance(given, list | tuple):
        if len(given) == 2 and all(type(as_builtin(each)) in (int, float) for each in given):
            raise InputError(
                f"could be a range or two choices; write {{low: {given[0]}, high: {given[1]}}} "
                f"or {{choices: {list(given)}}}"
            )
        given = {"choices": given}
    if not isinstance(given, Mapping):
        raise InputError(
            f"should be {{low: ..., high: ...}}, a list of choices, or null to leave it untuned, "
            f"not {given!r}"
        )
    if "choices" not in match_key_case(given, ["choices"]):
        return Range(**dict(_Bounds.check(given)))
    choices = _Choices.check(given).choices
    for choice in choices:
        if choices.count(choice) > 1:
            raise InputError(f"{choice!r} is repeated; list each choice once")
    return choices


# A list holds choices, and None takes a key out of the search.
Searched = Annotated[Range | list[Any] | None, PlainValidator(_read)]
