"""What planning learns of an algorithm, by calling the hooks that need no training.

`meet_requirements` fits the recipe to the algorithm. `plan_algorithm` finds what its clients send
and keep with a given model, and lets the algorithm refuse a setting that it is not made for.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fedbench.engine.privacy import clients_keep_state
from fedbench.engine.schedule import Pace
from fedbench.experiments.planning.model_plan import count_trained
from fedbench.hooks.algorithm import DOWNLOAD_HOOKS, PARTIAL_HOOKS, Algorithm, own_hooks
from fedbench.hooks.server import Asynchrony, Setting
from fedbench.hooks.state import size_of
from fedbench.models.classifier import head_names
from fedbench.models.state_dicts import freeze, names_in, sent_tensors
from fedbench.models.sub_models import check_sub_model
from fedbench.registry.objects import ObjectDigest
from fedbench.spec.cells import Cell
from fedbench.spec.choices import Choice
from fedbench.spec.labels import show_mapping, show_options
from fedbench.spec.recipe import FINAL_MODEL_KEYS, Train
from fedbench.spec.scenario import RunScenario
from fedbench.tasks.task import Task
from fedbench.utils.errors import InputError, at, plugin_errors

# With any of these, more may be sent than the weights, or less.
_MESSAGE_HOOKS = {"arrange", "encode", "select_clients"} | DOWNLOAD_HOOKS | PARTIAL_HOOKS
MAX_SERVER_MODELS = 256  # A client names its choice in one byte.
# These hooks are about the one global model.
_SINGLE_MODEL_HOOKS = {"evaluated_weights", "calibrate", "encode_download", "asynchrony"}


@dataclass(frozen=True)
class AlgorithmPlan:
    frozen: tuple[str, ...]
    has_local: bool  # Some tensors stay on their clients.
    is_plain: bool  # It trains this model as FedAvg does.
    is_personalised: bool
    parameters_sent: int
    sends_plain_weights: bool
    kept_values: int  # Each client keeps this many in its extras.
    private_models: int
    server_models: int
    server_bytes: int  # The server's extras and hooks hold this much.
    has_secret_noise: bool
    is_asynchronous: bool
    results_held: int  # This many clients' results may wait in memory for a step.
    note: str

    @property
    def trains_alone(self) -> bool:
        """Whether the clients send nothing: no parameters, and nothing in their place."""
        return self.sends_plain_weights and not self.parameters_sent


@dataclass(frozen=True)
class RequiredRecipe:
    """A recipe that meets an algorithm's requirements."""

    train: Train
    required_keys: tuple[str, ...]
    taken: dict[str, Any]  # The spec left these keys out, and their defaults did not suit.

    def applied_to(self, cell: Cell) -> Cell:
        """Return the cell with the taken values. They still do not count as written."""
        values = dict(as_written(cell.train))
        values |= {key: getattr(self.train, key) for key in self.taken}
        train = cell.train.model_construct(cell.train.model_fields_set, **values)
        return replace(cell, train=train, required_keys=self.required_keys)


def as_written(train: Train) -> Train:
    """Return the recipe with the default of each key that the spec leaves out."""
    return type(train)().changed_by(train)


def meet_requirements(choice: Choice, algorithm: Algorithm, written: Train) -> RequiredRecipe:
    """Take each required value that the spec leaves out. Refuse one that it contradicts."""
    train = written
    name = choice.entry.name
    while True:  # One taken value may lead to another requirement.
        with at(*choice.key):
            with plugin_errors(choice.entry.file, f"reading the recipe that {name!r} requires"):
                required = algorithm.required_recipe(train.model_dump(exclude=FINAL_MODEL_KEYS))
                unmet = train.unmet(required)
            conflicts = {key: unmet[key] for key in unmet if key in train.model_fields_set}
            if conflicts:
                values = show_options({key: getattr(train, key) for key in conflicts})
                raise InputError(
                    f"{name} is not defined for {values}; set {show_mapping(conflicts)} in "
                    f"train, or in an override with when: {{algorithm: {name}}}"
                )
            if not unmet:
                break
            train = train.changed_by(Train.check(unmet))
    taken = train.model_dump(mode="json", include=train.model_fields_set - written.model_fields_set)
    return RequiredRecipe(train, tuple(required), taken)


