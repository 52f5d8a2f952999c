"""An algorithm: a frozen record of its options, with hooks whose defaults are FedAvg."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from fedbench.data.dataset import Indices
from fedbench.hooks.client import WHOLE_MODEL, Batch, SubModel, Visit
from fedbench.hooks.server import Asynchrony, Reply, Server, Setting
from fedbench.hooks.state import Extra
from fedbench.utils.errors import InputError, unknown

Method = TypeVar("Method", bound=Callable[..., Any])

# These change no training.
_DESCRIPTIVE_HOOKS = {"required_recipe", "fedml_arguments", "check_setting", "server_memory"}
# With one of these, a client may be sent something else than the global model as it is.
DOWNLOAD_HOOKS = {"assign_models", "sub_model", "encode_download"}
# With one of these, a value's mean is over only some of the cohort.
PARTIAL_HOOKS = {"server_models", "sub_model", "sent_values"}


class Algorithm:
    """The base class of algorithms. Override the hooks in which yours differs from FedAvg.

    Annotated class attributes are the options. State goes in `extras`, never on `self`.

    The hooks are listed in the order in which they are called. `compute_gradient` and
    `train_client` run with gradients on, and the others under `torch.no_grad()`. The hooks of
    different visits may run in different processes.

    A method with a hook's name overrides that hook. There is one exception: an `aggregate` that
    the class calls itself is a helper, if it has no argument named `server` or `replies`.

    Example:
        @fedbench.algorithm("proximal")
        class Proximal(fedbench.Algorithm):
            mu: float = 0.01

            def adjust_gradient(self, visit):
                visit.gradient.add_(visit.weights - visit.received, alpha=self.mu)
    """

    def required_recipe(self, train: Mapping[str, Any]) -> Mapping[str, Any]:
        """Say which recipes the algorithm is defined for.

        A key that the spec leaves out takes its required value, and leaderboards say so. A spec
        that gives the key another value is refused before training. The keys of preprocessing
        are not filled in, so the spec must write them.

        Args:
            train: The run's recipe, with the keys of the spec's `train`.

        Returns:
            The values that some keys must have, such as `{"momentum": 0}`.
        """
        return {}

    def check_setting(self, setting: Setting) -> str | None:
        """Refuse a model or a federation before training, by raising `fedbench.InputError`.

        A method that cannot use stale replies tests `"asynchrony" in setting.hooks`. One that
        needs every reply tests `setting.loses_clients`.

        Args:
            setting: The model, what is sent of it, and the number of clients.

        Returns:
            None, or a sentence that leaderboards should show.
        """
        return None

    def server_memory(self, setting: Setting) -> int:
        """Say what the server's hooks hold beside the extras, for the estimate of `--dry-run`.

        By default, an algorithm with `aggregate` counts as holding each message five times.

        Args:
            setting: The model, what is sent of it, and the number of clients.

        Returns:
            The most bytes that they hold at one time.
        """
        if "aggregate" not in own_hooks(self):
            return 0
        # These are the messages, a stack of them, and a sorted stack with its 64-bit indices.
        return 5 * setting.cohort_size * setting.sent_bytes

    def fedml_arguments(self) -> Mapping[str, Any] | None:
        """Translate the algorithm for `fedbench crosscheck`.

        Returns:
            The arguments that make FedML's simulator do the same, or None if none do.
            Those under "server_options" go to FedML's server optimiser.
        """
        if own_hooks(self) <= {"arrange"}:
            return {}
        return None

    def noise_source(self) -> Literal["secret", "seed"] | None:
        """Declare that `server.noise` or `visit.noise` is added for a privacy guarantee.

        The server's other hooks then get nothing from the clients but what `aggregate` returns.
        So they cannot use `reports`, `client_sizes`, `ask` or `batches`.

        Returns:
            "secret" to draw the noise and the cohorts from a secret of this run, "seed" to draw
            them from its seed, which protects nobody, or None if there is no guarantee.
        """
        return None

    def asynchrony(self, concurrency: int) -> Asynchrony | None:
        """Declare that the server steps as replies arrive, while other clients still train.

        To the other hooks, each step is then a round. `server.round` counts steps, and
        `server.train["rounds"]` is the number of steps in the run. `replies` has one buffer, in the
        order of the clients' numbers. `visit.round`, `visit.received` and the broadcasts are those
        of the step in which the client left. A visit has the learning rate of that moment. The
        engine chooses who leaves, so `select_clients` is refused.

        Args:
            concurrency: How many clients train at one time. It is `train.clients_per_round`.

        Returns:
            How many replies make a step, or None if a step waits for a whole cohort.
        """
        return None

    def last_round(self) -> int | None:
        """Declare that the algorithm is finished after a round, whatever the spec's `rounds`.

        Its runs are still ranked with the others that have the spec's `rounds`.

        Returns:
            That round, counted from 1, or None to train every round.
        """
        return None

    def arrange(self, clients: list[Indices], rng: Generator) -> list[Indices]:
        """Choose the images that each client trains on. It is called before the first round.

        The server gets the images that no client gets, as `server.batches()`. Under
        `train.labelled`, this hook sees only the labelled examples. The others stay with their
        client, unless all clients are pooled into one. A client with no label is weighted by its
        unlabelled examples.

        Args:
            clients: For each client, the indices of the training images that it owns.
            rng: A generator that follows the run's seed.

        Returns:
            For each client, the indices to train on. The number of clients may change.
        """
        return clients

    def frozen_tensors(self, model: nn.Module) -> Iterable[str | nn.Module]:
        """Choose parameters that keep their initial values, and are never trained or sent.

        Args:
            model: The model, with its initial weights.

        Returns:
            Names in its state dict, or whole layers.
        """
        return ()

    def local_tensors(self, model: nn.Module) -> Iterable[str | nn.Module]:
        """Choose the tensors that stay with each client, and are never sent or averaged.

        Args:
            model: The model, with its initial weights.

        Returns:
            Names in its state dict, or whole layers.
        """
        return ()

    def extras(self) -> Mapping[str, Extra]:
        """Declare the algorithm's state.

        This hook does not know the number of clients. So keep a vector for each client in a
        "client" extra, and only their mean on the server.

        Returns:
            An `Extra` for each name that hooks use in `visit.extras` or `server.extras`.
        """
        return {}

    def server_models(self) -> int:
        """Declare how many models the server keeps. Each starts from its own random weights.

        The first is the run's usual initial model. With pretrained weights, only the new layers
        differ. Updates and buffers are averaged over the clients that trained each model.

        With several models there is no global one. At each evaluation, `assign_models` and
        `rate_model` choose again for every client, from its training examples. The client is
        scored, saved and exported with that model. A client that has only test examples gets the
        mean score of the other clients' models.

        Several models cannot be used with `evaluated_weights`, `calibrate`, `encode_download` or
        `asynchrony`.

        Returns:
            Their number. With more than one, `assign_models` must say who gets which.
        """
        return 1

    def select_clients(self, server: Server, rng: Generator) -> Iterable[int]:
        """Choose the round's cohort. By default it is drawn uniformly, without replacement.

        Args:
            server: It has the `cohort_size` that the recipe asks for, and the clients' `reports`.
            rng: A generator that follows the run's seed and the round.

        Returns:
            The numbers of one client or more, each once. Those that are not `present` stay out.
        """
        order = rng.permutation(server.clients)
        return sorted(order[np.isin(order, server.present)][: server.cohort_size].tolist())

    def assign_models(self, server: Server, client: int) -> Iterable[int]:
        """Choose which of the server's models a client is sent, to train or to be scored with.

        Args:
            server: The server. Do not change its extras here.
            client: The client's number.

        Returns:
            The numbers of one model or more. Of several, the client uses the one that
            `rate_model` rates lowest. Each model is counted, and the client's answer costs a byte.
        """
        return [0]

    def sub_model(self, server: Server, client: int) -> SubModel:
        """Choose the part of the model that a client is sent in this round.

        In a visit, all vectors keep their full length, with zeros outside the part. So the
        simulation is no faster. The server's mean of each value is over the clients that had it,
        and the whole model is scored.

        Args:
            server: The server, before the round's update.
            client: The client's number.

        Returns:
            The part. Only its bytes and its computation are counted.
        """
        return WHOLE_MODEL

    def encode_download(
        self, server: Server, client: int, message: dict[str, Tensor]
    ) -> Mapping[str, Tensor]:
        """Turn all that a client would be sent into what it is sent. Its bytes are counted.

        The client trains what it decodes, which is then `visit.received`. The server adds the
        update to its own exact weights, and these are scored.

        Args:
            server: The server, before the round's update.
            client: The client's number.
            message: Flat vectors: the shared "weights", "buffers" and integer "counters", and
                each broadcast.

        Returns:
            The payload: tensors of any names, shapes and types. Nothing else reaches the client.

        Example:
            weights = message.pop("weights")
            return message | {"half": weights.half()}
        """
        return message

    def decode_download(
        self, payload: dict[str, Tensor], message: dict[str, Tensor], extras: dict[str, Tensor]
    ) -> None:
        """Rebuild a download on the client, by assigning to every part of the message.

        Args:
            payload: What `encode_download` returned.
            message: Parts of the payload that have the name of one of its parts are already
                copied in.
            extras: The client's own "client" extras. What is written to them is kept. So a client
                can keep its last download, and the server can send only a difference.

        Example:
            message["weights"] = payload["half"].float()
        """

    def rate_model(self, visit: Visit) -> float | Tensor:
        """Rate one of the several models that a client was sent. It uses the lowest.

        Args:
            visit: The client, with that model. Nothing that is changed here is kept.

        Returns:
            A number, such as `visit.mean_loss()`. Of equal models, the first is used.
        """
        return 0.0

    def train_client(self, visit: Visit) -> None:
        """Train one client, by calling `visit.fit()` for each phase.

        Args:
            visit: The client's visit.

        Example:
            visit.fit(frozen=fedbench.classifier(visit.model).parameters())
        """
        visit.fit()

    def draw_batch(self, visit: Visit, rng: Generator) -> Indices:
        """Choose one step's examples. Without this hook, the steps go through shuffled epochs.

        With a `noise_source`, the draws come from it, and the client reports no training loss.
        The run's `epsilon` is then the largest that any client has logged at its latest visit.

        Args:
            visit: The client's visit. The recipe still decides how many steps it takes.
            rng: A generator that follows the run's seed, the round and the client.

        Returns:
            Places from 0 to `visit.examples - 1`. With none, the step has a gradient of zero.
        """
        return rng.permutation(visit.examples)[: visit.train["batch_size"]]

    def compute_gradient(self, visit: Visit, batch: Batch) -> None:
        """Compute one step's gradient, by calling `batch.backward(loss)` once or more.

        Changing the weights here needs `torch.no_grad()`. A feature map from a forward hook of
        PyTorch may be channels-last, so use `reshape` rather than `view`.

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
        """Change in place what the client sends. Its buffers and the count of bytes stay the same.

        Args:
            visit: The client's visit.
            update: The client's weights minus those that it received.
        """

    def sent_values(self, visit: Visit) -> Tensor | None:
        """Choose the values of the update that the client sends. Their places are counted too.

        The server's mean of each value is then over the clients that sent it. A value that nobody
        sent does not change, and `encode` gets only the values that are sent.

        The places cost one bit for each value of the client's model, or four bytes for each start
        and end of a gap, whichever is less.

        Args:
            visit: The client's visit, with its trained weights.

        Returns:
            A vector of booleans that is as long as the weights, or None for all of them.
        """
        return None

    def encode(self, visit: Visit, message: dict[str, Tensor]) -> Mapping[str, Tensor]:
        """Turn all that a client would send into what it does send. Its bytes are counted.

        What it writes to the "client" extras is kept. A client's size, loss and logged values are
        not encoded. They are the simulator's records, so a private method must not use them.

        Args:
            visit: The client's visit.
            message: Flat vectors: the "update" of the shared parameters, the values of the shared
                "buffers" and integer "counters", and each upload.

        Returns:
            The payload: tensors of any names, shapes and types. Nothing else reaches the server.
        """
        return message

    def decode(self, payload: dict[str, Tensor], message: dict[str, Tensor]) -> None:
        """Rebuild a client's message on the server, by assigning to its parts.

        Args:
            payload: What `encode` returned.
            message: It starts as the message of a client that changed nothing. Parts of the
                payload that have the name of one of its parts are already copied in.
        """

    def aggregate(
        self, server: Server, replies: Iterator[Reply]
    ) -> Tensor | Mapping[str, Tensor] | nn.Module | None:
        """Combine the clients' replies. Each client trains when its reply is asked for.

        Here `server.model` and `server.weights` are a temporary copy. To train on the clients'
        models, run each with `server.logits(inputs, reply.message)`, and start from
        `server.load(message)`. Then train `server.model`, and return it.

        Args:
            server: The server, before the round's update.
            replies: One for each client of the cohort. A loop can pass over them only once.
                `list(replies)` keeps all in memory.

        Returns:
            The update, or parts of a message by name. Any other part gets the weighted mean.
            Or `server.model`, whose weights and buffers are then the round's result.
            With several `server_models`, the update is a matrix with a row for each.

        Example:
            return torch.stack([reply.update for reply in replies]).median(0).values
        """
        return None

    def update_server(self, server: Server) -> None:
        """Move the global weights in place, once the cohort's updates are aggregated.

        To train `server.model` here, use `torch.enable_grad()`.

        Args:
            server: The global weights, the aggregated update and the server's extras.

        Example:
            server.weights.add_(server.update, alpha=self.server_lr)
        """
        for weights, update in zip(server.models, server.updates, strict=True):
            weights.add_(update)

    def evaluated_weights(self, server: Server) -> Tensor:
        """Choose the global weights that are scored and saved. Training does not use them.

        Args:
            server: The server, after the round's update.

        Returns:
            A vector as long as `server.weights`, such as their running mean.
        """
        return server.weights

    def calibrate(self, server: Server) -> None:
        """Change a copy of the global model before it is scored or saved, buffers included.

        Training does not use the copy. It is part of scoring, so no bytes are counted.

        Args:
            server: Its `model` is the copy, which `server.ask` sends.
        """

    def personalise(self, visit: Visit) -> None:
        """Make `visit.model` the client's own, before that is scored or saved.

        Nothing that it changes is sent, or kept for the next round. Here `visit.fit()` uses the
        plain loss and the recipe's peak learning rate, which stays constant.

        It is also called for a client that never trained. With `local_tensors`, that client's
        model is not scored.

        Args:
            visit: The client, with the latest global model and its own state.
        """


