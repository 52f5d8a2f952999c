"""A rough estimate of the time, memory and disk that a sweep's missing trials and runs need.

probe.py times a few steps of each model. This file counts how many images, steps and visits each
run has left, multiplies them by those costs, and divides the sum among the cores or GPUs.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import psutil
import torch

from fedbench.engine import hardware, optimizers
from fedbench.engine.fast.feature_cache import FeatureCache
from fedbench.engine.fast.frozen_features import AUGMENTED, needed_hashes
from fedbench.engine.forks import can_fork
from fedbench.engine.pixels import MEMORY_SHARE, is_uploaded
from fedbench.engine.unlabelled import Holdings
from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.probe import Costs, Probed, has_trigger, hooks_of_attack, probe
from fedbench.experiments.scheduler import features_key
from fedbench.experiments.sweep import Sweep
from fedbench.hooks.algorithm import Algorithm, own_hooks
from fedbench.registry.binding import build_algorithm
from fedbench.spec.recipe import Augment
from fedbench.store.checkpoint import are_held
from fedbench.utils.hashing import seeded_rng

MAX_PROBING_SECONDS = 30
FLOAT_BYTES = 4
WORKER_BYTES = 450e6  # Python, torch and timm take this much in each worker, besides shared memory.
# These are the gradient, the server's copy, the update and a step's temporaries.
VECTORS_IN_TRAINING = 5
# A probe calls these hooks. They may cost time or fail, so an algorithm with one is probed alone.
PROBED_HOOKS = {
    "compute_gradient",
    "adjust_gradient",
    "arrange",
    "extras",
    "frozen_tensors",
    "local_tensors",
}


@dataclass
class Estimate:
    seconds: float = 0.0
    tuning_seconds: float = 0.0  # This is the trials' part of `seconds`.
    memory: float = 0.0  # The host's memory, or that of each GPU.
    disk: float = 0.0
    guessed_runs: int = 0  # There was no time to probe their models.
    problems: list[str] = field(default_factory=list)
    feature_images: int = 0  # The frozen layers are still to be computed for this many images.
    is_slowed_by_augmentation: bool = False
    seconds_by_run_id: dict[str, float] = field(default_factory=dict)


class _RunNeeds(NamedTuple):
    seconds: float  # On one core or one GPU.
    processes: int  # The run can keep this many busy.
    memory: float  # For each of those processes.
    server_memory: float  # Only the first of them holds this too.


def estimate(sweep: Sweep, *, only_flips: bool = False) -> Estimate:
    """With `only_flips`, runs with frozen layers count as if they had no other augmentation."""
    runs = [run for run in sweep.missing if run.run_id not in sweep.copied_from]
    # A study trains one trial at a time, so it counts as one long run.
    jobs = [(run, 0) for run in runs] + sweep.trials_left

    result = Estimate()
    prober = _Prober(sweep, result)
    needs = []
    needs_of_studies = []
    runs_with_features: dict[object, tuple[PlannedRun, Probed]] = {}
    for run, trials in jobs:
        if only_flips and run.frozen:
            run = _with_only_flips(run)
        algorithm = build_algorithm(run.algorithm.entry, run.algorithm.options)
        probed = prober.costs_of(run, algorithm)
        if probed is None:
            continue
        if probed.features_folder and not trials:  # The trials use the runs' features.
            runs_with_features.setdefault(features_key(run), (run, probed))
        if probed.why_no_features == AUGMENTED:
            result.is_slowed_by_augmentation = True
        if trials:
            rounds = trials * run.train_until_finished.rounds
            needs_of_studies.append(_needs_of(run, rounds, algorithm, probed.costs, sweep))
        else:
            rounds = run.train_until_finished.rounds - sweep.states[run.run_id].rounds_done
            needs.append(_needs_of(run, rounds, algorithm, probed.costs, sweep))
            result.seconds_by_run_id[run.run_id] = needs[-1].seconds

    # A slot is a GPU, or the cores of one run. Any more workers than slots only take turns.
    if sweep.device == "cuda":
        slots = hardware.gpus()
    else:
        threads = max((run.train.threads for run in runs), default=1)
        slots = max(1, hardware.cores() // threads)
    busy_slots = min(slots, max(sweep.workers, 1))
    result.tuning_seconds = _wall_seconds(needs_of_studies, busy_slots)
    result.seconds = result.tuning_seconds + _wall_seconds(needs, busy_slots)
    result.memory = max(_peak_memory(needs, sweep), _peak_memory(needs_of_studies, sweep))
    result.disk = sweep.output.checkpoint_bytes(sweep.missing, sweep.workers)
    result.disk += _stored_bytes(sweep.missing)

    # A backbone's cache finds an image by its content, so datasets share what they have in common.
    counted_by_backbone: dict[object, set[int]] = defaultdict(set)
    for run, probed in runs_with_features.values():
        assert probed.features_folder
        hashes = needed_hashes(run.data, run.train)
        positions = FeatureCache(probed.features_folder, hashes).missing(hashes)
        # One probe serves all seeds, though each draws its own random backbone.
        counted = counted_by_backbone[probed.features_folder, run.frozen_weights_seed]
        new_hashes = set(hashes[positions].tolist()) - counted
        counted.update(new_hashes)
        images = len(new_hashes)
        result.feature_images += images
        result.seconds += images * probed.costs.feature_image / slots
        result.disk += images * probed.costs.feature_bytes
    return result


class _Prober:
    """It probes each kind of run once, while time lasts, and notes in `result` what it missed."""

    def __init__(self, sweep: Sweep, result: Estimate) -> None:
        self._sweep = sweep
        self._result = result
        self._deadline = time.monotonic() + MAX_PROBING_SECONDS
        self._probes: dict[object, Probed | None] = {}  # None stands for a probe that failed.
        self._features_keys: set[object] = set()

    def costs_of(self, run: PlannedRun, algorithm: Algorithm) -> Probed | None:
        # A frozen backbone's features may be most of the cost, and only a probe counts them.
        has_new_features = bool(run.frozen) and features_key(run) not in self._features_keys
        if has_new_features:
            self._features_keys.add(features_key(run))
        key = _cost_key(run, algorithm)
        if key not in self._probes:
            measured = [astuple(probed.costs) for probed in self._probes.values() if probed]
            if measured and not has_new_features and time.monotonic() >= self._deadline:
                self._result.guessed_runs += 1
                return Probed(Costs(*np.mean(measured, axis=0)))
            self._probes[key] = self._probe(run)
        return self._probes[key]

    def _probe(self, run: PlannedRun) -> Probed | None:
        try:
            return probe(run, self._sweep.device, self._sweep.fast)
        except (Exception, SystemExit) as error:  # The error most likely comes from a plug-in.
            labels = run.record.labels
            self._result.problems.append(
                f"{labels.architecture} + {labels.algorithm} failed in a trial step, and is "
                f"not counted: {type(error).__name__}: {error}"
            )
            return None


def _cost_key(run: PlannedRun, algorithm: Algorithm) -> object:
    """Runs with equal keys have the same costs."""
    recipe = run.train.model_dump_json(exclude={"rounds", "lr", "local_epochs", "eval_every"})
    key: list[object] = [id(run.model), recipe]
    if run.frozen:  # These decide whether features can be cached.
        key += [run.data.x_train.shape[1:], run.partition.styles is None, has_trigger(run)]
    if own_hooks(algorithm) & PROBED_HOOKS:
        key.append(run.algorithm.entry.name)
    return tuple(key)


def _with_only_flips(run: PlannedRun) -> PlannedRun:
    changes = {"augment": Augment(flip=run.train.augment.flip), "mixup": 0, "cutmix": 0}
    return replace(run, train=run.train.model_copy(update=changes))


def _needs_of(
    run: PlannedRun, rounds: int, algorithm: Algorithm, costs: Costs, sweep: Sweep
) -> _RunNeeds:
    train = run.train
    sizes = _client_sizes(run, algorithm)
    cohort_size = min(train.clients_per_round or len(sizes), len(sizes))

    visits = [train.images(n) * costs.training_image + train.steps(n) * costs.step for n in sizes]
    visit_seconds = costs.visit + float(np.mean(visits))
    if run.record.server_models > 1:  # A client rates each model on its own examples.
        visit_seconds += run.record.server_models * float(np.mean(sizes)) * costs.test_image
    seconds = rounds * _visits_a_round(run, cohort_size, len(sizes)) * visit_seconds
    test_passes = math.ceil(rounds / train.eval_every) + 1  # One more measures the activations.
    test_passes *= _passes_an_evaluation(run, algorithm, len(sizes))
    seconds += test_passes * len(run.data.y_test) * costs.test_image

    vectors = VECTORS_IN_TRAINING + len(optimizers.state_vectors(train))
    memory: float = FLOAT_BYTES * (run.model.parameters + vectors * run.model.trained_parameters)
    memory += min(train.images_at_once, max(sizes)) * costs.activation_bytes
    if sweep.device == "cpu":
        memory += WORKER_BYTES
        if run.frozen and run.model.weights:  # A worker keeps an untouched backbone for its runs.
            memory += FLOAT_BYTES * run.model.parameters
        if are_held(len(sizes), run.client_bytes):
            memory += len(sizes) * run.client_bytes
    else:
        size = run.data.x_train.nbytes + run.data.x_test.nbytes
        if is_uploaded(size, torch.device(sweep.device), MEMORY_SHARE / sweep.runs_on_a_gpu):
            memory += size

    trains_clients_in_forks = sweep.workers and can_fork(sweep.device, train.threads)
    leave_alone = run.record.is_asynchronous and run.scenario is not None
    processes = cohort_size if trains_clients_in_forks and not leave_alone else 1
    server_memory = run.server_bytes
    if "forge" in hooks_of_attack(run):  # It may hold a cohort's results, and a stack of them.
        server_memory += cohort_size * (2 * FLOAT_BYTES * run.model.trained_parameters)
    return _RunNeeds(seconds, processes, memory, server_memory)


def _client_sizes(run: PlannedRun, algorithm: Algorithm) -> list[int]:
    """Count the examples that each client trains on. A plain visit uses those with labels."""
    partition = run.validation.split.clients if run.validation else run.partition
    seed = run.record.training_seed
    holdings = Holdings.draw(partition, run.train, seed)
    owned = [examples.copy() for examples in holdings.labelled]
    return list(map(len, algorithm.arrange(owned, seeded_rng(seed, "arrange"))))


def _visits_a_round(run: PlannedRun, cohort_size: int, clients: int) -> float:
    """Lost visits are trained too. An asynchronous round sends others in their place."""
    if run.scenario is None:
        return cohort_size
    keys = run.scenario.keys
    if run.record.is_asynchronous:
        return cohort_size / (1 - keys.dropout)
    return min(cohort_size, max(1, keys.availability * clients))


def _passes_an_evaluation(run: PlannedRun, algorithm: Algorithm, clients: int) -> int:
    keeps_models = bool(own_hooks(algorithm) & {"local_tensors", "personalise"})
    passes = min(clients, run.record.server_models)
    if (keeps_models and run.record.has_private_models) or run.partition.styles is not None:
        passes = clients
    if "goal" in hooks_of_attack(run):  # Its success needs a pass over most test examples.
        passes *= 2
    return passes


def _wall_seconds(needs: Sequence[_RunNeeds], slots: int) -> float:
    """The runs share the slots evenly, but the sweep takes at least as long as its longest run."""
    if not needs:
        return 0.0
    processes = sum(run.processes for run in needs)
    shared_evenly = sum(run.seconds for run in needs) / min(slots, processes)
    longest = max(run.seconds / min(slots, run.processes) for run in needs)
    return max(shared_evenly, longest)


def _peak_memory(needs: Sequence[_RunNeeds], sweep: Sweep) -> float:
    processes = sum(run.processes for run in needs)
    largest = max((run.memory for run in needs), default=0)
    at_once = sweep.runs_on_a_gpu if sweep.device == "cuda" else max(sweep.workers, 1)
    servers = sorted((run.server_memory for run in needs), reverse=True)
    memory = min(at_once, processes) * largest + sum(servers[:at_once])
    if sweep.device == "cuda":
        return memory
    this_process: int = psutil.Process().memory_info().rss
    return this_process + memory


def _stored_bytes(runs: Sequence[PlannedRun]) -> int:
    """Return the size of the final weights, plus the staged pixels that are not in the cache."""
    trained_parameters = 0
    frozen_parameters = {}  # Runs with the same frozen weights store them once.
    pixel_bytes = {}
    for run in runs:
        model = run.model
        trained_parameters += model.trained_parameters
        frozen_parameters[run.frozen_weights_key] = model.parameters - model.trained_parameters
        if not run.data.images.file:
            pixel_bytes[run.data.digest] = run.data.x_train.nbytes + run.data.x_test.nbytes
    parameters = trained_parameters + sum(frozen_parameters.values())
    return FLOAT_BYTES * parameters + sum(pixel_bytes.values())
