"""A client's optimiser as a function of plain tensors, so that its state is easy to store."""

import math
from fnmatch import fnmatchcase

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from fedbench.engine.flat_model import FlatModel
from fedbench.spec.recipe import Train

FINAL_LR = 1e-6


def learning_rate(train: Train, rounds_done: float) -> float:
    """Return the learning rate after a fractional number of rounds. It can change every step."""
    if rounds_done < train.warmup_rounds:
        return train.lr * rounds_done / train.warmup_rounds
    if train.schedule == "constant":
        return train.lr
    progress = (rounds_done - train.warmup_rounds) / (train.rounds - train.warmup_rounds)
    final = min(FINAL_LR, train.lr)
    return final + (train.lr - final) * (1 + math.cos(math.pi * progress)) / 2


def state_vectors(train: Train) -> tuple[str, ...]:
    """Name the optimiser's state vectors, each of which is as long as the weights."""
    if train.optimizer == "adamw":
        return ("first_moment", "second_moment")
    return ("momentum",) if train.momentum else ()


def initial_state(train: Train, weights: Tensor) -> dict[str, Tensor]:
    state = {name: torch.zeros_like(weights) for name in state_vectors(train)}
    if train.optimizer == "adamw":
        state["step"] = weights.new_zeros(())
    return state


def decay_mask(train: Train, model: FlatModel) -> Tensor | None:
    """Mark the weights that decay: not biases, norms, scales or a timm model's exempt tensors."""
    if train.weight_decay_on == "all" or not train.weight_decay:
        return None
    patterns = ["*.bias", *getattr(model.module, "no_weight_decay", list)()]
    names = {id(parameter): name for name, parameter in model.module.named_parameters()}
    mask = torch.zeros_like(model.weights)
    for parameter, part in zip(model.parameters, model.split(mask), strict=True):
        is_listed = any(fnmatchcase(names[id(parameter)], pattern) for pattern in patterns)
        part.fill_(parameter.ndim > 1 and not is_listed)
    return mask


def step(
    train: Train,
    weights: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    lr: float | Tensor,
    skip: Tensor | None,
    decayed: Tensor | None,
) -> None:
    """Take one step in place, unless `skip` is 1. Fused kernels read it without a host sync.

    `decayed` is 1 at the weights that decay. It is None if all weights are treated alike.
    """
    decay = train.weight_decay
    if decayed is not None:  # The fused kernels apply one weight decay to the whole vector.
        if train.optimizer == "sgd":
            gradient.addcmul_(weights, decayed, value=decay)
        else:
            shrinkage = lr * decay if skip is None else lr * decay * (1 - skip)
            weights.sub_(weights * decayed * shrinkage)
        decay = 0
    if train.optimizer == "sgd":
        sgd(
            [weights],
            [gradient],
            [state.get("momentum")],
            fused=True,
            found_inf=skip,
            lr=lr,
            momentum=train.momentum,
            weight_decay=decay,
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
            weight_decay=decay,
            amsgrad=False,
            maximize=False,
        )
