"""From a plug-in's algorithm to the hooks that the engine calls."""

import warnings
from collections.abc import Callable, Mapping
from inspect import isawaitable, isgenerator
from typing import Any

import torch
from torch import Tensor

from fedbench.hooks.algorithm import Algorithm, BoundHooks, overridden_hooks
from fedbench.registry.entry import Entry
from fedbench.registry.idle_code import refuse_idle_code
from fedbench.registry.options import map_leaves
from fedbench.registry.sources import is_as_shipped
from fedbench.utils.errors import InputError

CALLS_WATCHED = 3
# These hooks work in place. Each has the tensor that it changes: its name, and how to find it.
_IN_PLACE: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "adjust_gradient": ("visit.gradient", lambda visit: visit.gradient),
    "finish_visit": ("visit.weights", lambda visit: visit.weights),
    "adjust_update": ("update", lambda visit, update: update),
    "update_server": ("server.weights", lambda server: server.weights),
}


def build_algorithm(entry: Entry, options: Mapping[str, Any]) -> BoundHooks:
    if not isinstance(algorithm := entry.call(options), Algorithm):
        raise InputError(f"{entry.name} should derive from fedbench.Algorithm")
    if isinstance(algorithm, BoundHooks):
        return algorithm
    hooks = overridden_hooks(algorithm)
    if not is_as_shipped(entry.file):
        refuse_idle_code(algorithm, entry.file)
        for name in hooks.keys() & _IN_PLACE.keys():
            hooks[name] = _refusing_lost_results(hooks[name], type(algorithm).__name__, name)
        for name in hooks.keys() & {"adjust_update", "update_server"}:
            hooks[name] = _warning_if_idle(hooks[name], type(algorithm).__name__, name)
    return BoundHooks(hooks)


def _warning_if_idle(method: Callable[..., None], owner: str, name: str) -> Callable[..., None]:
    """Watch a hook's first calls, since one that assigns to a local variable changes nothing."""
    target_name, target_of = _IN_PLACE[name]
    idle_calls = 0

    def watched(subject: Any, *others: Any) -> None:
        nonlocal idle_calls
        if idle_calls >= CALLS_WATCHED:
            return method(subject, *others)
        tensors = [target_of(subject, *others), *subject.extras.values()]
        before = [each.clone() for each in tensors]
        method(subject, *others)
        if not all(map(torch.equal, before, tensors)):
            idle_calls = CALLS_WATCHED
        elif (idle_calls := idle_calls + 1) == CALLS_WATCHED:
            warnings.warn(
                f"{owner}.{name} left `{target_name}` as it was in its first {CALLS_WATCHED} "
                "calls. If it should change it, do so in place, as in "
                f"`{target_name}.copy_(result)`",
                stacklevel=1,
            )
        return None

    return watched


def _refusing_lost_results(
    method: Callable[..., Any], owner: str, name: str
) -> Callable[..., None]:
    target_name, target_of = _IN_PLACE[name]

    def checked(subject: Any, *others: Any) -> None:
        written = [target := target_of(subject, *others), *subject.extras.values()]
        versions = [each._version for each in written]
        if (returned := method(subject, *others)) is None or returned is target:
            return
        has_written = versions != [each._version for each in written]
        # An in-place operation returns the tensor that it changed, and that is no loss.
        if not _is_result(returned, len(target), written if has_written else ()):
            return
        problem = (
            f"{owner}.{name} returns a value, which fedbench does not use; change it in place, "
            f"as in `{target_name}.copy_(result)`"
        )
        if target._version == versions[0]:
            raise TypeError(problem)
        warnings.warn(problem, stacklevel=1)

    return checked


def _is_result(returned: object, size: int, written: Any) -> bool:
    """Tell a new vector, or a body that has not run, from a number that is returned for a log."""
    leaves: list[Any] = []
    map_leaves(dict(returned) if isinstance(returned, Mapping) else returned, leaves.append)
    arrays = [leaf for leaf in leaves if getattr(leaf, "ndim", 0)]
    new = [each for each in arrays if not any(each is own for own in written)]
    is_whole = sum(each.reshape(-1).shape[0] for each in new) >= size
    return is_whole or isgenerator(returned) or isawaitable(returned)
