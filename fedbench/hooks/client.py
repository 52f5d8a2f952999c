"""What the hooks of a client are given."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from fedbench.hooks.state import AssignedInPlace
from fedbench.metrics.catalog import Reduction

Pipeline = str | Mapping[str, Any]  # It is written as a spec's `train.augment`.


@dataclass(frozen=True)
class SubModel:
    """The part of the global model that one client gets, trains and sends back.

    A width needs a model of only linear layers, convolutions without groups and BatchNorm, with no
    frozen or tied weights. It saves bytes and simulated computation. A rank needs LoRA of at least
    that rank, keeps the whole adapter's scale, and saves only bytes. To refuse other models before
    training, call `Setting.require_sub_model`.

    Args:
        width: The share of each hidden layer's channels, rounded up. They are its first ones.
        rank: How many of the first ranks of each LoRA adapter. By default, all of them.

    Example:
        def sub_model(self, server, client):
            return fedbench.SubModel(width=0.5 if client % 2 else 1)
    """

    width: float = 1.0
    rank: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.width <= 1:
            raise ValueError(f"the width {self.width!r} is not above 0 and at most 1")
        if self.rank is not None and (self.rank < 1 or self.rank != int(self.rank)):
            raise ValueError(f"the rank {self.rank!r} is not a whole number above 0")


WHOLE_MODEL = SubModel()


class Unlabelled(Protocol):
    """Examples whose labels no hook can reach. `len` counts them.

    Their random draws have a stream of their own, so they change no other draw of the run.
    """

    def __len__(self) -> int: ...

    def sample(self, count: int) -> "Unlabelled":
        """Draw so many of them without replacement, or all if there are fewer."""

    def batches(self, size: int | None = None) -> Iterator["Unlabelled"]:
        """Yield one shuffled epoch, by default in batches of the recipe's size."""

    def view(self, augment: Pipeline | None = None) -> Tensor:
        """Return them as a model's input, newly augmented by this pipeline or the recipe's."""

    def plain(self) -> Tensor:
        """Return them as a model's input, prepared as test examples are."""


class Outputs(NamedTuple):
    """A model's answers to a client's training images. Each has a row for each image."""

    features: Tensor
    logits: Tensor
    labels: Tensor


class Fit(Protocol):
    def __call__(
        self,
        epochs: int | None = None,
        *,
        frozen: Iterable[Tensor] = (),
        loss: Callable[["Batch"], Tensor] | None = None,
        lr: float | None = None,
        unlabelled: bool = False,
    ) -> None: ...


class LogValue(Protocol):
    def __call__(self, name: str, value: float | Tensor, reduce: Reduction = "mean") -> None: ...


