"""An attack on one run: who attacks, the examples that they spoil, and the updates that they forge.

An attack wraps the run's loader and its executor, so no algorithm and no fast path knows of it.
It keeps no state: all that it does follows from the seed and the round.

Under an algorithm's `encode`, the attackers' visits are computed twice, and counted once. A trigger
must go through the frozen layers, so a run with one does not use cached features.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from fedbench.data.dataset import Dataset, Indices
from fedbench.data.partitions.partition import Partition
from fedbench.engine.batches import BatchLoader, in_batches, send_labels
from fedbench.engine.client import ClientWorker
from fedbench.engine.executors import CohortExecutor, CohortInputs, SizedIterable
from fedbench.engine.messages import ClientInput, ClientResult, PredictionInput, PredictionResult
from fedbench.engine.unlabelled import Holdings
from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.hooks.attack import AttackSetting, Coalition, attack_hooks
from fedbench.hooks.client import Pipeline
from fedbench.metrics.catalog import ATTACK_SUCCESS
from fedbench.metrics.predictions import Mask
from fedbench.registry.attacks import build_attack
from fedbench.registry.entry import ATTACKERS_OPTION, Entry, count_attackers
from fedbench.spec.recipe import PLAIN_PREPROCESSING, Train
from fedbench.utils.errors import InputError, unknown
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.randomness import generator_states, reseed, restoring_generators
from fedbench.utils.tensors import Tensors


def choose_attackers(seed: int, clients: int, share: float) -> list[int]:
    """The attackers of a smaller share are among those of a larger one."""
    count = count_attackers(share, clients)
    if count == 0:
        raise InputError(f"is none of the {clients} clients; raise it", ATTACKERS_OPTION)
    if count == clients:
        raise InputError(f"leaves none of the {clients} clients honest; lower it", ATTACKERS_OPTION)
    return sorted(seeded_rng(seed, "attackers").permutation(clients)[:count].tolist())


class ActiveAttack:
    """An attack, with the attackers of one run."""

    def __init__(
        self,
        entry: Entry,
        options: Mapping[str, Any],
        algorithm: Algorithm,
        data: Dataset,
        partition: Partition,
        train: Train,
        seed: int,
    ) -> None:
        self.attack = build_attack(entry, options)
        self.hooks = attack_hooks(type(self.attack))
        self.attackers = choose_attackers(seed, len(partition), options[ATTACKERS_OPTION])
        self.seed = seed
        self._data = data
        # An attacker cannot spoil a label that it lacks, or an example that the server has.
        self._labelled = Holdings.draw(partition, train, seed).labelled
        self.setting = AttackSetting(
            classes=data.classes,
            clients=len(partition),
            attackers=len(self.attackers),
            cohort_size=train.clients_per_round or len(partition),
            is_asynchronous="asynchrony" in own_hooks(algorithm),
            input_form=data.task.modality.form,
            train=train.with_defaults(PLAIN_PREPROCESSING).model_dump(),
            _task=data.task,
            _sends_updates=not any(extra.replaces_update for extra in algorithm.extras().values()),
        )

    def forges_among(self, clients: int) -> bool:
        """If an algorithm makes other clients than the partition's, none of them is an attacker."""
        return "forge" in self.hooks and clients == len(self._labelled)

    def poisoned(self, held_labels: Indices) -> tuple[Indices, Mask]:
        """Return all training labels, and which examples have the trigger."""
        has_trigger = np.zeros(len(held_labels), bool)
        if "poison" not in self.hooks:
            return held_labels, has_trigger
        labels = held_labels.copy()
        for client in self.attackers:
            rows = self._labelled[client]
            rng = seeded_rng(self.seed, "poison", client)
            with restoring_generators(torch.device("cpu")):
                reseed(self.seed, "poison", client)
                returned = self.attack.poison(labels[rows], rng, self.setting)
            if isinstance(returned, tuple) != ("trigger" in self.hooks):
                raise InputError(
                    "poison must return (labels, marked examples) if the attack has a trigger, "
                    "and the labels alone if it has none"
                )
            if isinstance(returned, tuple):
                returned, is_marked = returned
                has_trigger[rows] = _checked_mask(is_marked, len(rows))
            labels[rows] = self._checked_labels("poison", returned, len(rows))
        return labels, has_trigger

    def targets(self) -> tuple[Indices, Indices]:
        """Return the test examples that measure the success, and the answer wanted for each."""
        labels = self._data.y_test
        if "goal" not in self.hooks:
            return np.arange(0), labels[:0]
        self.setting.require_single_labels()
        returned = self.attack.goal(labels.copy(), self.setting)
        wanted = self._checked_labels("goal", returned, len(labels))
        rows = np.flatnonzero(wanted != labels)
        if len(rows) == 0:
            raise InputError(
                "wants the true class of every test example, so it has no success to measure; "
                "choose another target"
            )
        return rows, wanted[rows]

    def _checked_labels(self, hook: str, returned: Any, count: int) -> Indices:
        name = f"the result of {hook}"
        if returned is None:
            raise InputError(f"{hook} returns nothing; return the labels")
        task = self._data.task
        labels = task.labels_of(name, np.asarray(returned), count)
        task.check_classes(name, labels, self._data.num_classes)
        return labels

    def triggered(self, inputs: Tensor) -> Tensor:
        if "trigger" not in self.hooks:
            return inputs
        undrawn = generator_states(inputs.device)
        marked = self.attack.trigger(inputs.clone(), self.setting)
        if not torch.is_tensor(marked) or marked.shape != inputs.shape:
            raise TypeError("trigger must return a tensor with the shape of its inputs")
        if generator_states(inputs.device) != undrawn:
            raise RuntimeError(
                "trigger draws random numbers, so its mark changes at each call; for a random "
                "pattern, draw from torch.Generator().manual_seed(0)"
            )
        return marked.to(inputs)


