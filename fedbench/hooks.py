"""What an algorithm is: a frozen record of its options, with hooks whose defaults are FedAvg.

Weights, gradients and extra tensors are flat vectors over the model's trainable parameters.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeVar, get_args

import torch
from numpy.random import Generator
from torch import Tensor, nn

from fedbench.data.dataset import Indices

Scope = Literal["server", "broadcast", "client", "upload"]
Method = TypeVar("Method", bound=Callable[..., Any])

# This list never grows. A later hook counts only under `@hook`, so a helper may have its name.
FIRST_HOOKS = (
    *("required_recipe", "fedml_arguments", "arrange", "local_tensors", "extras"),
    *("compute_gradient", "adjust_gradient", "finish_visit", "adjust_update", "update_server"),
)
_DESCRIPTIVE_HOOKS = {"required_recipe", "fedml_arguments"}  # These change no training.


@dataclass(frozen=True)
class Extra:
    """A vector of an algorithm's state, which the engine allocates, checkpoints and counts.

    Args:
        scope: Where it lives. "server" stays on the server. "broadcast" is the server's, and is
            sent to each selected client. "client" is one for each client, kept between its visits.
            "upload" is written in a visit, and the server gets the cohort's mean.
        initial: The value that it is filled with at first.
        size: Its length. By default it is as long as the weights.

    Example:
        def extras(self):
            return {"velocity": fedbench.Extra("server")}
    """

    scope: Scope
    initial: float = 0.0
    size: int | None = None

    def __post_init__(self) -> None:
        if self.scope not in get_args(Scope):
            raise ValueError(f"the scope {self.scope!r} is not one of {get_args(Scope)}")
        if self.size is not None and not (isinstance(self.size, int) and self.size > 0):
            raise ValueError(f"the size {self.size!r} is not a whole number above 0")


class Vectors(dict[str, Tensor]):
    """Any way of assigning copies into the engine's own vector, which must not be replaced."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        self[name].detach().copy_(torch.as_tensor(value).detach())

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"{name!r} is not among the extras here; declare it in `extras()`")

    def update(self, values: Any = (), /, **named: Tensor) -> None:
        # Values are copied first, since one of them may be another's vector, as in a swap.
        given = {name: torch.as_tensor(v).clone() for name, v in dict(values, **named).items()}
        for name, value in given.items():
            self[name] = value

    def __ior__(self, values: Any) -> Self:  # type: ignore[override,misc]
        self.update(values)
        return self

    def setdefault(self, name: str, default: object = None) -> Tensor:
        return self[name]

    def _refuse_removal(self, *_: object) -> NoReturn:
        raise TypeError("an extra cannot be removed; to reset one, call its `zero_()`")

    __delitem__ = pop = popitem = clear = _refuse_removal


