"""What the hooks of the server are given."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from fedbench.hooks.client import LogValue, SubModel, Unlabelled, Visit
from fedbench.hooks.state import AssignedInPlace
from fedbench.tasks.task import Task
from fedbench.utils.errors import InputError

Question = Callable[[Visit], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Asynchrony:
    """How an asynchronous server takes its replies, as `Algorithm.asynchrony` declares it.

    Args:
        buffer: How many replies make one step of the server. It is at most the concurrency.
        scale: A function from a reply's staleness to a factor. The reply's update is multiplied by
            it before any hook sees it. Buffers and uploads are not. By default, the factor is 1.

    Example:
        def asynchrony(self, concurrency):
            return fedbench.Asynchrony(buffer=5, scale=lambda staleness: 1 / (1 + staleness))
    """

    buffer: int = 1
    scale: Callable[[int], float] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.buffer, int) and self.buffer > 0):
            raise ValueError(f"the buffer {self.buffer!r} is not a whole number above 0")
        if not (self.scale is None or callable(self.scale)):
            raise TypeError(f"the scale {self.scale!r} is not a function of the staleness")


@dataclass
class Server(AssignedInPlace):
    """The server in one round, as its hooks see it.

    The cohort is the round's clients. Its means are weighted as `train.weighting` says.

    Attributes:
        weights: The global weights. `update_server` changes them in place.
        update: The cohort's mean of (a client's weights - the global weights), or what `aggregate`
            returned. Before `update_server` it is zero.
        extras: The "server" and "broadcast" vectors by name, and in `update_server` the mean of
            each "upload".
        round: The round, counted from 1. Under `asynchrony`, each step of the server is one.
        cohort_size: How many clients' replies arrive in this round.
        present: The numbers of the clients that can be reached. With no scenario, all can.
        clients: How many clients there are.
        cohort_share: The cohort's share of all the clients' weight.
        train: The recipe, which has the keys of the spec's `train`.
        client_sizes: How many images each client trains on.
        reports: The `round` and `loss` of each client's latest visit, and what it logged. Each is
            a vector over all the clients, with NaN for one that has not reported. Read only.
        split: A function that cuts a vector into views, one for each parameter.
        ask: `ask(clients, question)` sends the model to these clients, and yields each one's
            `question(visit)`, a dict of tensors. The bytes of both are counted. It always sends
            the whole first model, not encoded. It works neither in `aggregate` nor with `encode`.
        batches: `batches()` yields (images, labels) for one epoch over the server's own images,
            which are those that `arrange` gave to no client. They are augmented, but never mixed.
            Their bytes are not counted.
        log: `log(name, value, reduce="mean")` adds a number to the run's curves. A round has the
            "mean", "max" or "sum" over the calls.
        noise: `noise(vector)` gives new standard normal values in the vector's shape. They come
            from the algorithm's `noise_source`, or else from the seed.
        clients_keep_state: Whether clients keep anything between their visits: an optimiser's
            state, local tensors or extras.
        models: The weights of each of the algorithm's `server_models`. The first is `weights`.
        updates: For each of those, the mean update of the clients that trained it, or else zero.
            The first is `update`.
        unlabelled: The server's examples that have no label, under `train.server_unlabelled`.
        logits: `logits(inputs)` runs `model`. `logits(inputs, message)` runs the model of the
            client that sent this message, in evaluation mode and with no gradient.
        load: In `aggregate`, `load(message)` makes `model` the global model with the message's
            "update" added, and with its "buffers".
    """

    weights: Tensor
    update: Tensor
    extras: dict[str, Tensor]
    round: int
    cohort_size: int
    present: NDArray[np.int64]
    clients: int
    cohort_share: float
    train: Mapping[str, Any]
    client_sizes: Sequence[int]
    reports: Mapping[str, Tensor]
    split: Callable[[Tensor], tuple[Tensor, ...]]
    ask: Callable[[Iterable[int], Question], Iterator[dict[str, Tensor]]]
    batches: Callable[[], Iterator[tuple[Tensor, Tensor]]]
    log: LogValue
    noise: Callable[[Tensor], Tensor]
    clients_keep_state: bool
    models: Sequence[Tensor]
    updates: Sequence[Tensor]
    unlabelled: Unlabelled
    logits: Callable[..., Tensor]
    load: Callable[[Mapping[str, Tensor]], None]
    _buffers: Tensor
    _load_model: Callable[[], nn.Module]

    _takes_private_names = False
    _advice = "Each hook gets a new `server`, so keep a value of your own in `extras`"

    @cached_property
    def model(self) -> nn.Module:
        """The global model, in evaluation mode. Its parameters are views of `weights`."""
        return self._load_model()

    @property
    def buffers(self) -> Tensor:
        """A copy of the global model's buffers, in the order of a reply's "buffers".

        By default, each step replaces the model's buffers with the mean of the replies'.
        """
        return self._buffers.clone()


@dataclass(frozen=True)
class Reply:
    """What the server got from one client, as `Algorithm.aggregate` sees it.

    Attributes:
        client: The client's number, from 0.
        examples: How many images it trained on.
        share: Its weight in the cohort's mean. The shares add up to 1.
        loss: Its mean training loss.
        message: Its "update", its "buffers" and each of its uploads, by name. The update is as
            long as the weights, with zeros for the tensors that stay with the client.
        received: The global weights when the client left. Do not change them.
        staleness: How many steps the server has taken since then. It is 0 without `asynchrony`.
        server_model: The number of the server's model that it trained, from 0.
        sent: If it sent only part of its update, a mask that is True there. The rest is 0.
    """

    client: int
    examples: int
    share: float
    loss: Tensor
    message: dict[str, Tensor]
    received: Tensor
    staleness: int
    server_model: int = 0
    sent: Tensor | None = None

    @property
    def update(self) -> Tensor:
        """The client's weights minus those that it received, times any `Asynchrony.scale`."""
        return self.message["update"]


