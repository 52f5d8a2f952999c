"""The server's side of a run: sample a cohort, visit each client, aggregate."""

import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fedbench.data.arrays import Dataset
from fedbench.engine import optimizers
from fedbench.engine.client import Trainer
from fedbench.engine.evaluation import Examiner, Models, Scores
from fedbench.engine.hooks import Scope, Server, Vectors, Visit
from fedbench.engine.precision import LossScale
from fedbench.engine.randomness import reseed
from fedbench.engine.resident import Weights
from fedbench.engine.traffic import Traffic
from fedbench.hashing import stream
from fedbench.models import measures
from fedbench.partitions.clients import Clients

Tensors = dict[str, Tensor]


class ClientStates(Protocol):
    """Where clients keep their tensors between visits: a dict will do, or files."""

    def __iter__(self) -> Iterator[int]: ...
    def get(self, client: int, /) -> Tensors | None: ...
    def __setitem__(self, client: int, state: Tensors, /) -> None: ...


class Diverged(Exception):
    """Training reached values that are not finite. That is a result, not a fault."""


class Federation:
    def __init__(
        self,
        trainer: Trainer,
        data: Dataset,
        partition: Clients,
        client_states: ClientStates,
    ) -> None:
        self._trainer, self._client_states = trainer, client_states
        self._model, self._train, self._seed = trainer.model, trainer.train, trainer.seed
        owned = [examples.copy() for examples in partition]
        arranged = trainer.algorithm.arrange(owned, stream(self._seed, "arrange"))
        self._clients = [np.asarray(examples, np.int64) for examples in arranged]
        if not self._clients or not all(map(len, self._clients)):
            raise ValueError("arrange must return at least one client, each with an image or more")

        self._owners = len(partition)
        self._examiner = Examiner(self._model, trainer.feed, self._train.precision, data, partition)
        self.round = 0
        self._declared = dict(trainer.algorithm.extras())
        self._weights = {kind: vector.clone() for kind, vector in self._model.read().items()}
        self._extras = self._new_extras("server") | self._new_extras("broadcast")
        uses_fp16 = self._train.precision == "fp16"
        self._loss_scale = LossScale.initial(self._model.device) if uses_fp16 else None
        self.traffic = Traffic(
            partition,
            self._clients,
            data.x_train[0].nbytes,
            visit_up=self._message_bytes("upload"),
            visit_down=self._message_bytes("broadcast"),
        )

    def run_round(self) -> tuple[float, int]:
        """One aggregation. Returns the cohort's mean training loss, and the images it saw."""
        self.round += 1
        cohort = self._cohort(self.round)
        self.traffic.count_round(cohort)
        examples = sum(len(self._clients[client]) for client in cohort)
        # Means are built up client by client, so that memory does not grow with the cohort.
        update = torch.zeros_like(self._model.weights)
        uploads = {name: torch.zeros_like(update) for name in self._names("upload")}
        means = {
            kind: torch.zeros_like(self._weights[kind], dtype=torch.float64)
            for kind in ("buffers", "counters")
        }
        loss = update.new_zeros(())
        scales = [self._loss_scale.copy() for _ in cohort] if self._loss_scale else []
        for position, client in enumerate(cohort):
            share = len(self._clients[client]) / examples
            visit, client_loss = self._visit(client, scales[position] if scales else None)
            trained = self._model.read()
            loss += share * client_loss
            update.add_(trained["parameters"] - visit.received, alpha=share)
            for name, mean in uploads.items():
                mean.add_(visit.extras[name], alpha=share)
            for kind, mean in means.items():
                mean.add_(trained[kind], alpha=share)
        if self._loss_scale:
            self._loss_scale = self._loss_scale.after(scales)
            if self._loss_scale.scale < 1:  # or every step would be skipped, and the run be "done"
                raise Diverged("the gradient is not finite at any loss scale")
        self._aggregate(update, means, uploads, len(cohort))
        return _finite(float(loss), "the training loss"), examples * self._train.local_epochs

    def evaluate(self) -> Scores:
        reseed(self._seed, "evaluation", self.round)
        scores = self._examiner.evaluate(self._models())
        _finite(scores.figures["loss"], "the test loss")
        return scores

    def mean_activation(self) -> float | None:
        """On the test images, and as accuracy is, over the clients' own models."""
        total, clients = 0.0, 0
        for style, holders in self._examiner.sittings(self._models()):
            batches = (images for images, _ in self._trainer.feed.test_batches(style))
            if (mean := measures.mean_activation(self._model.module, batches)) is None:
                return None
            total, clients = total + mean * len(holders), clients + len(holders)
        return total / clients

    def macs(self) -> int:
        return measures.count_macs(self._model.module, self._trainer.feed.shape)

    def global_state_dict(self) -> Tensors:
        self._model.load(self._weights)
        return self._model.state_dict()

    def local_state_dicts(self) -> Iterator[Tensors]:
        """The tensors that stayed with each client, by name."""
        for client in range(len(self._clients)):
            if self._model.has_local:
                self._model.load(self._weights_of(self._state_of(client)))
            yield self._model.state_dict(only_local=True)

    def server_state(self) -> Tensors:
        """All that `restore` needs, beside the clients' states."""
        scale = vars(self._loss_scale) if self._loss_scale else {}
        return _join(weights=self._weights, extras=self._extras, scale=scale)

    def restore(self, rounds_done: int, state: Tensors) -> None:
        state = {name: tensor.to(self._model.device) for name, tensor in state.items()}
        self._weights, self._extras = _part(state, "weights"), _part(state, "extras")
        if self._loss_scale:
            self._loss_scale = LossScale(**_part(state, "scale"))
        self.round = rounds_done
        for earlier in range(1, rounds_done + 1):
            self.traffic.count_round(self._cohort(earlier))

    def _cohort(self, number: int) -> list[int]:
        everyone = stream(self._seed, "cohort", number).permutation(len(self._clients))
        return sorted(everyone[: self._train.clients_per_round].tolist())

    def _visit(self, client: int, loss_scale: LossScale | None) -> tuple[Visit, Tensor]:
        model, examples = self._model, self._clients[client]
        state = self._state_of(client)
        received = self._weights_of(state)
        model.load(received)
        kept = _part(state, "extras") or self._new_extras("client")
        broadcast = {name: self._extras[name] for name in self._names("broadcast")}
        optimizer = _part(state, "optimizer") or optimizers.initial_state(
            self._train, model.weights
        )
        visit = Visit(
            model=model.module,
            weights=model.weights,
            gradient=model.gradient,
            received=received["parameters"],
            extras=Vectors(broadcast | kept | self._new_extras("upload")),
            split=model.split,
            round=self.round,
            examples=len(examples),
        )
        loss = self._trainer.run(visit, client, examples, optimizer, loss_scale)
        state = _join(
            local=model.local_part(model.read()) if model.has_local else {},
            extras=kept,
            optimizer=optimizer if self._train.optimizer_state == "keep" else {},
        )
        if state:
            self._client_states[client] = state
        return visit, loss

    @torch.no_grad()
    def _aggregate(self, update: Tensor, means: Tensors, uploads: Tensors, size: int) -> None:
        before = self._weights
        local = self._model.local_part(before)
        server = Server(
            weights=before["parameters"],
            update=self._model.without_local_part(update),
            extras=Vectors(self._extras | uploads),
            round=self.round,
            cohort_size=size,
            clients=len(self._clients),
        )
        self._trainer.algorithm.update_server(server)
        after = {
            "parameters": server.weights,
            "buffers": means["buffers"].float(),
            "counters": means["counters"].round().long(),
        }
        # A buffer may hold infinities from the start, as an attention mask does.
        buffers = after["buffers"][before["buffers"].isfinite()]
        if not (server.weights.isfinite().all() and buffers.isfinite().all()):
            raise Diverged("the weights are not finite")
        self._weights = self._model.with_local_part(after, local)

    def _models(self) -> Models:
        """Where the algorithm made other clients than the partition's, each model serves all."""
        is_own = len(self._clients) == self._owners
        everyone = list(range(self._owners))
        visited = sorted(self._client_states) if self._model.has_local else []
        for client in visited:
            yield self._weights_of(self._state_of(client)), [client] if is_own else everyone
        if others := sorted(set(range(len(self._clients))).difference(visited)):
            yield self._weights, others if is_own else everyone * len(others)

    def _state_of(self, client: int) -> Tensors:
        state = self._client_states.get(client) or {}
        return {name: tensor.to(self._model.device) for name, tensor in state.items()}

    def _weights_of(self, client_state: Tensors) -> Weights:
        return self._model.with_local_part(self._weights, _part(client_state, "local"))

    def _names(self, scope: Scope) -> list[str]:
        return [name for name, extra in self._declared.items() if extra.scope == scope]

    def _new_extras(self, scope: Scope) -> Tensors:
        return {
            name: torch.full_like(self._model.weights, self._declared[name].initial)
            for name in self._names(scope)
        }

    def _message_bytes(self, scope: Scope) -> int:
        return self._model.shared_bytes + len(self._names(scope)) * self._model.weights.nbytes


def _finite(value: float, what: str) -> float:
    if not math.isfinite(value):
        raise Diverged(f"{what} is not finite")
    return value


def _join(**parts: Mapping[str, Tensor]) -> Tensors:
    return {f"{part}/{name}": each for part, group in parts.items() for name, each in group.items()}


def _part(joined: Tensors, part: str) -> Tensors:
    prefix = f"{part}/"
    return {name[len(prefix) :]: each for name, each in joined.items() if name.startswith(prefix)}