class _AssignedInPlace:
    """With this, `visit.gradient = visit.gradient + x` reaches the engine's own tensor."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lr" or name not in vars(self) or name not in self.__dataclass_fields__:
            super().__setattr__(name, value)
        elif isinstance(held := vars(self)[name], Tensor):
            held.detach().copy_(torch.as_tensor(value).detach())
        elif isinstance(held, Vectors):
            held.update(value)
        elif value is not held:
            raise AttributeError(f"assigning to `{name}` would change nothing; remove that line")


@dataclass
class Visit(_AssignedInPlace):
    """One client's local training in one round, as the client's hooks see it.

    Attributes:
        model: The client's model.
        weights: Its trainable parameters, which are views of this vector. A loss may use either.
        gradient: The gradient of the current step.
        received: The weights at the start of the visit. Do not change them.
        extras: The "broadcast" (read only), "client" and "upload" vectors, by name.
        split: A function that cuts a vector into views, one for each parameter.
        round: The round, counted from 1.
        examples: How many images the client trains on.
        train: The recipe, which has the keys of the spec's `train`.
        lr: The learning rate of the current step. A hook of the step may assign another.
        rates: The learning rate of each step so far.
    """

    model: nn.Module
    weights: Tensor
    gradient: Tensor
    received: Tensor
    extras: dict[str, Tensor]
    split: Callable[[Tensor], tuple[Tensor, ...]]
    round: int
    examples: int
    train: Mapping[str, Any]
    lr: float = 0.0
    rates: list[float] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """How many optimiser steps the visit has taken so far."""
        return len(self.rates)


@dataclass(frozen=True)
class Batch:
    """One training batch, as `Algorithm.compute_gradient` sees it.

    Features are what the model's classifier is given, with a row for each image.

    Attributes:
        images: The augmented and normalised images.
        labels: Their classes, before any mixup or CutMix.
        loss: `loss()` runs the model, and returns its cross-entropy.
        backward: `backward(loss)` replaces `visit.gradient` with the gradient of `loss`.
        loss_and_features: `loss_and_features()` is `loss()`, with the features of that pass.
        features: `features(weights)` gives the features under other weights. It uses no dropout,
            keeps no gradient and leaves the model as it was.
    """

    images: Tensor
    labels: Tensor
    loss: Callable[[], Tensor]
    backward: Callable[[Tensor], None]
    loss_and_features: Callable[[], tuple[Tensor, Tensor]]
    features: Callable[[Tensor], Tensor]


@dataclass
class Server(_AssignedInPlace):
    """The end of a round, as `Algorithm.update_server` sees it.

    The cohort is the round's clients. Its means are weighted by each client's examples.

    Attributes:
        weights: The global weights. Change them in place.
        update: The cohort's mean of (a client's weights - the global weights).
        extras: The "server" and "broadcast" vectors, and the mean of each "upload", by name.
        round: The round, counted from 1.
        cohort_size: How many clients trained in this round.
        clients: How many clients there are.
        cohort_share: The cohort's share of all the clients' examples.
    """

    weights: Tensor
    update: Tensor
    extras: dict[str, Tensor]
    round: int
    cohort_size: int
    clients: int
    cohort_share: float


class Algorithm:
    """The base class of algorithms. Override the hooks in which yours differs from FedAvg.

    Annotated class attributes are the options. State goes in `extras`, never on `self`.

    Example:
        @fedbench.algorithm("proximal")
        class Proximal(fedbench.Algorithm):
            mu: float = 0.01

            def adjust_gradient(self, visit):
                visit.gradient.add_(visit.weights - visit.received, alpha=self.mu)
    """

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        # A later hook's default must not hide a helper in a mix-in that is listed after this class.
        for name in set(hook_names()).difference(FIRST_HOOKS):
            if getattr(cls, name) is getattr(Algorithm, name):
                for definition in _definitions(cls, name)[:1]:
                    setattr(cls, name, definition)

    def required_recipe(self, train: Mapping[str, Any]) -> Mapping[str, Any]:
        """Say which recipes the algorithm is defined for. Any other is refused before training.

        Args:
            train: The run's recipe, with the keys of the spec's `train`.

        Returns:
            The values that some keys must have, such as `{"momentum": 0}`.
        """
        return {}

    def fedml_arguments(self) -> Mapping[str, Any] | None:
        """Translate the algorithm for `fedbench crosscheck`.

        Returns:
            The arguments that make FedML's simulator do the same, or None if none do.
        """
        return {} if own_hooks(self) <= {"arrange"} else None

    def arrange(self, clients: list[Indices], rng: Generator) -> list[Indices]:
        """Choose the images that each client trains on. It is called before the first round.

        Args:
            clients: For each client, the indices of the training images that it owns.
            rng: A generator that follows the run's seed.

        Returns:
            For each client, the indices to train on. The number of clients may change.
        """
        return clients

    def local_tensors(self, model: nn.Module) -> Iterable[str]:
        """Choose the tensors that stay with each client, and are never sent or averaged.

        Args:
            model: The model, with its initial weights.

        Returns:
            Names in its state dict.
        """
        return ()

    def extras(self) -> Mapping[str, Extra]:
        """Declare the algorithm's state.

        Returns:
            An `Extra` for each name that hooks use in `visit.extras` or `server.extras`.
        """
        return {}

    def compute_gradient(self, visit: Visit, batch: Batch) -> None:
        """Compute one step's gradient, by calling `batch.backward(loss)` once or more.

        Args:
            visit: The client's visit.
            batch: The step's images, and the functions that run the model on them.

        Example:
            batch.backward(batch.loss() + 1e-4 * visit.weights.abs().sum())
        """
        batch.backward(batch.loss())

    def adjust_gradient(self, visit: Visit) -> None:
        """Change `visit.gradient` in place, before any clipping and the optimiser's step.

        Args:
            visit: The client's visit.
        """

    def finish_visit(self, visit: Visit) -> None:
        """Write the client's "upload" and "client" extras, after its last step.

        Args:
            visit: The client's visit, with its trained weights.
        """

    def adjust_update(self, visit: Visit, update: Tensor) -> None:
        """Change in place what the client sends.

        Args:
            visit: The client's visit.
            update: The client's weights minus those that it received.
        """

    def update_server(self, server: Server) -> None:
        """Move the global weights in place, once the cohort's updates are aggregated.

        Args:
            server: The global weights, the aggregated update and the server's extras.

        Example:
            server.weights.add_(server.update, alpha=self.server_lr)
        """
        server.weights.add_(server.update)


def hook(method: Method) -> Method:
    """Mark a method of an algorithm as a hook, so that a wrong name is an error.

    The hooks of the first release work without it. Any later hook needs it, so that a helper
    method which happens to have that hook's name stays a helper.

    Args:
        method: A method that has the name of one of `Algorithm`'s hooks.

    Example:
        @fedbench.hook
        def update_server(self, server): ...
    """
    vars(getattr(method, "__func__", method))["_is_fedbench_hook"] = True
    return method


def hook_names() -> list[str]:
    return [name for name in vars(Algorithm) if not name.startswith("_")]


class BoundHooks(Algorithm):
    """An algorithm as the engine sees it: its own hooks, and none of its options or helpers."""

    def __init__(self, hooks: Mapping[str, Callable[..., Any]]) -> None:
        vars(self).update(hooks)


def is_marked(algorithm_class: type, name: str) -> bool:
    """Whether the method, or one that it overrides, is under `@hook`."""
    methods = (getattr(each, "__func__", each) for each in _definitions(algorithm_class, name))
    return any(hasattr(method, "_is_fedbench_hook") for method in methods)


def overridden_hooks(algorithm: Algorithm) -> dict[str, Callable[..., Any]]:
    if isinstance(algorithm, BoundHooks):
        return dict(vars(algorithm))
    return {
        name: getattr(algorithm, name)
        for name in hook_names()
        if getattr(type(algorithm), name) is not getattr(Algorithm, name) or name in vars(algorithm)
        if name in FIRST_HOOKS or is_marked(type(algorithm), name)
    }


def own_hooks(algorithm: Algorithm) -> set[str]:
    """The names of the hooks that make it train otherwise than FedAvg."""
    return overridden_hooks(algorithm).keys() - _DESCRIPTIVE_HOOKS


def _definitions(algorithm_class: type, name: str) -> list[object]:
    bases = (base for base in algorithm_class.__mro__ if base is not Algorithm)
    return [vars(base)[name] for base in bases if name in vars(base)]