def plan_algorithm(
    algorithm: Algorithm,
    model: nn.Module,
    frozen: tuple[str, ...],
    clients: int,
    train: Train,
    task: Task,
    scenario: RunScenario | None,
) -> AlgorithmPlan:
    hooks = frozenset(own_hooks(algorithm))
    server_models = algorithm.server_models()
    _check_downloads(hooks, server_models)
    freeze(model, algorithm.frozen_tensors(model))
    extras = algorithm.extras().values()
    # FedBN on a model without BatchNorm is plain FedAvg, unless its one hook changes the model.
    digest_before = ObjectDigest(model).digest if hooks == {"local_tensors"} else None
    local = set(names_in(model, algorithm.local_tensors(model))).difference(frozen)
    is_plain = not hooks
    if digest_before and not local:
        is_plain = ObjectDigest(model).digest == digest_before

    sent = sent_tensors(model, [*local, *frozen])
    is_asynchronous = _is_asynchronous(algorithm, train.clients_per_round or clients)
    pace = Pace.of(algorithm, train, clients)
    setting = Setting(
        model,
        sent,
        clients,
        pace.buffer,
        hooks,
        train.model_dump(),
        lambda: head_names(model),
        task,
        clients_keep_state=clients_keep_state(algorithm, train, bool(local)),
        _check_sub_model=partial(check_sub_model, model),
        loses_clients=scenario is not None and scenario.loses_clients,
    )
    if local and "sub_model" in hooks:
        raise InputError("keeps tensors on clients that have only a sub-model; keep one part")
    note = algorithm.check_setting(setting)

    trained = count_trained(model.parameters())
    scopes = [extra.scope for extra in extras]
    kept_values = 0
    server_bytes = algorithm.server_memory(setting)
    if hooks & PARTIAL_HOOKS:  # Each model has a copy for the hooks, sums, shares and an update.
        server_bytes += (5 * server_models - 1) * setting.sent_bytes
    for extra in extras:
        size = size_of(extra, model, trained)
        if extra.scope in ("client", "model"):
            kept_values += size
        else:
            server_bytes += size * torch.float32.itemsize
    sends_extras = "upload" in scopes or "broadcast" in scopes
    if hooks & {"encode", "aggregate"} and not (sent or "upload" in scopes):
        raise InputError("has clients that send nothing to encode or aggregate; keep one part")
    noise_source = algorithm.noise_source()
    if noise_source not in ("secret", "seed", None):  # A misspelt "secret" would be no secret.
        raise InputError(f"noise_source returns {noise_source!r}; return 'secret', 'seed' or None")
    results_held = 0
    if is_asynchronous:
        results_held = pace.concurrency + pace.buffer
        server_bytes += results_held * setting.sent_bytes  # These are the weights that each got.
    elif scenario and scenario.keys.deadline:
        results_held = pace.concurrency
    server_bytes += results_held * setting.sent_bytes
    return AlgorithmPlan(
        frozen=frozen,
        has_local=bool(local),
        is_plain=is_plain,
        is_personalised="personalise" in hooks,
        parameters_sent=count_trained(sent.values()),
        sends_plain_weights=not (hooks & _MESSAGE_HOOKS or sends_extras),
        kept_values=kept_values,
        private_models=scopes.count("model"),
        server_models=server_models,
        server_bytes=server_bytes,
        has_secret_noise=noise_source == "secret",
        is_asynchronous=is_asynchronous,
        results_held=results_held,
        note=str(note or ""),
    )


def _check_downloads(hooks: frozenset[str], server_models: object) -> None:
    if not (isinstance(server_models, int) and 1 <= server_models <= MAX_SERVER_MODELS):
        raise InputError(f"server_models must return 1 to {MAX_SERVER_MODELS}, not {server_models}")
    if "decode_download" in hooks and "encode_download" not in hooks:
        raise InputError("has decode_download, which needs a payload; add encode_download")
    if server_models == 1:
        return
    if "assign_models" not in hooks:
        raise InputError("has several server_models; add assign_models, to say who gets which")
    unsupported = sorted(hooks & _SINGLE_MODEL_HOOKS)
    if unsupported:
        raise InputError(f"has several server_models, but {unsupported[0]} takes one; remove it")


def _is_asynchronous(algorithm: Algorithm, concurrency: int) -> bool:
    asynchrony: object = algorithm.asynchrony(concurrency)
    if asynchrony is None:
        return False
    if not isinstance(asynchrony, Asynchrony):
        raise InputError(f"asynchrony returns {asynchrony!r}; return a fedbench.Asynchrony")
    if "select_clients" in own_hooks(algorithm):
        raise InputError("is asynchronous, so it has no cohort to select; keep one part")
    return True