def _checked_mask(returned: Any, count: int) -> Mask:
    mask = np.asarray(returned)
    if mask.dtype != bool or mask.shape != (count,):
        raise InputError("poison must mark examples by an array with True or False for each")
    return mask


class PoisonedLoader(BatchLoader):
    """A loader that gives the attackers' examples as they spoiled them, to whoever holds them.

    Its last test batches are the attack's targets, with the trigger and the wanted labels.
    """

    def __init__(self, honest: BatchLoader, attack: ActiveAttack) -> None:
        vars(self).update(vars(honest))
        self._honest = honest
        self._attack = attack
        self.train_labels, self._has_trigger = attack.poisoned(honest.train_labels)
        rows, self.wanted_labels = attack.targets()
        self._wanted_by_batch = in_batches(self.wanted_labels, self.evaluation_size)
        self.test_batches = honest.test_batches + in_batches(rows, self.evaluation_size)
        self.target_batches = range(len(honest.test_batches), len(self.test_batches))

    @property
    def has_trigger(self) -> bool:
        return "trigger" in self._attack.hooks

    def server_batch(self, chosen: Indices, rng: Generator) -> tuple[Tensor, Tensor]:
        return self._honest.server_batch(chosen, rng)

    def view(self, chosen: Indices, rng: Generator, augment: Pipeline | None = None) -> Tensor:
        return self._marked(super().view(chosen, rng, augment), chosen)

    def plain_view(self, chosen: Indices) -> Tensor:
        return self._marked(super().plain_view(chosen), chosen)

    def test_batch(self, index: int, client: int | None = None) -> tuple[Tensor, Tensor]:
        inputs, labels = super().test_batch(index, client)
        if index not in self.target_batches:
            return inputs, labels
        wanted = self._wanted_by_batch[index - self.target_batches.start]
        return self._attack.triggered(inputs), send_labels(wanted, self._device)

    def _augmented(
        self, chosen: Indices, all_labels: Indices, rng: Generator
    ) -> tuple[Tensor, Tensor]:
        inputs, labels = super()._augmented(chosen, all_labels, rng)
        return self._marked(inputs, chosen), labels

    def _marked(self, inputs: Tensor, chosen: Indices) -> Tensor:
        places = np.flatnonzero(self._has_trigger[chosen])
        if len(places) == 0:
            return inputs
        rows = torch.from_numpy(places).to(self._device, non_blocking=True)
        return inputs.index_copy(0, rows, self._attack.triggered(inputs[rows]))


class AttackSuccess:
    """One evaluation's `attack_success`. Over the clients' own models, it is the mean."""

    def __init__(self, loader: BatchLoader) -> None:
        """It has no `batches` to score unless the run's attack has a goal."""
        self._task = loader.task
        self._total = 0.0
        self._shares = 0
        self.batches = range(0)
        if isinstance(loader, PoisonedLoader):
            self.batches = loader.target_batches
            self._wanted_labels = loader.wanted_labels

    def add(self, outputs: NDArray[np.float32], share: int) -> None:
        predictions = self._task.predictions(self._wanted_labels, outputs)
        self._total += share * float(predictions.share_right.mean())
        self._shares += share

    def metrics(self) -> dict[str, float]:
        if not self._shares:
            return {}
        return {ATTACK_SUCCESS.column: self._total / self._shares}


