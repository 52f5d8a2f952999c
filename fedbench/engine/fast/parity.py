"""One step on a few training images, by which a fast path is checked against eager PyTorch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedbench.engine.client import ClientWorker, Executor
from fedbench.engine.messages import ClientInput
from fedbench.hooks.algorithm import Algorithm
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.randomness import reseed
from fedbench.utils.tensors import Tensors

# As a share of a vector's norm, this is far above rounding and far below a wrong layout or mask.
TOLERANCE = {"fp32": 0.02, "tf32": 0.1, "bf16": 0.25, "fp16": 0.25}
# Rounding alone moves the gradient of a pretrained ResNet-50 by 2% on a few small images. So a path
# may also differ by a few times what a change in the weights' last digit does.
TIMES_ROUNDING, LAST_DIGIT = 3, 2e-7
# Another name would draw other images, and so might change which paths a resumed run takes.
_PURPOSE = "rehearsal"


class Unsupported(Exception):
    """A run cannot take a fast path. The message says why."""


class Differs(Unsupported):
    """The path ran, and gave other numbers."""


class ParityCheck:
    def __init__(
        self, eager: ClientWorker, samples: Sequence[ClientInput], *, with_algorithm: bool
    ) -> None:
        """Each sample has the images of one step. Without the algorithm, the step is FedAvg's."""
        self.samples, self._with_algorithm, self._eager = samples, with_algorithm, eager
        self._tolerance = TOLERANCE[eager.trainer.recipe.precision]
        self._expected = [self._outputs(eager, sample) for sample in samples]

    def check(self, executor: Executor) -> None:
        """All the executor's workers step at once, so this also shows that they fit in memory."""
        copies = executor.parallelism
        for sample, expected in zip(self.samples, self._expected, strict=True):
            for outputs in list(executor.map(self._outputs, [sample] * copies, copies)):
                for name in outputs:
                    gap = _gap(outputs[name], expected[name])
                    if not (gap <= self._tolerance or gap <= self._with_rounding(sample, name)):
                        raise Differs(f"its {name} differ from the eager ones")

    def calls_forward(self, worker: ClientWorker) -> bool:
        """Whether a step does. One that needs the features runs the plain module instead."""
        calls = []

        def forward(images: Tensor) -> Tensor:
            calls.append(len(images))
            return worker.trainer.forward(images)

        self._gradient(ClientWorker(replace(worker.trainer, forward=forward)), self.samples[0])
        return bool(calls)

    def draws_at_random(self, worker: ClientWorker) -> bool:
        """Whether a step uses torch's generator, as dropout does."""
        is_gpu = worker.model.device.type == "cuda"
        state = torch.cuda.get_rng_state if is_gpu else torch.get_rng_state
        self._gradient(worker, self.samples[0])
        after = state()
        reseed(worker.trainer.seed, _PURPOSE)
        return not torch.equal(after, state())

    def _with_rounding(self, sample: ClientInput, name: str) -> float:
        """Rounding is measured on the eager worker, or a noisy path would excuse itself."""
        plain, nudged = (self._outputs(self._eager, each) for each in (sample, _nudged(sample)))
        rounding = min(_gap(nudged[name], plain[name]), self._tolerance)
        return self._tolerance + TIMES_ROUNDING * rounding

    def _outputs(self, worker: ClientWorker, given: ClientInput) -> Tensors:
        if not self._with_algorithm:
            worker = ClientWorker(replace(worker.trainer, algorithm=Algorithm()))
        return {"logits": self._logits(worker, given), "gradients": self._gradient(worker, given)}

    def _logits(self, worker: ClientWorker, given: ClientInput) -> Tensor:
        trainer, examples = worker.trainer, given.indices
        worker.model.load(given.weights)
        worker.model.module.eval()
        reseed(trainer.seed, _PURPOSE)
        examples = np.resize(examples, max(2, len(examples)))  # One image suits any layout.
        images = trainer.loader.training_batch(examples, seeded_rng(0, _PURPOSE)).images
        with torch.no_grad():
            return trainer.logits(images)

    def _gradient(self, worker: ClientWorker, given: ClientInput) -> Tensor:
        trainer = worker.trainer
        with (active := worker.begin_visit(given)) as visit:
            worker.model.module.train()
            reseed(trainer.seed, _PURPOSE)
            visit.lr, rng = trainer.recipe.lr, seeded_rng(0, _PURPOSE)
            trainer.step(visit, given.indices, rng, active.optimizer, active.loss_scale)
            return visit.gradient.clone()


def _gap(values: Tensor, expected: Tensor) -> float:
    """Return the distance as a share of the expected norm. An overflow in eager shows nothing."""
    size, distance = expected.norm(), (values - expected).norm()
    return float(distance / size) if size.isfinite() and distance != 0 else 0.0


def _nudged(given: ClientInput) -> ClientInput:
    weights = given.weights["parameters"].clone()
    weights[::2] *= 1 + LAST_DIGIT
    return replace(given, weights=given.weights | {"parameters": weights})
