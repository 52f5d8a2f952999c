"""One planned run: a cell and a seed, with every setting resolved.

`plan_run` completes the spec's recipe with what the pretrained weights and the algorithm need. The
run's id is a digest of all that decides its result, so equal runs of two specs have the same id.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedbench.data.dataset import Dataset
from fedbench.data.findings import Finding
from fedbench.data.image_files import for_input, identity_of
from fedbench.data.partitions.partition import Partition, misses_a_client
from fedbench.engine import optimizers
from fedbench.engine.unlabelled import Holdings
from fedbench.experiments.planning.algorithm_plan import (
    AlgorithmPlan,
    as_written,
    meet_requirements,
)
from fedbench.experiments.planning.arrivals import check_arrivals
from fedbench.experiments.planning.attack_plan import plan_attack
from fedbench.experiments.planning.inputs import (
    Inputs,
    PlannedPartition,
    folds_of,
    identifying_options,
)
from fedbench.experiments.planning.model_plan import PlannedModel
from fedbench.experiments.planning.scenario_plan import scenario_settings
from fedbench.experiments.planning.validation import PlannedValidation
from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.spec.cells import Cell
from fedbench.spec.choices import Choice
from fedbench.spec.labels import LabelParts, show_options
from fedbench.spec.recipe import Train
from fedbench.spec.scenario import RunScenario
from fedbench.store.checkpoint import MAX_SPILLED
from fedbench.store.migration.later_keys import (
    entry_settings,
    model_settings,
    stored_name,
    train_settings,
)
from fedbench.store.records import RunRecord
from fedbench.store.settings import Settings
from fedbench.tasks.lookup import TaskFacts
from fedbench.utils.errors import InputError, at
from fedbench.utils.hashing import arrays_digest, digest, seeded_rng, training_seed
from fedbench.utils.validation import match_case

# This is part of every run's id. Raise it when a change to the engine changes a run's result.
ENGINE_VERSION = 1
FLOAT32_BYTES = 4


@dataclass(frozen=True)
class PlannedRun:
    """A run's record, with the loaded data and the built model that the record describes."""

    record: RunRecord
    cell: Cell
    data: Dataset
    partition: Partition  # It still has the examples that `validation` holds out.
    model: PlannedModel
    train: Train  # Unlike the cell's, it has the values that the weights and the algorithm decide.
    client_bytes: int  # This is the size of the vectors that each client keeps.
    server_bytes: int  # The algorithm holds this much on the server.
    frozen: tuple[str, ...]  # The names of the tensors that never change.
    is_plain: bool  # This is true if the algorithm is the same as FedAvg for this model.
    trains_alone: bool
    validation: PlannedValidation | None = None
    scenario: RunScenario | None = None  # This is as much of the scenario as its clients meet.
    whole_scenario: RunScenario | None = None
    last_round: int | None = None  # The algorithm is finished after this round.

    @property
    def train_until_finished(self) -> Train:
        """The engine's recipe. The settings keep the spec's rounds, which decide the table."""
        if self.last_round is None or self.last_round >= self.train.rounds:
            return self.train
        return self.train.model_copy(update={"rounds": self.last_round})

    @property
    def run_id(self) -> str:
        return self.record.run_id

    @property
    def seed(self) -> int:
        return self.record.settings.seed

    @property
    def algorithm(self) -> Choice:
        return self.cell.algorithm

    @property
    def result_key(self) -> str:
        """A key that is equal for runs that must give the same result."""
        if not (self.is_plain or self.record.settings.repeat):
            return self.run_id
        settings = self.record.settings.as_dict()
        settings.pop("repeat", None)
        if self.is_plain:
            settings["algorithm"] = None
        return digest(settings)

    @property
    def frozen_weights_seed(self) -> int | None:
        """The seed that draws the frozen tensors, or None if they are pretrained."""
        return self.record.training_seed if self.model.is_from_scratch else None

    @property
    def frozen_weights_key(self) -> object:
        """A key that is equal for runs whose frozen tensors are equal."""
        return id(self.model), self.frozen_weights_seed

    @property
    def backbone(self) -> str:
        """A worker keeps one frozen model, so runs are faster when they are sorted by this."""
        return self.record.labels.architecture if self.frozen else ""

    @property
    def checkpoint_bytes(self) -> int:
        """The disk space for client states in two kept checkpoints and the one being written."""
        clients = len(self.partition)
        cohort_size = self.train.clients_per_round or clients
        between_checkpoints = min(clients, cohort_size + int(MAX_SPILLED * clients))
        visits = cohort_size * self.train.rounds
        states = clients + 2 * between_checkpoints
        if self.train.final_model != "last" and self.record.has_private_models:
            states += clients  # Those of the best round are kept too.
        return min(states, visits) * self.client_bytes

    def settings_without(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the settings with each of `keys`, such as train.lr, set to None."""
        settings = self.record.settings.as_dict()
        for key in keys:
            section, name = key.split(".", 1)
            values = settings[section]
            if section != "train":
                values = values["options"]
                name = stored_name(getattr(self.cell, section).entry, name, values)
            values[match_case(name, values)] = None
        return settings

    def tuning_digest(self, tuned: Iterable[str]) -> str:
        """Return a digest of the settings and training images that the values were tuned for.

        It does not depend on the seed or on the test split.
        """
        settings = self.settings_without(tuned)
        settings["seed"] = None
        settings["partition"]["digest"] = None
        settings.pop("scoring", None)  # It follows from the seed.
        training_hashes = self.data.hashes[: len(self.data.y_train)]
        settings["dataset"]["digest"] = arrays_digest([training_hashes, self.data.y_train])
        return digest(settings)


def labels_of(cell: Cell, model: PlannedModel | None = None) -> LabelParts:
    architecture = cell.architecture.label_parts
    if model and model.weights:
        architecture = replace(architecture, weights=model.weights.label)
    return LabelParts(
        dataset=cell.dataset.label_parts,
        partition=cell.partition.label_parts,
        architecture=architecture,
        algorithm=cell.algorithm.label_parts,
        scenario=cell.scenario.label_parts,
    )


def plan_run(
    cell: Cell,
    data: Dataset,
    split: PlannedPartition,
    scenario: RunScenario | None,
    seed: int,
    inputs: Inputs,
) -> PlannedRun:
    model = inputs.model_for(cell, data)
    algorithm = inputs.algorithm(cell.algorithm)
    written = model.recipe(as_written(cell.train), cell.architecture.label)
    recipe = meet_requirements(cell.algorithm, algorithm, written)
    cell = recipe.applied_to(cell)
    train = model.with_learning_rate(recipe.train, cell.architecture.label)
    if model.learning_rates:
        cell = cell.with_suited_lr(model.learning_rates[train.optimizer])
    side_before_crop = int(max(model.input_shape) / (train.crop_pct or 1))
    with at(*cell.dataset.key):
        data = for_input(data, side_before_crop)

    _check_cohort(cell, len(split.clients))
    if train.local_steps and train.local_epochs != 1:
        raise InputError("replaces local_epochs; keep one of them", "train", "local_steps")
    clients = len(split.clients)
    algorithm_plan = inputs.algorithm_plan(cell.algorithm, model, clients, train, scenario)

    partition = split.clients
    validation = inputs.validation(cell, data, split, seed)
    if validation:
        split = replace(split, clients=validation.split.clients)
    settings = _settings(cell, data, split, model, train, seed)
    if validation:
        settings.validation = validation.settings(data)
    if scenario:
        settings.scenario = scenario_settings(cell.scenario, scenario)
    whole_scenario = scenario
    if scenario and algorithm_plan.trains_alone:
        # To lose their results would make training alone look worse than it is.
        scenario = scenario.without_server()
    drawn_by = training_seed(seed, cell.dataset.fold)
    holdings = Holdings.draw(split.clients, train, drawn_by)
    if train.server_unlabelled and len(holdings.on_server) == 0:
        raise InputError("gives the server no example; raise it", "train", "server_unlabelled")
    if scenario:
        check_arrivals(cell, scenario, model, algorithm, algorithm_plan, holdings, train, drawn_by)
    is_irregular = algorithm_plan.is_asynchronous or bool(scenario and scenario.loses_clients)
    if algorithm_plan.has_local and (
        is_irregular or _may_miss_a_client(split.clients, train, algorithm, drawn_by)
    ):
        # Such a client is left out of the scores. That changes the result, and so the id.
        settings.scoring = "only trained models"
    record = _record(settings, cell, data, split, model, algorithm_plan)
    record.has_sub_models = "sub_model" in own_hooks(algorithm)
    record.taken = recipe.taken  # The algorithm chose these values of `train`.
    if "images" not in record.shares and _moves_images(algorithm, split.clients, drawn_by):
        record.shares.insert(0, "images")
    record.findings += plan_attack(cell, algorithm, data, split.clients, train, drawn_by)
    # An algorithm says "images" for the examples, whatever they are.
    record.shares = [f"{record.noun}s" if part == "images" else part for part in record.shares]
    record.replaced_built_ins = _replaced_built_ins(cell)
    for overlap in inputs.seen_test_images(cell.architecture, model, data):
        statement = "The pretrained weights may have been trained on test images."
        record.findings.append(Finding("overlap", statement, private=overlap))
    if algorithm_plan.has_secret_noise:
        inputs.refuse_seen_training_images(cell.architecture, model, data)
        if data.task.modality.is_fitted:
            text = "Epsilon does not protect the means, spreads and categories of the columns."
            record.findings.append(Finding("algorithm", text))
        if validation:
            source = inputs.dataset(cell.dataset)
            record.findings.append(validation.privacy_finding(cell.algorithm.label, source))

    client_bytes = _client_bytes(train, model, algorithm_plan)
    return PlannedRun(
        record=record,
        cell=cell,
        data=data,
        partition=partition,
        model=model,
        train=train,
        client_bytes=client_bytes,
        server_bytes=algorithm_plan.server_bytes + algorithm_plan.results_held * client_bytes,
        frozen=algorithm_plan.frozen,
        is_plain=algorithm_plan.is_plain,
        trains_alone=algorithm_plan.trains_alone,
        validation=validation,
        scenario=scenario,
        whole_scenario=whole_scenario,
        last_round=algorithm.last_round(),
    )


def _check_cohort(cell: Cell, clients: int) -> None:
    if (cell.train.clients_per_round or 0) > clients:
        raise InputError(
            f"is {cell.train.clients_per_round}, but {cell.dataset.label} on "
            f"{cell.partition.label} has {clients} clients; lower it, or write null for all",
            "train",
            "clients_per_round",
        )


def _settings(
    cell: Cell, data: Dataset, split: PlannedPartition, model: PlannedModel, train: Train, seed: int
) -> Settings:
    """Return all that decides a run's result: no path, label or target."""
    dataset = entry_settings(cell.dataset.entry, identifying_options(cell.dataset))
    architecture = _describe(cell.architecture)
    architecture["weights"] = model.weights.digest if model.weights else None
    architecture["parameters"] = model.parameters
    if model.config_digest:
        architecture["config"] = model.config_digest
    architecture |= model_settings(model.has_shared_or_complex_tensors)
    return Settings.model_validate(
        {
            "engine": ENGINE_VERSION,
            "dataset": dataset | identity_of(data),
            "partition": _describe(cell.partition) | {"digest": split.digest},
            "architecture": architecture,
            "algorithm": _describe(cell.algorithm),
            "train": train_settings(train),
            "seed": seed,
        }
    )


def _describe(choice: Choice) -> dict[str, Any]:
    with at(*choice.key):
        return entry_settings(choice.entry, choice.options)


def _replaced_built_ins(cell: Cell) -> list[str]:
    entries = [cell.dataset.entry, cell.architecture.entry, *cell.algorithm.entry.members]
    if cell.scenario.attack:
        entries.append(cell.scenario.attack.entry)
    return [entry.name for entry in entries if entry.replaces_built_in]


def _moves_images(algorithm: Algorithm, clients: Partition, seed: int) -> bool:
    """Tell whether `arrange` gives a client images that another owns."""
    if "arrange" not in own_hooks(algorithm):
        return False
    owned = [images.copy() for images in clients]
    try:
        arranged = algorithm.arrange(owned, seeded_rng(seed, "arrange"))
        arranged = [np.asarray(images, np.int64) for images in arranged]
    except (Exception, SystemExit):  # The run reports a plug-in's error, and fails alone.
        return False
    if len(arranged) == len(clients):
        return not all(np.isin(new, old).all() for new, old in zip(arranged, clients, strict=True))

    # To drop a client, or to divide one, moves nothing.
    owner_of: dict[int, int] = {}
    for client, images in enumerate(clients):
        owner_of |= dict.fromkeys(images.tolist(), client)
    return any(len(set(map(owner_of.get, images.ravel().tolist()))) > 1 for images in arranged)


def _may_miss_a_client(clients: Partition, train: Train, algorithm: Algorithm, seed: int) -> bool:
    """Tell whether some client may end the run without having trained."""
    if clients.test_only or "select_clients" in own_hooks(algorithm):
        return True
    cohort_size = train.clients_per_round or len(clients)
    return misses_a_client(seed, len(clients), cohort_size, train.rounds)


def _record(
    settings: Settings,
    cell: Cell,
    data: Dataset,
    split: PlannedPartition,
    model: PlannedModel,
    algorithm_plan: AlgorithmPlan,
) -> RunRecord:
    findings = [Finding("weights", note) for note in model.notes(cell.train)]
    with at(*cell.architecture.key):
        findings += model.findings_on(data, cell.architecture.label)
    if algorithm_plan.note:
        findings.append(Finding("algorithm", algorithm_plan.note))
    labelled = settings.train.as_dict().get("labelled", 1)
    if labelled < 1:
        text = f"With labelled={labelled:g}, clients have labels for only that share of their data."
        findings.append(Finding("algorithm", text))
    has_global_model = not algorithm_plan.has_local and algorithm_plan.server_models == 1
    record = RunRecord(
        run_id=settings.digest(),
        settings_id=settings.digest_without_seed(),
        settings=settings,
        label_parts=labels_of(cell, model),
        findings=findings,
        overrides=show_options(cell.architecture.overridden | cell.algorithm.overridden),
        parameters=model.parameters,
        parameters_sent=algorithm_plan.parameters_sent,
        sends_plain_weights=algorithm_plan.sends_plain_weights,
        description=cell.algorithm.entry.summary,
        shares=list(cell.algorithm.entry.shares),
        logs=dict(cell.algorithm.entry.logs),
        has_secret_noise=algorithm_plan.has_secret_noise,
        is_asynchronous=algorithm_plan.is_asynchronous,
        is_from_scratch=model.is_from_scratch,
        has_private_models=not has_global_model or algorithm_plan.is_personalised,
        has_global_model=has_global_model,
        server_models=algorithm_plan.server_models,
        reading=data._reading,
        client_sizes=[len(client) for client in split.clients],
        ks=split.ks,
        is_timed=cell.scenario.is_timed,
        fold=cell.dataset.fold,
        folds=folds_of(cell.dataset),
        classes=list(data.classes),
        test_sizes=data.task.class_sizes(data.y_test, data.num_classes).tolist(),
        positive=data.positive,
        task_facts=TaskFacts.of(data.task, data.num_outputs),
        test_images=None if data.task.has_single_labels else len(data.y_test),
    )
    is_known = data.task.is_known(data.y_test)
    if not is_known.all():
        record.test_known = is_known.sum(0).tolist()
    if split.clients.names:
        record.client_names = [*split.clients.names, *split.clients.test_only]
    test_groups = data.test_groups
    if test_groups is not None:
        record.test_groups = arrays_digest([test_groups])
    return record


def _client_bytes(train: Train, model: PlannedModel, algorithm_plan: AlgorithmPlan) -> int:
    values = algorithm_plan.kept_values
    if train.optimizer_state == "keep":
        models = 1 + algorithm_plan.private_models
        values += models * len(optimizers.state_vectors(train)) * model.trained_parameters
    return FLOAT32_BYTES * values
