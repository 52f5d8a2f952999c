"""The cost of each part of a run on this machine, measured on a few training steps."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fedbench.data.dataset import Dataset
from fedbench.data.partitions.partition import Partition
from fedbench.engine import hardware
from fedbench.engine.client import ClientWorker
from fedbench.engine.fast.fast_paths import FOR_CONVOLUTIONS, FastPaths
from fedbench.engine.messages import ClientInput, PredictionInput
from fedbench.experiments.planning.run_settings import PlannedRun
from fedbench.experiments.workers.job import Job
from fedbench.models.measures import saved_activation_bytes
from fedbench.store.folders import RunFolder
from fedbench.utils.hashing import seeded_rng

# CPU time is nearly linear in the number of images, so large ones are timed two at a time.
MAX_PIXELS_ON_A_CPU = 2 * 224 * 224
MAX_REPEATS, ENOUGH_SECONDS = 5, 0.1


@dataclass(frozen=True)
class Costs:
    """The measured costs of a run. All are in seconds, except `activation_bytes`."""

    training_image: float
    test_image: float
    step: float
    visit: float
    activation_bytes: int  # This is for one image.


def probe(run: PlannedRun, device_name: str, fast: tuple[str, ...]) -> Costs:
    """Time a few steps on training images, from random weights.

    Fast paths that take long to set up are left out.
    """
    device, (height, width) = torch.device(device_name), run.model.input_shape
    size = min(run.train.images_at_once, max(map(len, run.partition)))
    if device.type == "cpu":
        size = min(size, max(2, MAX_PIXELS_ON_A_CPU // (height * width)))
    pixels, labels = run.data.x_train[:size], run.data.y_train[:size]
    miniature = replace(
        run,
        data=Dataset(pixels, labels, pixels, labels, classes=run.data.classes),
        # `arrange` expects the real number of clients.
        partition=Partition([np.arange(size)] * len(run.partition)),
        model=replace(run.model, weights=None),
    )
    quick = tuple(name for name in fast if name in FOR_CONVOLUTIONS)
    with tempfile.TemporaryDirectory() as folder, hardware.repeatable(device, run.train.threads):
        job = Job.stage(miniature, RunFolder(Path(folder)), Path(folder), device_name, quick)
        federation = job.federation({})
        with FastPaths(job.setup, federation) as paths:
            return _measure(paths.worker, federation.largest_client_input(), size)


def _measure(worker: ClientWorker, given: ClientInput, size: int) -> Costs:
    trainer, model = worker.trainer, worker.model

    def seconds(action: Callable[[], object]) -> float:
        times: list[float] = []
        while len(times) < 2 or (len(times) < MAX_REPEATS and sum(times) < ENOUGH_SECONDS):
            started = time.perf_counter()
            action()
            torch.get_device_module(model.device).synchronize()
            times.append(time.perf_counter() - started)
        return float(np.median(times[1:]))  # The first call is a warm-up.

    def gradient() -> None:
        batch = trainer.loader.training_batch(np.arange(size), seeded_rng(0, "probe"))
        trainer.compute_gradient(visit, batch, None)

    active = worker.begin_visit(given)
    visit, optimizer, weights = active.visit, active.optimizer, model.snapshot()
    test_pass = PredictionInput(1, weights, None, range(trainer.loader.test_batch_count))
    model.module.train()
    return Costs(
        training_image=seconds(gradient) / size,
        step=seconds(lambda: trainer.update(visit, optimizer, None, 0.0)),
        # Sending the weights costs as much as loading them.
        visit=2 * seconds(lambda: worker.begin_visit(given)),
        test_image=seconds(lambda: worker.predict(test_pass)) / size,
        activation_bytes=saved_activation_bytes(model.module, trainer.loader.shape),
    )
