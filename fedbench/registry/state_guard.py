"""The rule that a run changes no value outside its extras and its model.

Such a value is in no checkpoint, and each process that trains clients has a copy of its own. A
result would then depend on the number of cores, and on where the run was stopped.

The guard takes the digest of the values that the user's code can reach. Each process compares it
after its first visit of a round, and again before anything of that round is stored.

It cannot see state in these places, so `fedbench.check` looks for its effects:

- A file, or a library's own global variables.
- A library's object that cannot be pickled, such as a progress bar.
- A library's layer, apart from its parameters and buffers. In any global layer, the mode that
  `eval()` sets.
- The result of a cached function that takes arguments. If it takes none, its result is watched
  from the first comparison after the call.
- A change that is undone before the next comparison, or a swap of nearby values in a large array.
"""

import gc
import inspect
import io
import itertools
import pickle
from collections.abc import Iterator
from functools import _lru_cache_wrapper, cached_property
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch

from fedbench.hooks.algorithm import Algorithm
from fedbench.registry.objects import ObjectDigest, Parts, is_tensor, members_of, tensor_bytes
from fedbench.registry.sources import top_package

_SUMS_OF_AN_ARRAY = 256
# A checkout of one of these is no code to watch: it is large, and keeps caches of its own.
_MODEL_LIBRARIES = ("timm", "transformers")
_ATTRIBUTES_OF_EVERY_LAYER = frozenset(vars(torch.nn.Module()))

# Later runs in this process would start from the changed values. The key is the definition's id.
_changed_definitions: dict[int, object] = {}


class StateGuard:
    """It watches the code of entries. Each is given as its factory, or as a built algorithm."""

    def __init__(self, *watched: object) -> None:
        self.watched = watched
        self._checked_round: int | None = None
        self._first_digests: dict[int, str] = {}  # The key is the id of what has the digest.
        for code in watched:
            if isinstance(code, Algorithm):
                _fill_cached_properties(code)
            self._has_changed(code)

    def check(self) -> None:
        for code in self.watched:
            definition = type(code) if isinstance(code, Algorithm) else code
            name = getattr(definition, "__name__", type(definition).__name__)
            if id(definition) in _changed_definitions:
                raise RuntimeError(
                    f"{name} changed a global or an attribute in an earlier run; keep that value "
                    f"in `extras`, and run the code that defines {name} again"
                )
            if self._has_changed(code):
                _changed_definitions[id(definition)] = definition
                raise RuntimeError(
                    f"{name} changes a global, a closure or an attribute as it trains, which no "
                    "checkpoint holds; keep an algorithm's state in `extras` and a model's in a "
                    "buffer, record numbers with `log`, and make other objects inside the hook"
                )

    def check_once_in(self, round_index: int) -> None:
        """A value may be put back before the round ends, so the first visit is checked too."""
        if round_index != self._checked_round:
            self._checked_round = round_index
            self.check()

    def _has_changed(self, code: object) -> bool:
        state = _StateDigest(code)
        digests = {id(code): state.digest}
        for function in state.filled_caches:
            digests[id(function)] = _StateDigest(function()).digest
        self._first_digests = digests | self._first_digests
        return not digests.items() <= self._first_digests.items()


class _StateDigest(ObjectDigest):
    """This digest is compared within one process and often, so it leaves out what is harmless."""

    def __init__(self, root: object) -> None:
        # A cached function without arguments is a global that gets its value at its first use.
        self.filled_caches: list[Any] = []
        # An algorithm's code is watched even if it is installed as a library.
        self._package = top_package(type(root).__module__) if isinstance(root, Algorithm) else None
        super().__init__(root)

    def is_users(self, module_name: str) -> bool:
        package = top_package(module_name)
        if package in _MODEL_LIBRARIES:
            return False
        return package == self._package or super().is_users(module_name)

    def parts(self, value: Any) -> Parts:
        if isinstance(value, CodeType):
            return (id(value),)
        if isinstance(value, ModuleType) and self.is_users(value.__name__):
            return members_of(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return _sums_of(value)
        if is_tensor(value):
            return _sums_of(tensor_bytes(value))
        return super().parts(value)

    def object_parts(self, value: Any) -> Parts:
        if isinstance(value, itertools.count):
            return (repr(value),)
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            return self._iterator_parts(value)
        if isinstance(value, _lru_cache_wrapper):
            if value.cache_info().currsize and not inspect.signature(value).parameters:
                self.filled_caches.append(value)
            return (value.__wrapped__,)
        if isinstance(value, torch.nn.Module):
            return self._layer_parts(value)
        return super().object_parts(value)

    def try_pickling(self, value: object) -> None:
        pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=lambda buffer: None)

    def _iterator_parts(self, iterator: Iterator[Any]) -> Parts:
        """A generator or a data loader's iterator has no pickle. What it holds shows its place."""
        try:
            return super().object_parts(iterator)
        except (TypeError, NotImplementedError, AttributeError, pickle.PicklingError):
            return tuple(gc.get_referents(iterator))

    def _layer_parts(self, layer: torch.nn.Module) -> Parts:
        """Its mode and its PyTorch hooks are left out, since an algorithm may call `eval()`."""
        if not self.is_users(type(layer).__module__):
            return (*layer.parameters(), *layer.buffers())
        names = sorted(vars(layer).keys() - _ATTRIBUTES_OF_EVERY_LAYER)
        attributes = {name: vars(layer)[name] for name in names}
        tensors = (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
        return (type(layer), attributes, *tensors, *layer.children())


def _sums_of(array: np.ndarray) -> Parts:
    """Add up each stretch of the array's bytes, which is many times faster than a hash."""
    if isinstance(array, np.memmap) and array.mode == "r":  # It may be larger than the memory.
        return ()
    content = np.asarray(array).ravel("K").view(np.uint8)
    end = len(content) - len(content) % 8
    words = content[:end].view(np.uint64)
    starts = np.arange(0, len(words), 1 + len(words) // _SUMS_OF_AN_ARRAY)
    return (np.add.reduceat(words, starts).tobytes(), content[end:].tobytes())


def _fill_cached_properties(algorithm: Algorithm) -> None:
    """Their first use would look like a change."""
    for name, member in inspect.getmembers(type(algorithm)):
        if isinstance(member, cached_property):
            getattr(algorithm, name)
