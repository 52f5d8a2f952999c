"""From a plug-in's algorithm to the hooks that the engine calls."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any

from fedbench.hooks import (
    FIRST_HOOKS,
    Algorithm,
    BoundHooks,
    hook_names,
    is_marked,
    overridden_hooks,
    own_hooks,
)
from fedbench.registry.entry import Entry
from fedbench.utils.errors import InputError, unknown


def build_algorithm(entry: Entry, options: Mapping[str, Any]) -> BoundHooks:
    if not isinstance(algorithm := entry.call(options), Algorithm):
        raise InputError(f"{entry.name} should derive from fedbench.Algorithm")
    if isinstance(algorithm, BoundHooks):
        return algorithm
    _refuse_misnamed_hooks(algorithm)
    return BoundHooks(overridden_hooks(algorithm))


def _refuse_misnamed_hooks(algorithm: Algorithm) -> None:
    """A method that was meant as a hook would leave the algorithm as FedAvg, in silence."""
    kind = type(algorithm)
    # Only the first hooks are compared, so that a later one refuses no helper that worked before.
    unused = [name for name in FIRST_HOOKS if name not in overridden_hooks(algorithm)]
    for name, _ in inspect.getmembers(kind, inspect.isfunction):
        if name.startswith("_") or name in hook_names():
            continue
        if is_marked(kind, name):
            raise InputError(f"{kind.__name__}.{name}: {unknown('hook', name, hook_names())}")
        cutoff = 0.75 if own_hooks(algorithm) else 0
        for nearest in difflib.get_close_matches(name, unused, n=1, cutoff=cutoff):
            raise InputError(
                f"{kind.__name__}.{name} is not a hook; did you mean {nearest!r}? "
                "A helper's name starts with an underscore"
            )