HOOK_NAMES = tuple(name for name in vars(Algorithm) if not name.startswith("_"))


def hook(method: Method) -> Method:
    """Check that a method has the name of a hook. A hook works without this decorator too.

    Args:
        method: A method of an algorithm.

    Raises:
        InputError: `Algorithm` has no hook of that name.

    Example:
        @fedbench.hook
        def update_server(self, server): ...
    """
    if method.__name__ not in HOOK_NAMES:
        raise InputError(f"{method.__qualname__}: {unknown('hook', method.__name__, HOOK_NAMES)}")
    return method


class BoundHooks(Algorithm):
    """An algorithm as the engine sees it: its hooks, and none of its options or helpers.

    Attributes:
        overrides: The hooks that differ from FedAvg's, by name.
        parts: The objects that the hooks belong to. Only a composition has more than one.
    """

    def __init__(
        self, overrides: Mapping[str, Callable[..., Any]], parts: Sequence[Algorithm]
    ) -> None:
        self.overrides = overrides
        self.parts = parts
        vars(self).update(overrides)


def overridden_hooks(algorithm: Algorithm) -> dict[str, Callable[..., Any]]:
    if isinstance(algorithm, BoundHooks):
        return dict(algorithm.overrides)
    overrides = {}
    for name in HOOK_NAMES:
        is_default = getattr(type(algorithm), name) is getattr(Algorithm, name)
        if name in vars(algorithm) or not is_default:
            overrides[name] = getattr(algorithm, name)
    return overrides


def own_hooks(algorithm: Algorithm) -> set[str]:
    """Return the names of the hooks that make it train otherwise than FedAvg."""
    return overridden_hooks(algorithm).keys() - _DESCRIPTIVE_HOOKS
