"""One step on a few training images, by which a fast path is checked against eager PyTorch."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedbench.engine.client import ClientWorker
from fedbench.engine.messages import ClientInput
from fedbench.hooks.algorithm import Algorithm
from fedbench.utils.hashing import seeded_rng
from fedbench.utils.randomness import reseed
from fedbench.utils.tensors import Tensors

# As a share of a vector's norm, this is far above rounding and far below a wrong layout or mask.
TOLERANCE = {"fp32": 0.02, "bf16": 0.25, "fp16": 0.25}
# Another name would draw other images, and so might change which paths a resumed run takes.
_PURPOSE = "rehearsal"


class Unsupported(Exception):
    """A run cannot take a fast path. The message says why."""


class ParityCheck:
    def __init__(self, eager: ClientWorker, given: ClientInput, *, with_algorithm: bool) -> None:
        """`given` has the images of one step. Without the algorithm, the step is FedAvg's."""
        self.given, self._with_algorithm = given, with_algorithm
        self._expected = self._outputs(eager)

    def check(self, worker: ClientWorker) -> None:
        tolerance = TOLERANCE[worker.trainer.recipe.precision]
        for name, values in self._outputs(worker).items():
            expected = self._expected[name]
            size = expected.norm()
            if size.isfinite() and not (values - expected).norm() <= tolerance * size:
                raise Unsupported(f"its {name} differ from the eager ones")

    def draws_at_random(self, worker: ClientWorker) -> bool:
        """Whether a step uses torch's generator, as dropout does."""
        is_gpu = worker.model.device.type == "cuda"
        state = torch.cuda.get_rng_state if is_gpu else torch.get_rng_state
        self._gradient(worker)
        after = state()
        reseed(worker.trainer.seed, _PURPOSE)
        return not torch.equal(after, state())

    def _outputs(self, worker: ClientWorker) -> Tensors:
        if not self._with_algorithm:
            worker = ClientWorker(replace(worker.trainer, algorithm=Algorithm()))
        return {"logits": self._logits(worker), "gradients": self._gradient(worker)}

    def _logits(self, worker: ClientWorker) -> Tensor:
        trainer, examples = worker.trainer, self.given.indices
        worker.model.load(self.given.weights)
        worker.model.module.eval()
        reseed(trainer.seed, _PURPOSE)
        examples = np.resize(examples, max(2, len(examples)))  # One image suits any layout.
        images = trainer.loader.training_batch(examples, seeded_rng(0, _PURPOSE)).images
        with torch.no_grad():
            return trainer.logits(images)

    def _gradient(self, worker: ClientWorker) -> Tensor:
        trainer, given = worker.trainer, self.given
        with (active := worker.begin_visit(given)) as visit:
            worker.model.module.train()
            reseed(trainer.seed, _PURPOSE)
            visit.lr, rng = trainer.recipe.lr, seeded_rng(0, _PURPOSE)
            trainer.step(visit, given.indices, rng, active.optimizer, active.loss_scale)
            return visit.gradient.clone()