@dataclass
class Visit(AssignedInPlace):
    """One client's local training in one round, as the client's hooks see it.

    To pass a value from one hook of the visit to another, assign it to a name that starts with an
    underscore, such as `visit._teacher`. The next visit starts without it.

    Attributes:
        model: The client's model.
        weights: Its trainable parameters, which are views of this vector. A loss may use either.
        gradient: The gradient of the current step.
        received: The weights at the start of the visit. Do not change them.
        extras: The "broadcast" (read only), "client" and "upload" vectors, by name.
        split: A function that cuts a vector into views, one for each parameter.
        round: The round, counted from 1.
        examples: How many labelled examples the client trains on.
        train: The recipe, which has the keys of the spec's `train`.
        lr: The learning rate of the current step. A hook of the step may assign another.
        rates: The learning rate of each step so far.
        client: The client's number, from 0.
        class_counts: How many of its labelled examples have each class, as floats.
        fit: `fit(epochs, frozen=parameters, loss=function, lr=rate)` trains the model, with an
            optimiser of its own for each call. All arguments are optional. With `loss`, a
            function of the batch, the algorithm's hooks of a step are not called. With
            `unlabelled=True`, the batches are of the unlabelled examples, and `loss` is needed.
            The `frozen` parameters do not change, and `lr` is a constant learning rate.
        swap: `swap(name)` exchanges the model with the private one of that "model" extra,
            buffers included. A second call swaps them back, as a training visit must.
        outputs: `outputs()` runs the model on all the client's images, without augmentation,
            dropout or gradient. It returns their `features`, `logits` and `labels`.
        log: `log(name, value, reduce="mean")` adds a number to the run's curves. A round has the
            "mean", "max" or "sum" over the calls and over the clients. The mean is of each
            client's mean, with the weights of the updates.
        noise: `noise(vector)` gives new standard normal values in the vector's shape. They come
            from the algorithm's `noise_source`, or else from the seed.
        norms: `norms(vector)` gives each value the norm of its parameter's part of the vector.
        unlabelled: The client's examples that have no label, under `train.labelled`.
        batches: `batches()` yields (inputs, labels) for one shuffled epoch over its labelled
            examples, without augmentation.
        logits: `logits(inputs)` runs the model on any inputs. `logits(inputs, weights)` runs it
            with other weights, and with no dropout or gradient.
        mean_loss: `mean_loss()` is the model's loss on its labelled examples, in evaluation mode.
        sub_model: The part of the model that the client has. All other weights are 0, and stay so.
        server_model: The number of the server's model that the client has, from 0.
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
    client: int
    class_counts: Tensor
    fit: Fit
    swap: Callable[[str], None]
    outputs: Callable[[], Outputs]
    log: LogValue
    noise: Callable[[Tensor], Tensor]
    norms: Callable[[Tensor], Tensor]
    unlabelled: Unlabelled
    batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    logits: Callable[..., Tensor]
    mean_loss: Callable[[], Tensor]
    sub_model: SubModel = WHOLE_MODEL
    server_model: int = 0
    lr: float = 0.0
    rates: list[float] = field(default_factory=list)

    _takes_private_names = True
    _advice = (
        "For a value that lasts one visit, start its name with an underscore. "
        "Keep a value for the next visit in `extras`"
    )

    @property
    def num_classes(self) -> int:
        """How many classes the data has."""
        return len(self.class_counts)

    @property
    def steps(self) -> int:
        """How many optimiser steps the visit has taken so far."""
        return len(self.rates)


@dataclass(frozen=True)
class Batch:
    """One training batch, as `Algorithm.compute_gradient` sees it.

    Features are what the model's classifier is given, with a row for each image.

    Attributes:
        images: The model's input, which `inputs` names for any kind of data.
        labels: Their classes, before any mixup or CutMix. In multi-label data, -1 is unknown.
        loss: `loss()` runs the model, and returns the task's loss, with any mixup or CutMix.
            `loss(logits)` gives that of other logits.
        backward: `backward(loss)` replaces `visit.gradient` with the gradient of `loss`.
        loss_and_features: `loss_and_features()` is `loss()`, with the features of that pass.
        features: `features(weights)` gives the features under other weights. It uses no dropout,
            keeps no gradient and leaves the model as it was.
        logits: `logits()` runs the model. `logits(weights)` runs it as `features` does.
        logits_and_features: `logits_and_features()` is `logits()`, with the features of that pass.
        view: `view(augment=None)` gives the same examples, newly augmented by this pipeline or the
            recipe's, and never mixed. `visit.logits` runs the model on them. Views have a
            random stream of their own, so they do not change `inputs`.
        example_gradients: `example_gradients()` yields matrices with the gradient of one example's
            loss in each row, a few examples at a time. In place of `backward`, read them all and
            assign to `visit.gradient`.
    """

    images: Tensor
    labels: Tensor
    loss: Callable[..., Tensor]
    backward: Callable[[Tensor], None]
    loss_and_features: Callable[[], tuple[Tensor, Tensor]]
    features: Callable[[Tensor], Tensor]
    logits: Callable[..., Tensor]
    logits_and_features: Callable[[], tuple[Tensor, Tensor]]
    view: Callable[..., Tensor]
    example_gradients: Callable[[], Iterator[Tensor]]

    @property
    def inputs(self) -> Tensor:
        """The examples as the model gets them: images are augmented and normalised."""
        return self.images
