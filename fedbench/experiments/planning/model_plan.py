"""What planning learns of an architecture: its weights, its sizes and what is frozen.

`plan_model` builds the model, finds its pretrained weights and refuses what would train wrongly.
The result keeps no module, because each run builds its own.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from fedbench.data.dataset import Dataset
from fedbench.data.findings import Finding
from fedbench.engine.compute import PassCosts
from fedbench.experiments.planning.text_plan import tokenizer_findings
from fedbench.models.classifier import head_names
from fedbench.models.hub import config_digest, names_weights
from fedbench.models.measures import count_parameters
from fedbench.models.model_spec import ModelSpec
from fedbench.models.preprocessing import KEYS, Preprocessing
from fedbench.models.sharing import can_change, part_of
from fedbench.models.state_dicts import (
    refuse_hidden_state,
    refuse_unsupported_tensors,
    tensors_of,
    was_rounded,
)
from fedbench.models.text_classifier import learning_rates
from fedbench.models.tokenizer import Tokenizer, tokenizer_of
from fedbench.models.trainable import changed_by_training, frozen_names
from fedbench.models.weights import Pretrained, declared_weights, is_from_scratch, loaded_tensors
from fedbench.spec.labels import show_mapping
from fedbench.spec.recipe import PLAIN_PREPROCESSING, Train
from fedbench.tasks.modality import Shape
from fedbench.utils.errors import InputError, at
from fedbench.utils.notices import inform
from fedbench.utils.paths import Paths
from fedbench.utils.randomness import reseed
from fedbench.utils.text import listed
from fedbench.utils.validation import as_list


@dataclass(frozen=True)
class PlannedModel:
    model_spec: ModelSpec
    weights: Pretrained | None
    parameters: int
    trained_parameters: int
    frozen: tuple[str, ...]  # These tensors never change.
    input_shape: Shape
    is_from_scratch: bool  # This is false too if a plug-in loads weights and does not say so.
    config_digest: str | None
    has_shared_or_complex_tensors: bool
    random_weights: str = ""  # This says what `pretrained: false` allowed, for the tables.
    tokenizer: Tokenizer | None = None
    learning_rates: Mapping[str, float] = field(default_factory=dict)  # They are by optimiser.
    _findings_by_data: dict[str, list[Finding]] = field(default_factory=dict, compare=False)
    printed_lines: set[str] = field(default_factory=set, compare=False)  # A plan's models share it.

    @property
    def preprocessing(self) -> Preprocessing:
        return self.weights.preprocessing if self.weights else Preprocessing()

    @cached_property
    def pass_costs(self) -> PassCosts:
        """They are measured when they are first asked for, on a training input."""
        patch = self.model_spec.patch
        inputs = self.model_spec.task.blank_inputs(2, (patch, patch) if patch else self.input_shape)
        return PassCosts(self.model_spec.build, inputs, torch.device("cpu"))

    def recipe(self, written: Train, label: str) -> Train:
        """Fill in what the spec leaves to the pretrained weights and to the architecture."""
        task = self.model_spec.task
        defaults = dict(Train())
        with at("train"):
            task.refuse_idle_keys(key for key, value in written if value != defaults.get(key))
        if task.modality.form != "images":
            return written.with_defaults(PLAIN_PREPROCESSING)
        source = self.preprocessing.source
        unmatched = [key for key in self.preprocessing.unmatched if getattr(written, key) is None]
        if unmatched:
            raise InputError(
                f"fedbench cannot repeat the preprocessing of {source}; to use {label} with "
                f"another, set {listed(unmatched)}",
                "train",
            )
        self._tell_preprocessing(written, label)
        height, width = self.input_shape
        train = written.model_copy(update={"image_size": height if height == width else None})
        return train.with_defaults(PLAIN_PREPROCESSING | self.preprocessing.values)

    def notes(self, written: Train) -> list[str]:
        """Return what the tables must say of the weights. Each note follows the model's label."""
        if self.random_weights:
            return [self.random_weights]
        notes: list[str] = []
        if self.model_spec.task.modality.form != "images":
            return notes
        if self.weights and self._guesses_normalisation(written):
            notes.append("has weights that do not state their mean and std, so an unset one is 0.5")
        if written.crop_pct is None and (self.preprocessing.values.get("crop_pct") or 1) < 1:
            notes.append(
                "sees no image's edges, which its weights' central crop cuts off; to keep them, "
                "set train.crop_pct: 1"
            )
        return notes

    def with_learning_rate(self, train: Train, label: str) -> Train:
        """Take the rate that suits this model, unless the spec or the algorithm has set one."""
        rate = self.learning_rates.get(train.optimizer)
        if rate is None or "lr" in train.model_fields_set:
            return train
        self._tell([f"{label} takes lr: {rate:g} for {train.optimizer}, since the spec sets none"])
        return train.model_construct(train.model_fields_set, **(dict(train) | {"lr": rate}))

    def findings_on(self, data: Dataset, label: str) -> list[Finding]:
        """Return what the tables must say of how this model reads the data."""
        if not self.tokenizer:
            return []
        if data.digest not in self._findings_by_data:
            self._findings_by_data[data.digest] = tokenizer_findings(self.tokenizer, data)
        findings = self._findings_by_data[data.digest]
        self._tell([f"{label} {finding}" for finding in findings])
        return findings

    def _guesses_normalisation(self, written: Train) -> bool:
        known = written.with_defaults(self.preprocessing.values)
        return not self.is_from_scratch and (known.mean is None or known.std is None)

    def _tell_preprocessing(self, written: Train, label: str) -> None:
        taken = {}
        for key in KEYS:
            value = self.preprocessing.values.get(key)
            is_plain = value is None or value == PLAIN_PREPROCESSING.get(key)
            if getattr(written, key) is None and not is_plain:
                taken[key] = value
        if taken:
            self._tell([f"{label} takes {show_mapping(taken)} from {self.preprocessing.source}"])

    def _tell(self, lines: Iterable[str]) -> None:
        for line in lines:
            if line not in self.printed_lines:  # Every run of this model comes here.
                self.printed_lines.add(line)
                inform(line)