@dataclass(frozen=True)
class Setting:
    """A run that is about to be trained, as `Algorithm.check_setting` sees it.

    Attributes:
        model: The model, with random weights. Do not change it.
        sent: The part of its state dict that clients send: all that is neither local nor frozen.
        clients: How many clients the partition has.
        cohort_size: How many replies make a round, or a step under `asynchrony`.
        hooks: The hooks that the algorithm overrides, with those of the other parts of a
            composition.
        train: The recipe, which has the keys of the spec's `train`.
        clients_keep_state: Whether clients keep anything between their visits.
        loses_clients: Whether the scenario has absent clients, drop-outs or a deadline. A round
            may then have fewer replies than `cohort_size`, but it has at least one.
    """

    model: nn.Module
    sent: Mapping[str, Tensor]
    clients: int
    cohort_size: int
    hooks: frozenset[str]
    train: Mapping[str, Any]
    _head_names: Callable[[], Iterable[str]]
    _task: Task
    clients_keep_state: bool
    loses_clients: bool = False
    _check_sub_model: Callable[[SubModel], None] = lambda _: None

    @property
    def sent_bytes(self) -> int:
        """The size of `sent`."""
        return sum(tensor.nbytes for tensor in self.sent.values())

    def require_single_labels(self, fix: str = "remove it") -> None:
        """Refuse data unless `batch.labels` has one class for each example.

        Args:
            fix: What the error tells the user to do.

        Raises:
            InputError: An example may have several classes, or the task has none.
        """
        self._task.require_single_labels("this algorithm", fix)

    def require_sub_model(self, sub_model: SubModel) -> None:
        """Refuse a model from which this part cannot be cut.

        Args:
            sub_model: What the algorithm's `sub_model` may return.

        Raises:
            InputError: A layer cannot be narrowed, or the model has no LoRA of that rank.
        """
        self._check_sub_model(sub_model)

    def require_classes(self) -> None:
        """Refuse a task that is not classification, with one label or several.

        Raises:
            InputError: The labels are no classes of whole examples, as masks and numbers are not.
        """
        self._task.require_classes("this algorithm")

    def require_images(self) -> None:
        """Refuse data whose inputs are not images.

        Raises:
            InputError: The inputs are text, or other arrays.
        """
        self._task.require_images("this algorithm")

    def require_features(self) -> None:
        """Refuse a task such as segmentation, where the classifier sees each pixel by itself.

        Raises:
            InputError: An example has no one row of features.
        """
        self._task.require_features()

    def require_trained(self, *parts: Literal["body", "classifier"]) -> None:
        """Refuse a model in which one of these parts is frozen whole.

        Args:
            *parts: The "classifier", or the "body", which is all that comes before it.

        Raises:
            InputError: No parameter of a part is trained.
        """
        parameters = dict(self.model.named_parameters())
        trained = {name for name, parameter in parameters.items() if parameter.requires_grad}
        if len(trained) == len(parameters):
            return
        head = set(self._head_names())
        trained_by_part = {"classifier": trained & head, "body": trained - head}
        for part in parts:
            if not trained_by_part.get(part):
                raise InputError(
                    f"makes no sense with a frozen {part}; train more with `trainable` or `lora`, "
                    "or exclude this pair"
                )
