"""A run in FedML 0.9.6's single-process simulator. Only this file imports FedML."""

import copy
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from fedbench.engine.federation import Federation
from fedbench.utils.tensors import Tensors

# FedML's clients take plain SGD steps, whatever their settings say.
RECIPE = {
    "weighting": "examples",
    "class_weights": None,
    "local_steps": None,
    "optimizer": "sgd",
    "momentum": 0,
    "weight_decay": 0,
    "schedule": "constant",
    "warmup_rounds": 0,
    "clip_norm": None,
    "agc": None,
    "label_smoothing": 0,
    "mixup": 0,
    "cutmix": 0,
    "micro_batch_size": None,
    "precision": "fp32",
}


@contextmanager
def fedml_offline() -> Iterator[None]:
    """Stop FedML from logging to the home folder, and its wandb from sending error reports."""
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(
            os.environ, HOME=home, WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false"
        ),
    ):
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


class Simulation:
    """A FedML run with the initial weights, cohorts and batches of an untrained federation."""

    def __init__(self, federation: Federation, given: Mapping[str, Any]) -> None:
        import fedml

        self._federation, self._trainer = federation, federation.worker.trainer
        self._model = copy.deepcopy(self._trainer.model.module)
        # The copies must not be views of fedbench's flat vectors.
        for parameter in self._model.parameters():
            parameter.data, parameter.grad = parameter.data.clone(), None
        self.after_first_round: Tensors = {}
        sizes, train = dict(enumerate(federation.clients.sizes)), self._trainer.recipe
        own = {
            "training_type": "simulation",
            "backend": "sp",
            "dataset": "custom",
            "federated_optimizer": fedml.constants.FedML_FEDERATED_OPTIMIZER_FEDAVG,
            "client_num_in_total": len(sizes),
            "client_num_per_round": federation.clients.cohort_size,
            "comm_round": train.rounds,
            "epochs": train.local_epochs,
            "client_optimizer": "sgd",
            "learning_rate": train.lr,
            "frequency_of_the_test": sys.maxsize,
            "enable_wandb": False,
            "ci": 0,
        }
        self._arguments = arguments = SimpleNamespace(**own | dict(given))
        # `fedml.init()` contacts its vendor. Without `pre_setup`, a log line would call it.
        fedml.core.mlops.pre_setup(arguments)
        self._loaders = loaders = {client: _Loader() for client in sizes}
        classes = self._trainer.loader.num_classes
        data = [sum(sizes.values()), 0, None, None, sizes, loaders, loaders, classes]
        self._runner = fedml.FedMLRunner(arguments, torch.device("cpu"), data, self._model)
        self._simulator = simulator = self._runner.runner.fl_trainer
        simulator._client_sampling = self._begin_round
        simulator._local_test_on_all_clients = lambda _: None
        # FedML's method returns live tensors, so each client would start from the previous one.
        simulator.model_trainer.get_model_params = self.weights
        if options := given.get("server_options"):
            self._set_server_options(options)

    def run(self) -> None:
        self._runner.run()
        self.after_first_round = self.after_first_round or self.weights()

    def weights(self) -> Tensors:
        return copy.deepcopy(self._model.state_dict())

    def accuracy(self, style: int | None) -> float:
        """Return the test accuracy, measured by FedML's own test loop."""
        loader = self._trainer.loader
        batches = (loader.test_batch(number, style) for number in range(loader.test_batch_count))
        found = self._simulator.model_trainer.test(batches, "cpu", self._arguments)
        return float(found["test_correct"] / found["test_total"])

    def _set_server_options(self, options: Mapping[str, Any]) -> None:
        """Rebuild the server optimiser with `options`.

        FedML gives it only a learning rate, but keeps its other options between rounds.
        """
        made = self._simulator.opt
        learning_rate = made.defaults["lr"]
        self._simulator.opt = type(made)(self._model.parameters(), lr=learning_rate, **options)

    def _begin_round(self, index: int, *_: object) -> list[int]:
        if index == 1:
            self.after_first_round = self.weights()
        cohort = self._federation.server.uniform_cohort(index + 1)
        for client in cohort:
            examples, visit = self._federation.clients.images[client], self._loaders[client]
            visit.steps = -(-len(examples) // self._trainer.recipe.batch_size)
            visit.batches = (
                self._trainer.loader.training_batch(batch, rng)[:2]
                for batch, rng in self._trainer.batches(index + 1, client, examples)
            )
        return cohort


class _Loader:
    """A data loader whose every pass yields the next epoch of a client's visit."""

    steps: int
    batches: Iterator[tuple[Tensor, ...]]

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return (next(self.batches) for _ in range(self.steps))
