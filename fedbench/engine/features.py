"""The input of a model's classifier, for algorithms that compare representations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.engine.flat_model import FlatModel


@contextmanager
def caught_features(module: nn.Module, head: Iterable[str]) -> Iterator[Callable[[], Tensor]]:
    """Yield a function that returns the latest features. `head` names the classifier's tensors."""
    caught: list[tuple[Tensor, Tensor]] = []

    def latest() -> Tensor:
        # A head layer that takes another one's output, such as a norm on logits, sees no features.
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
    """Run the model with other weights, and with no dropout or gradient.

    BatchNorm uses batch statistics, because its running statistics belong to the model's weights.
    """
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
