"""A client's optimiser as a function of plain tensors, so that its state is easy to store."""

import math

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from fedbench.spec.schema import Train

FINAL_LR = 1e-6


def learning_rate(train: Train, rounds_done: float) -> float:
    """The rate after a fractional number of rounds: it moves at every step."""
    if rounds_done < train.warmup_rounds:
        return train.lr * rounds_done / train.warmup_rounds
    if train.schedule == "constant":
        return train.lr
    progress = (rounds_done - train.warmup_rounds) / (train.rounds - train.warmup_rounds)
    final = min(FINAL_LR, train.lr)
    return final + (train.lr - final) * (1 + math.cos(math.pi * progress)) / 2


def state_vectors(train: Train) -> tuple[str, ...]:
    """The vectors, each as long as the weights, that this optimiser remembers."""
    if train.optimizer == "adamw":
        return ("first_moment", "second_moment")
    return ("momentum",) if train.momentum else ()


def initial_state(train: Train, weights: Tensor) -> dict[str, Tensor]:
    state = {name: torch.zeros_like(weights) for name in state_vectors(train)}
    if train.optimizer == "adamw":
        state["step"] = weights.new_zeros(())
    return state


def step(
    train: Train,
    weights: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    lr: float,
    skip: Tensor | None,
) -> None:
    """One step in place, unless `skip` is 1. The fused kernels read it without a host sync."""
    if train.optimizer == "sgd":
        sgd(
            [weights],
            [gradient],
            [state.get("momentum")],
            fused=True,
            found_inf=skip,
            lr=lr,
            momentum=train.momentum,
            weight_decay=train.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
    else:
        adamw(
            [weights],
            [gradient],
            [state["first_moment"]],
            [state["second_moment"]],
            [],
            [state["step"]],
            fused=True,
            found_inf=skip,
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=train.weight_decay,
            amsgrad=False,
            maximize=False,
        )
