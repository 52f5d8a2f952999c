"""From a spec to its runs: data loaded, models built once, and every setting resolved.

All that can be known to be wrong is refused here, before anything trains.
"""

import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fedbench.data.arrays import Dataset, Indices
from fedbench.data.partitions import mean_ks
from fedbench.engine import optimizers
from fedbench.engine.feed import DEFAULT_MEAN, DEFAULT_STD
from fedbench.engine.hooks import Algorithm, check_hooks
from fedbench.engine.randomness import borrowed_generators
from fedbench.errors import InputError, at, blame, format_key
from fedbench.hashing import arrays_digest, digest, path_digest, stream
from fedbench.models.blueprint import Blueprint
from fedbench.models.weights import Pretrained
from fedbench.registry.entry import plain
from fedbench.spec.choices import Choice, show_options
from fedbench.spec.design import KINDS, Cell, Design
from fedbench.spec.schema import Train
from fedbench.spec.source import SpecSource
from fedbench.store.records import Labels, Listing

# Part of every run's id. Raise it when a change to the engine changes what a run computes.
ENGINE_VERSION = 1


@dataclass(frozen=True)
class PlannedModel:
    blueprint: Blueprint
    weights: Pretrained | None
    parameters: int
    input_shape: tuple[int, int]


@dataclass(frozen=True)
class PlannedRun:
    listing: Listing
    data: Dataset
    partition: list[Indices]
    model: PlannedModel
    algorithm: Choice
    train: Train
    seed: int
    checkpoint_bytes: int


@dataclass(frozen=True)
class _Split:
    clients: list[Indices]
    digest: str
    ks: float


def plan(source: SpecSource) -> list[PlannedRun]:
    # Building models draws from the global generator, which is the caller's.
    with at(source=source.origin), borrowed_generators(torch.device("cpu")):
        return _Planner(source).runs()


class _Planner:
    def __init__(self, source: SpecSource) -> None:
        self._spec, self._design = source.spec, Design(source)
        self._listed_at = time.time()
        self._datasets: dict[str, Dataset] = {}
        self._splits: dict[str, _Split] = {}
        self._models: dict[str, PlannedModel] = {}
        self._cells: dict[str | Labels, Cell] = {}

    def runs(self) -> list[PlannedRun]:
        runs: list[PlannedRun] = []
        for choice in self._design.datasets:
            data = self._dataset(choice)
            for cell in self._design.cells(choice, has_clients=data.client_train is not None):
                runs.extend(self._runs_of(cell, data, len(runs)))
        self._design.warn_of_unused_overrides()
        if any(run.train.warmup_rounds >= run.train.rounds for run in runs):
            warnings.warn("warmup_rounds is not below rounds, so lr is never reached", stacklevel=1)
        # Seed by seed, so that a sweep stopped early has a whole table.
        return sorted(runs, key=lambda run: self._spec.seeds.index(run.seed))

    def _runs_of(self, cell: Cell, data: Dataset, position: int) -> Iterator[PlannedRun]:
        splits = {seed: self._split(cell, data, seed) for seed in self._spec.seeds}
        with at(*cell.algorithm.key):
            client_extras = _count_client_extras(cell.algorithm)
        with at(*cell.architecture.key):
            model = self._model(cell.architecture, data, cell.train.image_size)
        train = _resolve_recipe(cell.train, model)
        shared = _settings(cell, data, model, train)
        labels = Labels(**{kind: getattr(cell, kind).label for kind in KINDS})
        if model.weights:
            tagged = f"{labels.architecture}, pretrained {model.weights.tag}"
            labels = labels.model_copy(update={"architecture": tagged})
        self._refuse_twins(cell, digest(shared), labels)
        for offset, (seed, split) in enumerate(splits.items()):
            partition = shared["partition"] | {"digest": split.digest}
            settings = shared | {"partition": partition, "seed": seed}
            listing = Listing(
                run_id=digest(settings),
                settings_id=digest(shared),
                settings=settings,
                labels=labels,
                note=self._spec.note,
                overrides=show_options(cell.architecture.overridden | cell.algorithm.overridden),
                listed_at=self._listed_at,
                position=position + offset,
                parameters=model.parameters,
                client_sizes=[len(client) for client in split.clients],
                ks=split.ks,
            )
            size = _checkpoint_bytes(train, len(split.clients), client_extras, model.parameters)
            yield PlannedRun(listing, data, split.clients, model, cell.algorithm, train, seed, size)

    def _dataset(self, choice: Choice) -> Dataset:
        if (key := _identity(choice)) not in self._datasets:
            with at(*choice.key):
                data = choice.entry.call(choice.options)
                if not isinstance(data, Dataset):
                    raise InputError(
                        f"{choice.entry.name} should return a fedbench.Dataset, "
                        f"not {type(data).__name__}"
                    )
            self._datasets[key] = data
        return self._datasets[key]

    def _split(self, cell: Cell, data: Dataset, seed: int) -> _Split:
        choice = cell.partition
        if (key := _identity(choice, _identity(cell.dataset), seed)) not in self._splits:
            with at(*choice.key):
                clients = choice.entry.call(
                    choice.options, data=data, rng=stream(seed, "partition")
                )
            ks = mean_ks(data.y_train, clients)
            self._splits[key] = _Split(clients, arrays_digest(clients), ks)
        split = self._splits[key]
        if (cell.train.clients_per_round or 0) > len(split.clients):
            raise InputError(
                f"is {cell.train.clients_per_round}, but {cell.dataset.label} on {choice.label} "
                f"has {len(split.clients)} clients; lower it, or write null for all",
                "train",
                "clients_per_round",
            )
        return split

    def _model(self, choice: Choice, data: Dataset, image_size: int | None) -> PlannedModel:
        height, width = data.x_train.shape[1:3]
        key = _identity(choice, choice.pretrained, data.num_classes, image_size, height, width)
        if key not in self._models:
            blueprint = Blueprint(
                choice.entry, choice.options, data.num_classes, image_size, (height, width)
            )
            model = blueprint.build()
            if not any(parameter.requires_grad for parameter in model.parameters()):
                raise InputError(f"{choice.entry.name} has no parameters to train")
            self._models[key] = PlannedModel(
                blueprint,
                blueprint.pretrained(model, choice.pretrained) if choice.pretrained else None,
                sum(parameter.numel() for parameter in model.parameters()),
                blueprint.input_shape(model) or (height, width),
            )
        return self._models[key]

    def _refuse_twins(self, cell: Cell, settings_id: str, labels: Labels) -> None:
        for mark, problem in (
            (settings_id, "asks for the same runs as {}; remove one"),
            (labels, "would share its place in the tables with {}; give each its own label"),
        ):
            if (twin := self._cells.setdefault(mark, cell)) is not cell:
                pairs = [(getattr(cell, kind), getattr(twin, kind)) for kind in KINDS]
                own, other = next(pair for pair in pairs if pair[0].place != pair[1].place)
                if own.key == other.key:
                    raise InputError(problem.format("another value of its grid"), *own.key)
                raise InputError(problem.format(format_key(other.key)), *own.key)


