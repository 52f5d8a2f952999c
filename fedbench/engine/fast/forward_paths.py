"""The fast paths that change only the model's forward pass.

Each takes a worker and gives a faster one, which is valid until its context ends.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedbench.engine.client import ClientWorker
from fedbench.engine.fast.small_maps import as_matrix_products
from fedbench.engine.messages import ClientInput

MAX_COMPILES = 256


@contextmanager
def small_maps(worker: ClientWorker, _: Sequence[ClientInput]) -> Iterator[ClientWorker]:
    with as_matrix_products(worker.model.module):
        yield worker


@contextmanager
def channels_last(worker: ClientWorker, _: Sequence[ClientInput]) -> Iterator[ClientWorker]:
    """Layers keep their input's layout. Weights keep theirs, which plug-ins may rely on."""
    inner = worker.trainer.forward

    def forward(images: Tensor) -> Tensor:
        return inner(images.contiguous(memory_format=torch.channels_last))

    with ExitStack() as hooks:
        for layer in worker.model.module.modules():
            if isinstance(layer, nn.MaxPool2d) and not layer.return_indices:
                hooks.enter_context(layer.register_forward_hook(_keep_gradient_layout))
        yield ClientWorker(replace(worker.trainer, forward=forward))


@contextmanager
def compiled(worker: ClientWorker, samples: Sequence[ClientInput]) -> Iterator[ClientWorker]:
    """It serves the samples' batch sizes alone, so that a process seldom compiles again."""
    eager, module = worker.trainer.forward, worker.model.module
    sizes = {len(sample.indices) for sample in samples}
    options: dict[str, Any] = {"fallback_random": True}  # Dropout then draws eager's masks.
    fast = torch.compile(partial(_call, eager), fullgraph=True, dynamic=False, options=options)

    def forward(images: Tensor) -> Tensor:
        return (fast if module.training and len(images) in sizes else eager)(images)

    with torch._dynamo.config.patch(recompile_limit=MAX_COMPILES):
        yield ClientWorker(replace(worker.trainer, forward=forward))


def _keep_gradient_layout(_: nn.Module, inputs: object, out: Tensor) -> Tensor:
    """A flatten after pooling sends back the other layout. These views undo that, at no cost."""
    if out.ndim != 4 or out.is_contiguous():
        return out
    pixels = out.permute(0, 2, 3, 1)
    return pixels.flatten().view(pixels.shape).permute(0, 3, 1, 2)


def _call(forward: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return forward(images)