class WithForgeries:
    """The executor that trains a cohort's attackers first, and lets them forge their updates.

    A forged update still passes through the algorithm's `encode`. That is the form which the server
    accepts: it can reject a message that is longer than top-k's, or larger than DP-FedAvg's bound.
    """

    def __init__(
        self, executor: CohortExecutor, attack: ActiveAttack, worker: ClientWorker
    ) -> None:
        self._executor = executor
        self._attack = attack
        self._worker = worker

    def predict(self, request: PredictionInput) -> PredictionResult:
        return self._executor.predict(request)

    def train(self, inputs: SizedIterable[ClientInput]) -> Iterator[ClientResult]:
        assert isinstance(inputs, CohortInputs)  # It names the clients without loading them.
        attackers = set(self._attack.attackers)
        hostile_clients = [client for client in inputs.cohort if client in attackers]
        if not hostile_clients:
            yield from self._executor.train(inputs)
            return
        honest_clients = [client for client in inputs.cohort if client not in attackers]
        honest = _HonestClients(self._executor, replace(inputs, cohort=honest_clients))
        hostile_inputs = list(replace(inputs, cohort=hostile_clients))

        forged_results = iter(self._forged_results(hostile_inputs, honest))
        honest_results = honest.results()
        for client in inputs.cohort:
            yield next(forged_results if client in attackers else honest_results)
        for _ in honest_results:  # An executor may check its processes after the last result.
            pass

    def _forged_results(
        self, inputs: list[ClientInput], honest: "_HonestClients"
    ) -> list[ClientResult]:
        # A visit changes its state in place, and an encoded one is made again below.
        first_inputs = [
            replace(client_input, state=client_input.state.copy(), skips_encoding=True)
            for client_input in inputs
        ]
        results = _kept(self._executor.train(first_inputs))
        forgeries = self._forgeries(inputs, results, honest)
        if not self._worker.is_encoded:
            return [
                result.with_parts(parts) for result, parts in zip(results, forgeries, strict=True)
            ]
        # `encode` may use anything of its visit, which is over. The same input gives it again.
        second_inputs = [
            replace(client_input, forgery=parts)
            for client_input, parts in zip(inputs, forgeries, strict=True)
        ]
        return _kept(self._executor.train(second_inputs))

    def _forgeries(
        self, inputs: list[ClientInput], results: list[ClientResult], honest: "_HonestClients"
    ) -> list[Tensors]:
        """Return, for each attacker, the parts of its message that the attack replaces."""
        model = self._worker.model
        round_index = inputs[0].round_index

        def honest_updates() -> Tensor:
            if self._attack.setting.is_asynchronous:
                raise RuntimeError(
                    "clients leave one by one in an asynchronous run, so there are no honest "
                    "updates to see; refuse setting.is_asynchronous in check_setting"
                )
            with restoring_generators(model.device), torch.enable_grad():
                return self._updates_of(honest.kept_results())

        uploads = {}
        for name in results[0].uploads:
            uploads[name] = torch.stack([result.uploads[name] for result in results])
        coalition = Coalition(
            updates=self._updates_of(results),
            uploads=dict(uploads),
            received=torch.stack(list(map(self._received, inputs, results))),
            clients=[client_input.client for client_input in inputs],
            cohort_size=len(inputs) + len(honest),
            round=round_index,
            split=model.split,
            honest_updates=honest_updates,
        )
        with restoring_generators(model.device), torch.no_grad():
            reseed(self._attack.seed, "forge", round_index, inputs[0].client)
            returned = self._attack.attack.forge(coalition)
        parts = _checked_parts(returned, {"update": coalition.updates, **uploads})
        return [
            {name: rows[row].clone() for name, rows in parts.items()} for row in range(len(inputs))
        ]

    def _received(self, client_input: ClientInput, result: ClientResult) -> Tensor:
        """Return the weights that the update starts from: the chosen model's, cut to its part."""
        weights = client_input.other_models.get(result.server_model, client_input.weights)
        chosen = replace(client_input, weights=weights, other_models={})
        return self._worker.with_chosen_model(chosen).weights["parameters"]

    def _updates_of(self, results: Sequence[ClientResult]) -> Tensor:
        """Stack the updates, without the values that stay with their clients."""
        model = self._worker.model
        updates = model.weights.new_empty(len(results), len(model.weights))
        for row, result in zip(updates, results, strict=True):
            model.zero_local_part(row.copy_(result.update))
        return updates


def _checked_parts(returned: Any, honest_parts: Tensors) -> Tensors:
    """Give each part that `forge` returned a row for each attacker."""
    if not isinstance(returned, Mapping):
        returned = {"update": returned}
    parts = {}
    for name, values in returned.items():
        if name not in honest_parts:
            raise ValueError(f"forge returns an {unknown('part', name, honest_parts)}")
        shape = honest_parts[name].shape
        if not torch.is_tensor(values) or values.shape not in (shape, shape[1:], (1, *shape[1:])):
            raise TypeError(
                f"forge must return the {name} as a tensor of shape {tuple(shape)}, or as one row"
            )
        parts[name] = values.detach().to(honest_parts[name]).expand(shape)
    return parts


def _kept(results: Iterator[ClientResult]) -> list[ClientResult]:
    """An executor reuses a result's memory for the next. The clock has yet to time these."""
    return [replace(result.copy(), passes=result.passes) for result in results]


class _HonestClients:
    """The other clients of a cohort. They are held in memory only if the attack looks at them."""

    def __init__(self, executor: CohortExecutor, inputs: CohortInputs) -> None:
        self._executor = executor
        self._count = len(inputs)
        self._results: list[ClientResult] | None = None
        # Making the first input fixes the broadcast, before an attacker's reply can change it.
        unread = iter(inputs)
        self._inputs = chain(list(islice(unread, 1)), unread)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[ClientInput]:
        return self._inputs

    def kept_results(self) -> list[ClientResult]:
        if self._results is None:
            self._results = _kept(self.results())
        return self._results

    def results(self) -> Iterator[ClientResult]:
        if self._results is not None:
            yield from self._results
        elif self._count:
            yield from self._executor.train(self)