def _identity(choice: Choice, *context: object) -> str:
    return digest(plain([choice.entry.name, choice.options, *context]))


def _count_client_extras(choice: Choice) -> int:
    algorithm = choice.entry.call(choice.options)
    if not isinstance(algorithm, Algorithm):
        raise InputError(f"{choice.entry.name} should derive from fedbench.Algorithm")
    check_hooks(algorithm)
    with blame(choice.entry.file, f"declaring the extras of {choice.entry.name!r}"):
        return sum(extra.scope == "client" for extra in algorithm.extras().values())


def _resolve_recipe(train: Train, model: PlannedModel) -> Train:
    """Fill in what the recipe leaves to the architecture and to its pretrained weights."""
    height, width = model.input_shape
    weights = model.weights
    resolved = {
        "image_size": height if height == width else None,
        "mean": train.mean or (weights and weights.mean) or DEFAULT_MEAN,
        "std": train.std or (weights and weights.std) or DEFAULT_STD,
    }
    return train.model_copy(update=resolved)


def _settings(cell: Cell, data: Dataset, model: PlannedModel, train: Train) -> dict[str, Any]:
    """All that decides a run's result, but for its seed. No path, label or target is in it."""
    weights = model.weights.digest if model.weights else None
    # The data's digest stands for its files.
    source = {name: v for name, v in cell.dataset.options.items() if not isinstance(v, Path)}
    return {
        "engine": ENGINE_VERSION,
        "dataset": _describe(cell.dataset, source) | {"digest": data.digest},
        "partition": _describe(cell.partition, cell.partition.options),
        "architecture": _describe(cell.architecture, cell.architecture.options)
        | {"weights": weights, "parameters": model.parameters},
        "algorithm": _describe(cell.algorithm, cell.algorithm.options),
        "train": train.model_dump(mode="json"),
    }


def _describe(choice: Choice, options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": choice.entry.name,
        "version": choice.entry.version,
        "options": {
            name: path_digest(value) if isinstance(value, Path) else plain(value)
            for name, value in options.items()
        },
    }


def _checkpoint_bytes(train: Train, clients: int, client_extras: int, parameters: int) -> int:
    """Clients' kept vectors, a cohort's old and new ones side by side until a round commits."""
    kept = optimizers.state_vectors(train) if train.optimizer_state == "keep" else ()
    cohort = train.clients_per_round or clients
    states = min(clients + cohort, cohort * train.rounds)
    return states * (len(kept) + client_extras) * parameters * 4