def plan_model(model_spec: ModelSpec, pretrained: bool | Path | None, paths: Paths) -> PlannedModel:
    paths.require(model_spec.options.values())
    reseed(0, "planning")  # An entry may keep a layer from its first call.
    name = model_spec.entry.name
    # Some checks build the model several more times. A built-in is known to pass them.
    is_plugin = not model_spec.entry.is_built_in
    if is_plugin:
        model_spec = model_spec.isolated()
    model = model_spec.unfrozen.build()
    model_spec = model_spec.for_inputs_of(model)
    refuse_unsupported_tensors(model)
    has_shared_parts = any(can_change(part_of(model, part)) for part in model_spec.shared)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"{name} has no parameters to train")
    if was_rounded(model):
        inform(f"{name}'s float64 tensors are rounded to float32")

    paths.require([pretrained])
    loaded = loaded_tensors(model, model_spec.unfrozen.build) if is_plugin else {}
    weights = declared_weights(model, loaded)
    if pretrained is None and names_weights(model):
        pretrained = True
    if pretrained:
        sized_spec, weights = model_spec.with_weights(pretrained, model)
        if sized_spec is not model_spec:
            model_spec = sized_spec
            model = model_spec.unfrozen.build()
    is_random = not weights and is_from_scratch(loaded)

    random_weights = ""
    if is_random and names_weights(model):
        random_weights = "starts from random weights, and not from those that its name stands for"
    if model_spec.has_frozen_part:
        model_spec = replace(model_spec, known_head=tuple(head_names(model)))
        model = model_spec.build()
        if is_random:
            if pretrained is not False:
                raise InputError(
                    f"{name} would freeze random weights; set pretrained to true or to a file of "
                    "weights, or write pretrained: false if you mean random ones"
                )
            random_weights = "freezes random weights"
        else:
            _refuse_frozen_new_head(model, weights.tensors if weights else loaded)
        _tell_last_stage(model_spec, model)

    shape = model_spec.input_shape(model) or model_spec.data_shape
    assert shape
    frozen = frozen_names(model)
    if is_plugin:
        refuse_hidden_state(name, model_spec.build(), model_spec.task, shape)
        if frozen:
            changed = changed_by_training(model, frozen, model_spec.task, shape)
            frozen = [tensor_name for tensor_name in frozen if tensor_name not in changed]
    is_complex = any(tensor.is_complex() for tensor in tensors_of(model).values())
    tokenizer = tokenizer_of(model)
    rates = {} if is_random else learning_rates(model)
    return PlannedModel(
        model_spec=model_spec,
        weights=weights,
        parameters=count_parameters(model),
        trained_parameters=count_trained(model.parameters()),
        frozen=tuple(frozen),
        input_shape=shape,
        is_from_scratch=is_random,
        config_digest=None if is_plugin and not tokenizer else config_digest(model),
        has_shared_or_complex_tensors=has_shared_parts or is_complex,
        random_weights=random_weights,
        tokenizer=tokenizer,
        learning_rates=rates or model_spec.task.modality.learning_rates,
    )


def count_trained(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors if tensor.requires_grad)


def _tell_last_stage(model_spec: ModelSpec, model: nn.Module) -> None:
    if "last-stage" in as_list(model_spec.options.get("trainable")):
        name = model_spec.entry.name
        first = next(key for key, tensor in model.named_parameters() if tensor.requires_grad)
        inform(f"{name} has its last stage trained; the first trained tensor is {first}")


def _refuse_frozen_new_head(model: nn.Module, loaded: Collection[str]) -> None:
    head = head_names(model)
    tensors = tensors_of(model)
    is_trained = any(tensors[name].requires_grad for name in head if name in tensors)
    if not is_trained and not all(name in loaded for name in head):
        raise InputError("would freeze a classifier of random weights; add head", "trainable")
