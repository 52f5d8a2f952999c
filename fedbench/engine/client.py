"""A client's visit: local epochs on the resident model, with no host synchronisation."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.data.arrays import Indices
from fedbench.engine import optimizers
from fedbench.engine.feed import Examples, Feed, in_batches
from fedbench.engine.hooks import Algorithm, Batch, Visit
from fedbench.engine.precision import LossScale, forward
from fedbench.engine.randomness import reseed
from fedbench.engine.resident import ResidentModel
from fedbench.hashing import stream
from fedbench.spec.recipe import Train


@dataclass(frozen=True)
class Trainer:
    model: ResidentModel
    algorithm: Algorithm
    train: Train
    feed: Feed
    seed: int
    head: Iterable[str] = ()  # the classifier's tensors, which AGC leaves alone

    def run(
        self,
        visit: Visit,
        client: int,
        examples: Indices,
        optimizer_state: dict[str, Tensor],
        loss_scale: LossScale | None,
    ) -> Tensor:
        """Train the loaded model in place. Returns its mean training loss."""
        train = self.train
        reseed(self.seed, "layers", visit.round, client)
        self.model.module.train()
        steps = train.local_epochs * math.ceil(len(examples) / train.batch_size)
        total_loss = visit.weights.new_zeros(())
        for epoch in range(train.local_epochs):
            rng = stream(self.seed, "batches", visit.round, client, epoch)
            for batch in in_batches(rng.permutation(examples), train.batch_size):
                visit.lr = optimizers.learning_rate(train, visit.round - 1 + visit.steps / steps)
                total_loss += self._accumulate(visit, batch, rng, loss_scale) * len(batch)
                self._step(visit, optimizer_state, loss_scale)
                visit.steps += 1
        with torch.no_grad():
            self.algorithm.finish_visit(visit)
            self.model.reattach()
        return total_loss / (train.local_epochs * len(examples))

    def _accumulate(
        self, visit: Visit, batch: Indices, rng: Generator, loss_scale: LossScale | None
    ) -> Tensor:
        """The gradient of a batch, as the mean of its micro-batches'. Returns its loss."""
        parts = in_batches(batch, self.train.images_at_once)
        if len(parts) == 1:
            return self._compute_gradient(visit, self.feed.training_batch(batch, rng), loss_scale)
        gradient, loss = torch.zeros_like(visit.gradient), visit.gradient.new_zeros(())
        for part in parts:
            examples, share = self.feed.training_batch(part, rng), len(part) / len(batch)
            loss += share * self._compute_gradient(visit, examples, loss_scale)
            gradient.add_(visit.gradient, alpha=share)
        visit.gradient.copy_(gradient)
        return loss

    def _compute_gradient(
        self, visit: Visit, examples: Examples, loss_scale: LossScale | None
    ) -> Tensor:
        """Returns the first loss that the algorithm differentiated."""
        images, labels, targets = examples
        losses: list[Tensor] = []

        def loss() -> Tensor:
            logits = forward(self.model.module, images, self.train.precision)
            if logits.shape != (wanted := (len(labels), self.feed.num_classes)):
                raise ValueError(
                    f"the model gave logits of shape {tuple(logits.shape)}, not {wanted}"
                )
            return F.cross_entropy(logits, targets, label_smoothing=self.train.label_smoothing)

        def backward(value: Tensor) -> None:
            losses.append(value.detach())
            self.model.set_gradient(value * loss_scale.scale if loss_scale else value)
            if loss_scale:
                visit.gradient.div_(loss_scale.scale)

        with self.model.differentiable(), _tolerating_one_image(self.model.module, len(labels)):
            self.algorithm.compute_gradient(visit, Batch(images, labels, loss, backward))
        if not losses:
            raise RuntimeError("compute_gradient must call batch.backward(loss)")
        with torch.no_grad():
            self.model.reattach()
        return losses[0]

    @torch.no_grad()
    def _step(self, visit: Visit, state: dict[str, Tensor], loss_scale: LossScale | None) -> None:
        skip = loss_scale.observe(visit.gradient) if loss_scale else None
        self.algorithm.adjust_gradient(visit)
        self.model.reattach()
        self._clip()
        optimizers.step(
            self.train, visit.weights, visit.gradient, state, visit.lr, skip, self._decayed
        )

    @cached_property
    def _decayed(self) -> Tensor | None:
        return optimizers.decay_mask(self.train, self.model)

    @cached_property
    def _agc_parameters(self) -> list[Tensor]:
        return self.model.parameters_except(self.head)

    def _clip(self) -> None:
        if self.train.agc:
            from timm.utils import adaptive_clip_grad

            adaptive_clip_grad(self._agc_parameters, self.train.agc)
        if self.train.clip_norm:
            # Not `norm()`, which loses digits on a CPU when the vector has millions of values.
            norm = self.model.gradient.square().sum().sqrt()
            self.model.gradient.mul_((self.train.clip_norm / (norm + 1e-6)).clamp(max=1))


@contextmanager
def _tolerating_one_image(module: nn.Module, batch_size: int) -> Iterator[None]:
    """One value a channel has no variance, so there BatchNorm uses its running statistics."""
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
