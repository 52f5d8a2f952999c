"""An algorithm's state, and the rule that assigning to it copies into the engine's tensors."""

from collections.abc import Callable
from dataclasses import Field, dataclass
from typing import Any, ClassVar, Literal, NoReturn, Self, get_args

import torch
from torch import Tensor, nn

Scope = Literal["server", "broadcast", "client", "upload", "model"]


@dataclass(frozen=True)
class Extra:
    """A vector of an algorithm's state, which the engine allocates, checkpoints and counts.

    Args:
        scope: Where it lives. "server" stays on the server. "broadcast" is the server's, and is
            sent to each selected client. "client" is one for each client, kept between its visits.
            "upload" is written in a visit, and the server gets the cohort's mean.
            "model" is a second, private model on each client, which starts as the first that
            the client receives. `Visit.swap` puts it to work.
        initial: The value that it is filled with at first.
        size: Its length, or a function from the model to that. By default it is as long as the
            weights.

    Example:
        def extras(self):
            return {"velocity": fedbench.Extra("server")}
    """

    scope: Scope
    initial: float = 0.0
    size: int | Callable[[nn.Module], int] | None = None

    def __post_init__(self) -> None:
        if self.scope not in get_args(Scope):
            raise ValueError(f"the scope {self.scope!r} is not one of {get_args(Scope)}")
        if not (self.size is None or callable(self.size)):
            _check_size(self.size)
        if self.scope == "model" and (self.initial or self.size):
            raise ValueError("a private model takes no initial value and no size; remove them")


def size_of(extra: Extra, model: nn.Module, parameters: int) -> int:
    return _check_size(extra.size(model)) if callable(extra.size) else extra.size or parameters


def _check_size(size: object) -> int:
    if not (isinstance(size, int) and size > 0):
        raise ValueError(f"the size {size!r} is not a whole number above 0")
    return size


class Vectors(dict[str, Tensor]):
    """Any way of assigning copies into the engine's own vector, which must not be replaced."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        self[name].detach().copy_(torch.as_tensor(value).detach())

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"{name!r} is not among the extras here; declare it in `extras()`")

    def update(self, values: Any = (), /, **named: Tensor) -> None:
        # Values are copied first, since one of them may be another's vector, as in a swap.
        given = {name: torch.as_tensor(v).clone() for name, v in dict(values, **named).items()}
        for name, value in given.items():
            self[name] = value

    def __ior__(self, values: Any) -> Self:  # type: ignore[override,misc]
        self.update(values)
        return self

    def setdefault(self, name: str, default: object = None) -> Tensor:
        return self[name]

    def _refuse_removal(self, *_: object) -> NoReturn:
        raise TypeError("an extra cannot be removed; to reset one, call its `zero_()`")

    __delitem__ = pop = popitem = clear = _refuse_removal


class AssignedInPlace:
    """With this, `visit.gradient = visit.gradient + x` reaches the engine's own tensor.

    Keyword-only fields came after the first release, whose plug-ins may keep their own values
    under those names. So they can be replaced.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __setattr__(self, name: str, value: Any) -> None:
        declared = self.__dataclass_fields__.get(name)
        if name == "lr" or name not in vars(self) or not declared or declared.kw_only:
            super().__setattr__(name, value)
        elif isinstance(held := vars(self)[name], Tensor):
            held.detach().copy_(torch.as_tensor(value).detach())
        elif isinstance(held, Vectors):
            held.update(value)
        elif value is not held:
            raise AttributeError(f"assigning to `{name}` would change nothing; remove that line")


def unavailable(*_: object, **__: object) -> NoReturn:
    """The default of a function that only the engine can supply."""
    raise RuntimeError("this function works only in a run")
