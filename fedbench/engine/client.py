"""A client's visit: local epochs on the resident model, with no host synchronisation."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.data.arrays import Indices
from fedbench.engine import optimizers
from fedbench.engine.feed import Feed
from fedbench.engine.hooks import Algorithm, Batch, Visit
from fedbench.engine.precision import LossScale, forward
from fedbench.engine.randomness import reseed
from fedbench.engine.resident import ResidentModel
from fedbench.hashing import stream
from fedbench.spec.schema import Train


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
        clipped = self.model.parameters_except(self.head) if train.agc else []
        steps = train.local_epochs * math.ceil(len(examples) / train.batch_size)
        total_loss = visit.weights.new_zeros(())
        for epoch in range(train.local_epochs):
            rng = stream(self.seed, "batches", visit.round, client, epoch)
            for images, labels in self.feed.epoch(examples, rng):
                visit.lr = optimizers.learning_rate(train, visit.round - 1 + visit.steps / steps)
                total_loss += self._compute_gradient(visit, images, labels, loss_scale) * len(
                    labels
                )
                with torch.no_grad():
                    self.model.reattach()
                    skip = loss_scale.observe(visit.gradient) if loss_scale else None
                    self.algorithm.adjust_gradient(visit)
                    self.model.reattach()
                    self._clip(clipped)
                    optimizers.step(
                        train, visit.weights, visit.gradient, optimizer_state, visit.lr, skip
                    )
                visit.steps += 1
        with torch.no_grad():
            self.algorithm.finish_visit(visit)
            self.model.reattach()
        return total_loss / (train.local_epochs * len(examples))

    def _compute_gradient(
        self, visit: Visit, images: Tensor, labels: Tensor, loss_scale: LossScale | None
    ) -> Tensor:
        """Returns the first loss that the algorithm differentiated."""
        losses: list[Tensor] = []

        def loss() -> Tensor:
            logits = forward(self.model.module, images, self.train.precision)
            if logits.shape != (wanted := (len(labels), self.feed.num_classes)):
                raise ValueError(
                    f"the model gave logits of shape {tuple(logits.shape)}, not {wanted}"
                )
            return F.cross_entropy(logits, labels, label_smoothing=self.train.label_smoothing)

        def backward(value: Tensor) -> None:
            losses.append(value.detach())
            self.model.set_gradient(value * loss_scale.scale if loss_scale else value)
            if loss_scale:
                visit.gradient.div_(loss_scale.scale)

        with self.model.differentiable(), _tolerating_one_image(self.model.module, len(labels)):
            self.algorithm.compute_gradient(visit, Batch(images, labels, loss, backward))
        if not losses:
            raise RuntimeError("compute_gradient must call batch.backward(loss)")
        return losses[0]

    def _clip(self, agc_parameters: list[Tensor]) -> None:
        if self.train.agc:
            from timm.utils import adaptive_clip_grad

            adaptive_clip_grad(agc_parameters, self.train.agc)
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

    def choose_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.training = inputs[0].numel() > inputs[0].shape[1]

    layers = [each for each in module.modules() if isinstance(each, _BatchNorm) and each.training]
    hooks = [layer.register_forward_pre_hook(choose_statistics) for layer in layers]
    try:
        yield
    finally:
        for layer, hook in zip(layers, hooks, strict=True):
            hook.remove()
            layer.training = True
