"""Aligned copies of parameters, for the GPU kernels that read 16 bytes at a time.

The flat vector has no padding, since hooks see it. So one parameter of an odd length, such as
Swin's table of biases, shifts all that follow, and their layers would take slower kernels.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from fedbench.engine.client import ClientWorker
from fedbench.engine.messages import ClientInput

ALIGNMENT = 16


def misaligned_layers(worker: ClientWorker) -> list[nn.Module]:
    # Mixed precision already copies the weights of the other two.
    is_mixed = worker.trainer.recipe.precision in ("bf16", "fp16")
    kinds = (nn.LayerNorm,) if is_mixed else (nn.LayerNorm, nn.Linear, nn.Conv2d)
    return [
        layer
        for layer in worker.model.module.modules()
        # A user's own layer might write to its weights, and so to the copies.
        if isinstance(layer, kinds) and type(layer).__module__.startswith(("torch.", "timm."))
        if not layer._forward_pre_hooks and not layer._forward_hooks
        if any(each.data_ptr() % ALIGNMENT for each in layer.parameters(recurse=False))
    ]


@contextmanager
def aligned(worker: ClientWorker, _: Sequence[ClientInput]) -> Iterator[ClientWorker]:
    with ExitStack() as hooks:
        for layer in misaligned_layers(worker):
            hooks.enter_context(layer.register_forward_pre_hook(_show_copies))
            hooks.enter_context(layer.register_forward_hook(_hide_copies, always_call=True))
        yield worker


def _show_copies(layer: nn.Module, _: object) -> None:
    """An attribute hides the parameter of that name. The compiler aligns its own inputs."""
    if not torch.compiler.is_compiling():
        for name, parameter in layer.named_parameters(recurse=False):
            vars(layer)[name] = parameter.clone()


def _hide_copies(layer: nn.Module, *arguments: object) -> None:
    if not torch.compiler.is_compiling():
        for name, _ in layer.named_parameters(recurse=False):
            vars(layer).pop(name, None)
