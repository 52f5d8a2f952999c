"""The clients' side of a run: one model on the device, which becomes each client in turn.

A result depends on its input alone. So clients can train anywhere and at once, as long as the
server takes their results in order.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import MappingProxyType
from typing import Protocol, TypeVar

import torch
from torch.nn import functional as F

from fedbench.engine import optimizers
from fedbench.engine.messages import (
    ClientInput,
    ClientResult,
    ClientState,
    PredictionInput,
    PredictionResult,
)
from fedbench.engine.trainer import LocalTrainer
from fedbench.hooks import Scope, Vectors, Visit
from fedbench.utils.randomness import reseed
from fedbench.utils.tensors import Tensors, add_prefixes, strip_prefix

Input = TypeVar("Input")
Result = TypeVar("Result")


class Executor(Protocol):
    """It calls a method of `ClientWorker` on many inputs, in turn or in parallel."""

    @property
    def parallelism(self) -> int:
        """How many calls it makes at once."""

    def map(
        self, method: Callable[["ClientWorker", Input], Result], inputs: Iterable[Input], count: int
    ) -> Iterator[Result]:
        """The `count` results come in order. Each is valid until the next is asked for."""


class ClientWorker:
    """It trains and scores clients. It is also the `Executor` that takes them one at a time."""

    parallelism = 1

    def __init__(self, trainer: LocalTrainer, static_buffers: Tensors | None = None) -> None:
        """A CUDA graph needs fixed addresses. For it, each visit works in `static_buffers`."""
        self.trainer, self.model = trainer, trainer.model
        self._static_buffers = static_buffers
        self._declared_extras = dict(trainer.algorithm.extras())
        self._recipe = MappingProxyType(trainer.recipe.model_dump())

    def map(
        self, method: Callable[["ClientWorker", Input], Result], inputs: Iterable[Input], count: int
    ) -> Iterator[Result]:
        return (method(self, given) for given in inputs)

    def train(self, given: ClientInput) -> ClientResult:
        """One client's visit: load it, train it, and collect what it sends and what it keeps."""
        visit, optimizer = self.begin_visit(given)
        loss_scale = given.loss_scale.copy() if given.loss_scale else None
        with self._refusing_lost_writes(visit):
            loss = self.trainer.run(visit, given.client, given.indices, optimizer, loss_scale)
        trained = self.model.read()
        state = ClientState(
            local=self.model.local_part(trained) if self.model.has_local else {},
            extras={name: visit.extras[name] for name in self.extra_names("client")},
            optimizer=optimizer if self.trainer.recipe.optimizer_state == "keep" else {},
        )
        # The gradient's memory is free until the next visit.
        update = torch.sub(trained["parameters"], visit.received, out=visit.gradient)
        versions = visit.weights._version, update._version
        with torch.no_grad(), self._refusing_lost_writes(visit):
            self.trainer.algorithm.adjust_update(visit, update)
        self.model.reattach()
        if visit.weights._version != versions[0] and update._version == versions[1]:
            raise RuntimeError("adjust_update changes visit.weights too late; change `update`")
        return ClientResult(
            client=given.client,
            num_examples=len(given.indices),
            loss=loss,
            update=update,
            buffers=trained["buffers"],
            counters=trained["counters"],
            uploads={name: visit.extras[name] for name in self.extra_names("upload")},
            loss_scale=loss_scale,
            state=state,
        )

    @torch.no_grad()
    def predict(self, given: PredictionInput) -> PredictionResult:
        trainer, outputs, losses = self.trainer, [], []
        self.model.load(given.weights)
        self.model.module.eval()
        for batch in given.batches:
            reseed(trainer.seed, "evaluation", given.round_index, batch)
            images, labels = trainer.loader.test_batch(batch, given.style_client)
            logits = trainer.logits(images)
            outputs.append(logits)
            losses.append(F.cross_entropy(logits, labels, reduction="sum"))
        return PredictionResult(torch.cat(outputs), torch.stack(losses))

    def begin_visit(self, given: ClientInput) -> tuple[Visit, Tensors]:
        """Load a client into the model. Returns its visit, and its optimiser's state."""
        model, train = self.model, self.trainer.recipe
        model.load(given.weights)
        kept_extras = given.state.extras or self.new_extras("client")
        vectors = {"received": given.weights["parameters"]} | add_prefixes(
            extras=given.broadcast | kept_extras | self.new_extras("upload"),
            optimizer=given.state.optimizer or optimizers.initial_state(train, model.weights),
        )
        if (static := self._static_buffers) is not None:
            if not static:
                static.update({name: vector.clone() for name, vector in vectors.items()})
            vectors = {name: static[name].copy_(vector) for name, vector in vectors.items()}
        visit = Visit(
            model=model.module,
            weights=model.weights,
            gradient=model.gradient,
            received=vectors["received"],
            extras=Vectors(strip_prefix(vectors, "extras")),
            split=model.split,
            round=given.round_index,
            examples=len(given.indices),
            train=self._recipe,
        )
        return visit, strip_prefix(vectors, "optimizer")

    @contextmanager
    def _refusing_lost_writes(self, visit: Visit) -> Iterator[None]:
        """Such a write would reach the server in this process, and be lost in another."""
        received = {f"the broadcast {n!r}": visit.extras[n] for n in self.extra_names("broadcast")}
        received["visit.received"] = visit.received
        versions = {name: vector._version for name, vector in received.items()}
        yield
        for name, vector in received.items():
            if vector._version != versions[name] and self.trainer.is_guarded:
                raise RuntimeError(
                    f"a visit writes to {name}, which is never sent back; write to a clone of it, "
                    "or use an upload"
                )

    def extra_names(self, scope: Scope) -> list[str]:
        return [name for name, extra in self._declared_extras.items() if extra.scope == scope]

    def new_extras(self, scope: Scope) -> Tensors:
        """The algorithm's extra vectors of this scope, at their initial values."""
        weights = self.model.weights
        return {
            name: weights.new_full((extra.size or len(weights),), extra.initial)
            for name, extra in self._declared_extras.items()
            if extra.scope == scope
        }
