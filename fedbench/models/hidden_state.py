"""Finding state outside a model's state dict, which checkpoints and client switches miss."""

import torch
from torch import Tensor, nn

from fedbench.utils.tensors import as_real


@torch.no_grad()
def hidden_state(model: nn.Module, images: Tensor) -> list[str]:
    """Return the names of unsaved values that keep changing on one batch, unlike a cache."""
    model.train()(images)
    before = _unsaved(model)
    model(images)
    return [name for name, value in _unsaved(model).items() if before.get(name) != value]


def _unsaved(model: nn.Module) -> dict[str, str]:
    saved = model.state_dict().keys()
    buffers = {name: each for name, each in model.named_buffers() if name not in saved}
    numbers = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, layer in model.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, int | float)
    }
    return {
        name: repr(
            as_real(value).double().nan_to_num().sum().item()
            if isinstance(value, Tensor)
            else value
        )
        for name, value in (buffers | numbers).items()
    }
