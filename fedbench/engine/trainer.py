"""A client's visit: local epochs on the flat model, with no host synchronisation."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.data.dataset import Indices
from fedbench.engine import optimizers
from fedbench.engine.batches import BatchLoader, TrainingBatch, in_batches
from fedbench.engine.clipping import AdaptiveClipping, clip_norm
from fedbench.engine.features import as_reference, caught_features
from fedbench.engine.flat_model import FlatModel
from fedbench.engine.precision import LossScale, autocast
from fedbench.hooks import Algorithm, Batch, Visit
from fedbench.models.outputs import logits_of
from fedbench.spec.recipe import Train
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.randomness import reseed


@dataclass
class LocalTrainer:
    model: FlatModel
    forward: Callable[[Tensor], Tensor]  # This is the model's module, or a fast path around it.
    algorithm: Algorithm
    recipe: Train
    loader: BatchLoader
    seed: int
    # These name the classifier's tensors, if AGC or the algorithm needs them.
    head: Iterable[str] = ()
    is_guarded: bool = True  # A visit that writes to what it received is then an error.
    # Each batch size may have a recorded step, which maps a batch and a learning rate to a loss.
    replays: dict[int, Callable[[TrainingBatch, float], Tensor]] = field(default_factory=dict)

    def run(
        self,
        visit: Visit,
        client: int,
        examples: Indices,
        optimizer_state: dict[str, Tensor],
        loss_scale: LossScale | None,
    ) -> Tensor:
        """Train the loaded model in place. Return its mean training loss."""
        train = self.recipe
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
        for epoch in range(self.recipe.local_epochs):
            rng = seeded_rng(self.seed, "batches", round_index, client, epoch)
            for batch in in_batches(rng.permutation(examples), self.recipe.batch_size):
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
        self.update(visit, optimizer_state, loss_scale)
        return loss

    def logits(self, images: Tensor, model: Callable[[Tensor], Any] | None = None) -> Tensor:
        """Run the model, by default along its fast paths. The logits are always float32."""
        with autocast(images.device, self.recipe.precision):
            output = (self.forward if model is None else model)(images)
        shape = (len(images), self.loader.num_classes)
        return logits_of(output, shape, is_training=self.model.module.training).float()

    def _accumulate(
        self, visit: Visit, batch: Indices, rng: Generator, loss_scale: LossScale | None
    ) -> Tensor:
        """Set the gradient to the mean over the batch's micro-batches, and return the loss."""
        parts = in_batches(batch, self.recipe.images_at_once)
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
        self, visit: Visit, examples: TrainingBatch, loss_scale: LossScale | None
    ) -> Tensor:
        """Set the gradient. Return the first `batch.loss()`, or else the algorithm's own loss."""
        (images, labels, targets), module = examples, self.model.module
        losses: list[Tensor] = []
        differentiated: list[Tensor] = []

        def loss(model: Callable[[Tensor], Tensor] = self.forward) -> Tensor:
            logits = self.logits(images, model)
            value = F.cross_entropy(logits, targets, label_smoothing=self.recipe.label_smoothing)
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
                self.logits(images, module)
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
        state: dict[str, Tensor],
        loss_scale: LossScale | None,
        lr: float | Tensor | None = None,
    ) -> None:
        """Take the optimiser's step, at `lr` or else at the visit's own learning rate."""
        skip = loss_scale.observe(visit.gradient) if loss_scale else None
        self.algorithm.adjust_gradient(visit)
        self.model.reattach()
        if self._adaptive_clipping:
            self._adaptive_clipping()
        if self.recipe.clip_norm:
            clip_norm(visit.gradient, self.recipe.clip_norm)
        lr = visit.lr if lr is None else lr
        optimizers.step(
            self.recipe, visit.weights, visit.gradient, state, lr, skip, self._decay_mask
        )

    @cached_property
    def _decay_mask(self) -> Tensor | None:
        return optimizers.decay_mask(self.recipe, self.model)

    @cached_property
    def _adaptive_clipping(self) -> AdaptiveClipping | None:
        return AdaptiveClipping(self.model, self.recipe.agc, self.head) if self.recipe.agc else None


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
