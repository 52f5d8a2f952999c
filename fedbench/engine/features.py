"""What a model's classifier is given, for algorithms that compare representations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.engine.flat_model import FlatModel


@contextmanager
def caught_features(module: nn.Module, head: Iterable[str]) -> Iterator[Callable[[], Tensor]]:
    """Gives a function for those of the latest forward pass. `head` names its tensors."""
    caught: list[tuple[Tensor, Tensor]] = []

    def latest() -> Tensor:
        # A layer that is given another's output, such as a norm on the logits, sees no features.
        found = [x for x, _ in caught if not any(x is out for _, out in caught)]
        if not found:
            raise RuntimeError("this model has no features: no layer's size follows num_classes")
        return found[-1].flatten(1).float()

    owners = {name.partition("parametrizations.")[0].rpartition(".")[0] for name in head}
    hooks = [
        module.get_submodule(owner).register_forward_hook(lambda _, x, y: caught.append((x[0], y)))
        for owner in owners - {""}
    ]
    try:
        yield latest
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def as_reference(model: FlatModel, weights: Tensor) -> Iterator[None]:
    """With no dropout. Running statistics belong to other weights, so the batch's are used."""
    own, modes = model.weights.detach().clone(), {m: m.training for m in model.module.modules()}
    norms = {m: m.track_running_stats for m in modes if isinstance(m, _BatchNorm)}
    model.weights.data.copy_(weights.detach())
    model.module.eval()
    for norm in norms:
        norm.training, norm.track_running_stats = modes[norm], False
    try:
        with torch.no_grad():
            yield
    finally:
        model.weights.data.copy_(own)
        for layer, mode in modes.items():
            layer.training = mode
        for norm, tracks in norms.items():
            norm.track_running_stats = tracks
