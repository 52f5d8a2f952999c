"""The pretrained, frozen model that a process keeps between its runs.

Building a backbone, finding its cut, measuring it and storing it cost more than training a head on
its features. So the latest one is kept untouched, each run gets a copy, and `once` does each of
those jobs for all the copies. A new seed builds the model again, since its new head is drawn from
the same random stream as the rest. What was found out is small, so it outlives the model, and
holds for each later one whose frozen part is the same.
"""

import copy
import inspect
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import safetensors.torch
import torch
from torch import Tensor, nn

from fedbench.models.classifier import head_names, remember_head
from fedbench.models.model_spec import ModelSpec
from fedbench.models.state_dicts import tensors_of
from fedbench.utils.randomness import reseed
from fedbench.utils.tensors import tensors_digest

Value = TypeVar("Value")
Facts = dict[Hashable, Any]


@dataclass(frozen=True)
class _Backbone:
    key: object
    seed: int
    model: nn.Module
    generator_state: Tensor  # Building the model left torch's generator in this state.
    facts: Facts


_latest: list[_Backbone] = []  # It holds one at most, because models are large.
_known: list[tuple[object, Facts]] = []  # Keys hold dicts, so they cannot be hashed.
_facts_of_copy: WeakKeyDictionary[nn.Module, Facts] = WeakKeyDictionary()


def initial_model(
    model_spec: ModelSpec, weights_file: Path | None, seed: int, frozen: Collection[str]
) -> nn.Module:
    """Return a run's first model, and leave the global generators as building it would."""
    reseed(seed, "weights")
    # A plug-in's function may depend on anything, so each run calls it.
    if not (weights_file and frozen and model_spec.entry.is_built_in):
        _latest.clear()
        return _build(model_spec, weights_file)

    described = model_spec.entry.describe(model_spec.options)
    sizes = (model_spec.num_classes, model_spec.image_size, model_spec.data_shape)
    key = (described, sizes, model_spec.patch, type(model_spec.task), weights_file, frozen)
    if not _latest or (_latest[0].key, _latest[0].seed) != (key, seed):
        _latest.clear()
        model = _build(model_spec, weights_file)
        if not _can_be_copied(model):
            return model
        facts = _facts_of((key, tensors_digest(_unchanging(model, frozen))))
        _latest[:] = [_Backbone(key, seed, model, torch.get_rng_state(), facts)]

    (backbone,) = _latest
    model = copy.deepcopy(backbone.model)
    remember_head(model, model_spec.known_head or head_names(backbone.model))
    _facts_of_copy[model] = backbone.facts
    torch.set_rng_state(backbone.generator_state)
    return model


def once(model: nn.Module, key: Hashable, compute: Callable[[], Value]) -> Value:
    """Compute a fact once for all copies of a backbone. `key` has all else that it depends on."""
    facts = _facts_of_copy.get(model, {})
    if key not in facts:
        facts[key] = compute()
    return cast(Value, facts[key])


def set_apart(model: nn.Module) -> None:
    """Share no facts with this copy, because it may have been changed."""
    _facts_of_copy.pop(model, None)


def forget_backbone() -> None:
    _latest.clear()
    _known.clear()


def _facts_of(identity: object) -> Facts:
    for known_identity, facts in _known:
        if known_identity == identity:
            return facts
    _known.append((identity, {}))
    return _known[-1][1]


def _build(model_spec: ModelSpec, weights_file: Path | None) -> nn.Module:
    # Planning fitted pretrained weights to the model, so at most the head is missing.
    weights = None
    if weights_file:
        weights = safetensors.torch.load_file(weights_file)
    return model_spec.build(weights)


def _can_be_copied(model: nn.Module) -> bool:
    """A copy's inner functions would still reach the original, as its hooks might."""
    for layer in model.modules():
        if layer._forward_hooks or layer._forward_pre_hooks:
            return False
        if any(inspect.isfunction(value) and value.__closure__ for value in vars(layer).values()):
            return False
    return True


def _unchanging(model: nn.Module, frozen: Collection[str]) -> dict[str, Tensor]:
    """Return the frozen tensors, and the buffers that no state dict shows."""
    state = tensors_of(model)
    unsaved = {name: buffer for name, buffer in model.named_buffers() if name not in state}
    return {name: state[name] for name in frozen} | unsaved
