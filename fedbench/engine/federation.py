"""The server's side of a run. A round selects clients, trains each, aggregates and records."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fedbench.data.dataset import Dataset, Indices
from fedbench.data.partitions.partition import Partition
from fedbench.engine.aggregation import Aggregate, Aggregator, WeightedMean
from fedbench.engine.client import ClientWorker, Executor
from fedbench.engine.evaluation import Evaluator, Models, Scorer, Scores
from fedbench.engine.flat_model import Weights
from fedbench.engine.messages import (
    ClientInput,
    ClientState,
    Diverged,
    PredictionInput,
    RoundRecord,
)
from fedbench.engine.precision import LossScale
from fedbench.engine.traffic import Traffic
from fedbench.hooks import Scope, Server, Vectors
from fedbench.models import measures
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.randomness import reseed
from fedbench.utils.tensors import Tensors, add_prefixes, strip_prefix


class ClientStates(Protocol):
    """Where clients keep their tensors between visits. It copies what it is given."""

    def __iter__(self) -> Iterator[int]: ...
    def get(self, client: int, /) -> Tensors | None: ...
    def __setitem__(self, client: int, state: Tensors, /) -> None: ...


class Federation:
    """The global model, the algorithm's state on the server, and the clients that train it."""

    def __init__(
        self,
        worker: ClientWorker,
        data: Dataset,
        partition: Partition,
        client_states: ClientStates,
        plugged_metrics: Mapping[str, Scorer],
    ) -> None:
        self.worker, self._client_states = worker, client_states
        self._trainer = trainer = worker.trainer
        self._model, self._train, self._seed = trainer.model, trainer.recipe, trainer.seed
        self.clients = _arranged(worker, partition, len(data.y_train))
        self._partition_size = len(partition)
        self._evaluator = Evaluator(data, partition, plugged_metrics)
        self.cohort_size = len(self.select_clients(1))

        self.round_index = 0
        self._weights = {kind: vector.clone() for kind, vector in self._model.read().items()}
        self._extras = worker.new_extras("server") | worker.new_extras("broadcast")
        uses_fp16 = self._train.precision == "fp16"
        self._loss_scale = LossScale.initial(self._model.device) if uses_fp16 else None
        self._traffic = Traffic(
            partition,
            self.clients,
            data.x_train[0].nbytes,
            visit_up=self._message_bytes("upload"),
            visit_down=self._message_bytes("broadcast"),
        )

    def run_round(self, executor: Executor) -> RoundRecord:
        """Train one round, and move the global model."""
        self.round_index += 1

        # 1. Select the clients.
        cohort = self.select_clients(self.round_index)
        examples = sum(len(self.clients[client]) for client in cohort)

        # 2. Train each. Its result is added up at once, so that only one is in memory.
        aggregator: Aggregator = WeightedMean(
            self._weights, self.worker.new_extras("upload"), examples
        )
        inputs = (self.client_input(client, self._state_of(client)) for client in cohort)
        loss_scales = []
        for result in executor.map(ClientWorker.train, inputs, len(cohort)):
            aggregator.accumulate(result)
            if state := result.state.flatten():
                self._client_states[result.client] = state
            if result.loss_scale:
                loss_scales.append(result.loss_scale.copy())

        # 3. Aggregate, and let the algorithm move the global model.
        aggregate = aggregator.finish()
        self._update_loss_scale(loss_scales)
        self._update_global_model(aggregate, examples)

        # 4. Record the round.
        self._traffic.count_round(cohort)
        return RoundRecord(
            round_index=self.round_index,
            train_loss=_finite(float(aggregate.loss), "the training loss"),
            images_trained=examples * self._train.local_epochs,
            bytes_up=self._traffic.up,
            bytes_down=self._traffic.down,
        )

    def select_clients(self, round_index: int) -> list[int]:
        """The round's cohort, drawn uniformly and without replacement."""
        everyone = seeded_rng(self._seed, "cohort", round_index).permutation(len(self.clients))
        return sorted(everyone[: self._train.clients_per_round].tolist())

    def client_input(self, client: int, state: ClientState) -> ClientInput:
        return ClientInput(
            round_index=max(self.round_index, 1),  # A parity check may come before the first round.
            client=client,
            indices=self.clients[client],
            weights=self._weights_of(state),
            broadcast={name: self._extras[name] for name in self.worker.extra_names("broadcast")},
            state=state,
            loss_scale=self._loss_scale,
        )

    def largest_client_input(self) -> ClientInput:
        """The first visit of the client with the most images, for a parity check or a timing."""
        return self.client_input(int(np.argmax(list(map(len, self.clients)))), ClientState())

    def evaluate(self, executor: Executor) -> Scores:
        """Score the model, or each client's own, on the test images."""
        predict, is_final = partial(self._predict, executor), self.round_index == self._train.rounds
        return self._evaluator.evaluate(self._models_to_evaluate(), predict, is_final=is_final)

    def mean_activation(self) -> float | None:
        """Measure it on the test images, averaged over the clients as accuracy is."""
        total, clients, loader = 0.0, 0, self._trainer.loader
        reseed(self._seed, "activations")
        for weights, style, _, share in self._evaluator.passes(self._models_to_evaluate()):
            self._model.load(weights)
            batches = (loader.test_batch(at, style)[0] for at in range(loader.test_batch_count))
            if (mean := measures.mean_activation(self._model.module, batches)) is None:
                return None
            total, clients = total + mean * share, clients + share
        return total / clients

    def macs(self) -> int:
        return measures.count_macs(self._model.module, self._trainer.loader.shape)

    def global_state_dict(self) -> Tensors:
        self._model.load(self._weights)
        return self._model.state_dict()

    def local_state_dicts(self) -> Iterator[Tensors]:
        """For each client, the tensors that stayed with it."""
        for client in range(len(self.clients)):
            if self._model.has_local:
                self._model.load(self._weights_of(self._state_of(client)))
            yield self._model.state_dict(only_local=True)

    def server_state(self) -> Tensors:
        """All that `restore` needs, beside the clients' states."""
        scale = vars(self._loss_scale) if self._loss_scale else {}
        return add_prefixes(weights=self._weights, extras=self._extras, scale=scale)

    def restore(self, rounds_done: int, state: Tensors) -> None:
        state = {name: tensor.to(self._model.device) for name, tensor in state.items()}
        weights, self._extras = strip_prefix(state, "weights"), strip_prefix(state, "extras")
        self._weights = {kind: weights[kind].to(own.dtype) for kind, own in self._weights.items()}
        self._loss_scale = LossScale(**scale) if (scale := strip_prefix(state, "scale")) else None
        self.round_index = rounds_done
        for earlier in range(1, rounds_done + 1):
            self._traffic.count_round(self.select_clients(earlier))

    def _update_loss_scale(self, cohort: Sequence[LossScale]) -> None:
        if self._loss_scale:
            self._loss_scale = self._loss_scale.after(cohort)
            if self._loss_scale.scale < 1:  # Every step would be skipped, and the run be "done".
                raise Diverged("the gradient is not finite at any loss scale")

    @torch.no_grad()
    def _update_global_model(self, aggregate: Aggregate, examples: int) -> None:
        before = self._weights
        local = self._model.local_part(before)
        server = Server(
            weights=before["parameters"],
            update=self._model.without_local_part(aggregate.update),
            extras=Vectors(self._extras | aggregate.uploads),
            round=self.round_index,
            cohort_size=self.cohort_size,
            clients=len(self.clients),
            cohort_share=examples / sum(map(len, self.clients)),
        )
        reseed(self._seed, "server", self.round_index)
        self._trainer.algorithm.update_server(server)
        after = {
            "parameters": server.weights,
            "buffers": aggregate.buffers,
            "counters": aggregate.counters,
        }
        # A buffer may hold infinities from the start, as an attention mask does.
        buffers = after["buffers"][before["buffers"].isfinite()]
        if not (server.weights.isfinite().all() and buffers.isfinite().all()):
            raise Diverged("the weights are not finite")
        self._weights = self._model.with_local_part(after, local)

    def _predict(
        self, executor: Executor, weights: Weights, style: int | None
    ) -> tuple[NDArray[np.float32], float]:
        batches = range(self._trainer.loader.test_batch_count)
        share = math.ceil(len(batches) / executor.parallelism)
        inputs = [
            PredictionInput(self.round_index, weights, style, batches[start : start + share])
            for start in batches[::share]
        ]
        logits, losses = [], []
        for result in executor.map(ClientWorker.predict, inputs, len(inputs)):
            logits.append(result.logits.to("cpu", copy=True))
            losses += result.losses.tolist()
        return torch.cat(logits).numpy(), sum(losses)

    def _models_to_evaluate(self) -> Models:
        """If the algorithm made other clients than the partition's, each model serves them all."""
        keeps_partition = len(self.clients) == self._partition_size
        everyone = list(range(self._evaluator.views.count))
        visited = sorted(self._client_states) if self._model.has_local else []
        for client in visited:
            weights = self._weights_of(self._state_of(client))
            yield weights, [client] if keeps_partition else everyone
        # A client that never trained has the global model.
        others = sorted(set(everyone if keeps_partition else range(len(self.clients))) - {*visited})
        if others:
            yield self._weights, others if keeps_partition else everyone * len(others)

    def _state_of(self, client: int) -> ClientState:
        stored, device = self._client_states.get(client) or {}, self._model.device
        return ClientState.unflatten({name: tensor.to(device) for name, tensor in stored.items()})

    def _weights_of(self, state: ClientState) -> Weights:
        return self._model.with_local_part(self._weights, state.local)

    def _message_bytes(self, scope: Scope) -> int:
        extras = self.worker.new_extras(scope).values()
        return self._model.shared_bytes + sum(each.nbytes for each in extras)


def _arranged(worker: ClientWorker, partition: Partition, images: int) -> list[Indices]:
    """The images that each client trains on, which an algorithm may make other than its own."""
    owned, rng = (
        [examples.copy() for examples in partition],
        seeded_rng(worker.trainer.seed, "arrange"),
    )
    arranged = worker.trainer.algorithm.arrange(owned, rng)
    clients = [np.asarray(each) for each in (() if arranged is None else arranged)]
    if not clients or not all(each.ndim == 1 and len(each) for each in clients):
        raise ValueError("arrange must return at least one client, each with an image or more")
    for each in clients:
        if each.dtype.kind == "b" or (each % 1).any() or each.min() < 0 or each.max() >= images:
            raise ValueError(f"arrange must return indices from 0 to {images - 1}, not {each[:5]}")
    return [np.array(each, np.int64, order="C") for each in clients]


def _finite(value: float, what: str) -> float:
    if not math.isfinite(value):
        raise Diverged(f"{what} is not finite")
    return value
