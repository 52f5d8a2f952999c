"""A client's visit: local epochs on the flat model, with no host synchronisation."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.data.dataset import Indices
from fedbench.engine import optimizers
from fedbench.engine.batches import BatchLoader, Examples, in_batches
from fedbench.engine.clipping import AdaptiveClipping, clip_norm
from fedbench.engine.features import as_reference, caught_features
from fedbench.engine.flat_model import FlatModel
from fedbench.engine.precision import LossScale, forward
from fedbench.engine.randomness import reseed
from fedbench.hooks import Algorithm, Batch, Visit
from fedbench.spec.recipe import Train
from fedbench.utils.hashing import stream


@dataclass
class LocalTrainer:
    model: FlatModel
    forward: Callable[[Tensor], Tensor]  # This is the model's module, or a fast path around it.
    algorithm: Algorithm
    train: Train
    loader: BatchLoader
    seed: int
    # These name the classifier's tensors, if AGC or the algorithm needs them.
    head: Iterable[str] = ()
    # Each batch size may have a recorded step, which maps a batch and a learning rate to a loss.
    replays: dict[int, Callable[[Examples, float], Tensor]] = field(default_factory=dict)

    def run(
        self,
        visit: Visit,
        client: int,
        examples: Indices,
        optimizer_state: dict[str, Tensor],
        loss_scale: LossScale | None,
    ) -> Tensor:
        """Train the loaded model in place. Return its mean training loss."""
        train = self.train
        self.model.module.train()
        steps = train.local_epochs * math.ceil(len(examples) / train.batch_size)
        total_loss = visit.weights.new_zeros(())
        for batch, rng in self.batches(visit.round, client, examples):
            visit.lr = optimizers.learning_rate(train, visit.round - 1 + visit.steps / steps)
            total_loss += self.step(visit, batch, rng, optimizer_state, loss_scale) * len(batch)
            visit.rates.append(visit.lr)
        with torch.no_grad():
            self.algorithm.finish_visit(visit)
            self.model.reattach()
        return total_loss / (train.local_epochs * len(examples))

    def batches(
        self, round_index: int, client: int, examples: Indices
    ) -> Iterator[tuple[Indices, Generator]]:
        """Yield a visit's batches, each with its augmentation generator. Seed the layers first."""
        reseed(self.seed, "layers", round_index, client)
        for epoch in range(self.train.local_epochs):
            rng = stream(self.seed, "batches", round_index, client, epoch)
            for batch in in_batches(rng.permutation(examples), self.train.batch_size):
                yield batch, rng

    def step(
        self,
        visit: Visit,
        batch: Indices,
        rng: Generator,
        optimizer_state: dict[str, Tensor],
        loss_scale: LossScale | None,
    ) -> Tensor:
        if replay := self.replays.get(len(batch)):
            return replay(self.loader.training_batch(batch, rng), visit.lr)
        loss = self._accumulate(visit, batch, rng, loss_scale)
        self.update(visit, visit.lr, optimizer_state, loss_scale)
        return loss

    def _accumulate(
        self, visit: Visit, batch: Indices, rng: Generator, loss_scale: LossScale | None
    ) -> Tensor:
        """Set the gradient to the mean over the batch's micro-batches, and return the loss."""
        parts = in_batches(batch, self.train.images_at_once)
        if len(parts) == 1:
            return self.compute_gradient(visit, self.loader.training_batch(batch, rng), loss_scale)
        gradient, loss = torch.zeros_like(visit.gradient), visit.gradient.new_zeros(())
        for part in parts:
            examples, share = self.loader.training_batch(part, rng), len(part) / len(batch)
            loss += share * self.compute_gradient(visit, examples, loss_scale)
            gradient.add_(visit.gradient, alpha=share)
        visit.gradient.copy_(gradient)
        return loss

    def compute_gradient(
        self, visit: Visit, examples: Examples, loss_scale: LossScale | None
    ) -> Tensor:
        """Set the gradient. Return the first `batch.loss()`, or else the algorithm's own loss."""
        (images, labels, targets), module = examples, self.model.module
        losses: list[Tensor] = []
        differentiated: list[Tensor] = []

        def loss(model: Callable[[Tensor], Tensor] = self.forward) -> Tensor:
            logits = forward(model, images, self.train.precision)
            if logits.shape != (wanted := (len(labels), self.loader.num_classes)):
                raise ValueError(
                    f"the model gave logits of shape {tuple(logits.shape)}, not {wanted}"
                )
            value = F.cross_entropy(logits, targets, label_smoothing=self.train.label_smoothing)
            losses.append(value.detach())
            return value

        def loss_and_features() -> tuple[Tensor, Tensor]:
            with caught_features(module, self.head) as caught:
                # The eager module is used, because compiled code ignores new hooks.
                value, found = loss(module), caught()
            if torch.is_grad_enabled() and not found.requires_grad:
                raise RuntimeError("nothing before this model's classifier is trained")
            return value, found

        def features(weights: Tensor) -> Tensor:
            with as_reference(self.model, weights), caught_features(module, self.head) as caught:
                forward(module, images, self.train.precision)
                return caught()

        def backward(value: Tensor) -> None:
            differentiated.append(value.detach())
            self.model.set_gradient(value * loss_scale.scale if loss_scale else value)
            if loss_scale:
                visit.gradient.div_(loss_scale.scale)

        batch = Batch(images, labels, loss, backward, loss_and_features, features)
        with self.model.differentiable(), _tolerating_one_image(module, len(labels)):
            self.algorithm.compute_gradient(visit, batch)
        if not differentiated:
            raise RuntimeError("compute_gradient must call batch.backward(loss)")
        with torch.no_grad():
            self.model.reattach()
        return (losses + differentiated)[0]

    @torch.no_grad()
    def update(
        self,
        visit: Visit,
        lr: float | Tensor,
        state: dict[str, Tensor],
        loss_scale: LossScale | None,
    ) -> None:
        skip = loss_scale.observe(visit.gradient) if loss_scale else None
        self.algorithm.adjust_gradient(visit)
        self.model.reattach()
        if self._clip_units:
            self._clip_units()
        if self.train.clip_norm:
            clip_norm(visit.gradient, self.train.clip_norm)
        optimizers.step(self.train, visit.weights, visit.gradient, state, lr, skip, self._decayed)

    @cached_property
    def _decayed(self) -> Tensor | None:
        return optimizers.decay_mask(self.train, self.model)

    @cached_property
    def _clip_units(self) -> AdaptiveClipping | None:
        return AdaptiveClipping(self.model, self.train.agc, self.head) if self.train.agc else None


@contextmanager
def _tolerating_one_image(module: nn.Module, batch_size: int) -> Iterator[None]:
    """Use BatchNorm's running statistics where a channel has one value, and so no variance."""
    if batch_size > 1:
        yield
        return

    def choose_statistics(layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> None:
        layer.training = inputs[0].numel() > layer.num_features

    layers = [each for each in module.modules() if isinstance(each, _BatchNorm) and each.training]
    hooks = [layer.register_forward_pre_hook(choose_statistics) for layer in layers]
    try:
        yield
    finally:
        for layer, hook in zip(layers, hooks, strict=True):
            hook.remove()
            layer.training = True
