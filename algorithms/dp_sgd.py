import logging
import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch.nn.modules.batchnorm import _BatchNorm

import fedbench

# The proof needs the examples to reach a client's weights only through the noisy steps.
# These hooks are its own, send nothing, or have only those weights to work on.
_PROVEN_HOOKS = {
    *("noise_source", "extras", "draw_batch", "compute_gradient", "adjust_gradient"),
    *("finish_visit", "local_tensors", "encode", "decode", "aggregate", "update_server"),
    *("evaluated_weights", "personalise", "frozen_tensors"),
}
# No value of these keys lets one example change another's gradient. Any other key must be off.
_PROVEN_KEYS = {
    *("rounds", "local_epochs", "local_steps", "clients_per_round", "batch_size", "drop_last"),
    *("weighting", "optimizer", "lr", "momentum", "weight_decay", "weight_decay_on"),
    *("optimizer_state", "schedule", "warmup_rounds", "clip_norm", "agc", "label_smoothing"),
    *("image_size", "augment", "mean", "std", "eval_every", "deterministic", "precision"),
    *("threads", "interpolation", "crop_pct", "channel_order", "patch", "labelled"),
    "micro_batch_size",
}


@cache
def _one_step(rate: float, noise_multiplier: float) -> tuple[Any, Any]:
    """Return the Rényi orders, and what one step spends at each."""
    import dp_accounting as dp

    accountant = dp.rdp.RdpAccountant()
    # It warns of each order that it cannot compute. Leaving one out can only raise epsilon.
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    accountant.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise_multiplier)))
    logger.setLevel(level)
    return accountant.orders, accountant.rdp


def _sampling_rate(visit: fedbench.Visit) -> float:
    """An epoch takes each example once on average, as in Opacus."""
    batch_size: int = visit.train["batch_size"]
    return 1 / math.ceil(visit.examples / batch_size)


@fedbench.algorithm(
    "dp-sgd", version=1, logs={"epsilon": "lower"}, citation="Abadi et al., 2016, arXiv:1607.00133"
)
class PrivateSGD(fedbench.Algorithm):
    """Clients clip each example's gradient, and add noise for privacy.

    A client with n examples has k = ceil(n / batch_size) steps in an epoch. Each step takes every
    example with the chance 1/k, and divides the noisy sum by the expected batch size, n/k. Opacus
    does the same, but rounds that size down.

    Each example has its own pass through the model, so no layer can mix two of them.
    """

    clip: Annotated[float, Field(gt=0), fedbench.Range(0.1, 10, log=True)] = 1.0
    noise_multiplier: Annotated[float, Field(ge=0)] = 1.0
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    public_noise: bool = False

    def required_recipe(self, train: Mapping[str, Any]) -> dict[str, Any]:
        required: dict[str, Any] = {"mixup": 0, "cutmix": 0}
        for key in sorted(train.keys() - _PROVEN_KEYS - required.keys()):
            required[key] = None
        if train["precision"] == "fp16":  # One example's overflow would skip a whole step.
            required["precision"] = "bf16"
        return required

    def noise_source(self) -> Literal["secret", "seed"]:
        return "seed" if self.public_noise else "secret"

    def check_setting(self, setting: fedbench.Setting) -> str:
        buffers = [name for name, tensor in setting.sent.items() if not tensor.requires_grad]
        if "local_tensors" in setting.hooks:  # A buffer that stays still changes later gradients.
            buffers += [name for name, _ in setting.model.named_buffers()]
        if buffers:
            raise fedbench.InputError(
                f"cannot add noise to the buffer {buffers[0]}; set norm: gn, or freeze its layer"
            )
        for name, layer in setting.model.named_modules():
            is_trained = any(parameter.requires_grad for parameter in layer.parameters())
            if isinstance(layer, _BatchNorm) and is_trained:
                raise fedbench.InputError(f"cannot train the BatchNorm {name}; set norm: gn")
        unproven = ", ".join(sorted(setting.hooks - _PROVEN_HOOKS))
        if unproven:
            raise fedbench.InputError(
                f"has no guarantee beside a part that overrides {unproven}; remove that part"
            )
        note = (
            "DP-SGD's epsilon is the worst client's, for adding or removing one training example, "
            f"at delta {self.delta:g}. A patient with several examples is protected less. It "
            "covers every result that reaches the server in time. The clients' sizes, and any "
            "scaling that is fitted to a table's rows, count as public."
        )
        if "personalise" in setting.hooks:
            note += " Each client's own model is personalised without noise, and is not covered."
        return note

    def extras(self) -> dict[str, fedbench.Extra]:
        return {"private_visits": fedbench.Extra("client", size=1)}

    def draw_batch(self, visit: fedbench.Visit, rng: np.random.Generator) -> NDArray[np.int64]:
        return np.flatnonzero(rng.random(visit.examples) < _sampling_rate(visit))

    def compute_gradient(self, visit: fedbench.Visit, batch: fedbench.Batch) -> None:
        total = torch.zeros_like(visit.gradient)
        for gradients in batch.example_gradients():
            norms = gradients.norm(dim=1, dtype=torch.float64)
            # No noise would hide a value that is not finite, so such an example counts as zero.
            scales = torch.where(norms.isfinite(), (self.clip / norms).clamp(max=1), 0)
            total += scales.to(gradients) @ gradients.nan_to_num_()
        visit.gradient = total / len(batch.labels)
        visit._drawn = getattr(visit, "_drawn", 0) + len(batch.labels)

    def adjust_gradient(self, visit: fedbench.Visit) -> None:
        # The gradient is the mean over the drawn examples, whose number must stay hidden.
        visit.gradient.mul_(getattr(visit, "_drawn", 0))
        visit._drawn = 0
        visit.gradient.add_(visit.noise(visit.gradient), alpha=self.noise_multiplier * self.clip)
        visit.gradient.div_(visit.examples * _sampling_rate(visit))

    def finish_visit(self, visit: fedbench.Visit) -> None:
        # All of a client's visits have equally many steps. Float32 could not count the steps.
        visits = visit.extras["private_visits"].add_(1)
        steps = int(visits) * visit.steps
        visit.log("epsilon", self._epsilon(_sampling_rate(visit), steps), reduce="max")

    def _epsilon(self, rate: float, steps: int) -> float:
        from dp_accounting.rdp import compute_epsilon

        if not self.noise_multiplier:
            return math.inf
        orders, spent = _one_step(rate, self.noise_multiplier)
        return float(compute_epsilon(orders, steps * spent, self.delta)[0])
