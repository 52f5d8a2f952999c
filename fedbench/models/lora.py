"""The `lora` option: a trained low-rank change to each frozen weight (Hu et al., 2022).

It is a parametrisation of the weight, and no wrapper around the layer. So it also reaches a weight
that a model reads directly, as `nn.MultiheadAttention` and several of timm's transformers do.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from fedbench.models.state_dicts import is_frozen
from fedbench.models.trainable import matching, no_match
from fedbench.utils.tensors import Tensors


class LowRank(nn.Module):
    def __init__(self, weight: Tensor, rank: int, alpha: float) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.lora_a = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) / math.sqrt(inputs))
        self.lora_b = nn.Parameter(torch.zeros(len(weight), rank))
        # With the scale among them, stored weights can be merged without the spec.
        self.lora_scale = nn.Parameter(torch.tensor(alpha / rank), requires_grad=False)

    def forward(self, weight: Tensor) -> Tensor:
        return _adapted(weight, self.lora_a, self.lora_b, self.lora_scale)


def add_lora(
    model: nn.Module, rank: int, alpha: float | None = None, targets: Sequence[str] = ("*",)
) -> None:
    """Adapt the frozen, untied weights of linear layers and ungrouped convolutions."""
    named = dict(model.named_parameters(remove_duplicate=False))
    uses = Counter(map(id, named.values()))
    names = [
        name
        for name, weight in named.items()
        if is_frozen(weight) and uses[id(weight)] == 1 and _is_matrix(model, name)
    ]
    for pattern in (pattern for pattern in targets if not matching(names, pattern)):
        raise no_match(pattern, "frozen linear layer or convolution", names or named)
    for name in (name for name in names if any(matching([name], each) for each in targets)):
        layer, _, weight = name.rpartition(".")
        adapter = LowRank(named[name], rank, alpha or rank)
        parametrize.register_parametrization(model.get_submodule(layer), weight, adapter)


def merged(tensors: Mapping[str, Tensor]) -> Tensors:
    """Return the state dict of the same model without adapters, whose outputs are equal."""
    result = dict(tensors)
    for stem in [name.removesuffix("0.lora_a") for name in tensors if name.endswith(".0.lora_a")]:
        parts = (result.pop(stem + part) for part in _PARTS)
        layer, _, weight = stem.rpartition("parametrizations.")
        result[layer + weight.rstrip(".")] = _adapted(*parts)
    return result


_PARTS = ("original", "0.lora_a", "0.lora_b", "0.lora_scale")


def _adapted(weight: Tensor, a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    return weight + (scale * b @ a).view(weight.shape)


def _is_matrix(model: nn.Module, name: str) -> bool:
    owner, _, weight = name.rpartition(".")
    layer = model.get_submodule(owner)
    is_dense = isinstance(layer, nn.Linear | nn.MultiheadAttention) or (
        isinstance(layer, nn.Conv2d) and layer.groups == 1
    )
    return is_dense and weight in ("weight", "in_proj_weight")
