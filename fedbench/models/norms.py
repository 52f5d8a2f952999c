"""The `norm` option: giving a convolutional network another kind of normalisation throughout."""

import copy
from contextlib import suppress

import torch
from timm.layers import GroupNormAct, LayerNorm2d, LayerNormAct2d
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedbench.utils.errors import InputError

MAX_GROUPS, MIN_CHANNELS_A_GROUP = 32, 4
_KINDS = {"bn": _BatchNorm, "ln": nn.LayerNorm, "gn": nn.GroupNorm}
# These timm layers include the activation that follows the normalisation.
_WITH_ACTIVATION = {"bn": BatchNormAct2d, "ln": LayerNormAct2d, "gn": GroupNormAct}


class ChannelsLastBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


class ChannelsLastGroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(-1, 1)).movedim(1, -1)


def replace_norms(model: nn.Module, kind: str) -> None:
    """Replace the normalisation layers in place.

    Tensors keep their names and initial values, except for BatchNorm's running statistics.
    """
    layers = {name: layer for name, layer in model.named_modules() if _is_norm(layer)}
    if not layers:
        raise _refusal("has no normalisation layer to replace")
    changing = {name: each for name, each in layers.items() if not isinstance(each, _KINDS[kind])}
    if changing and any("Attention" in type(module).__name__ for module in model.modules()):
        raise _refusal("has attention, and bn, ln and gn are exchanged only in convolutional ones")
    for name, layer in changing.items():
        model.set_submodule(name, _replacement(layer, kind))


def _refusal(problem: str) -> InputError:
    return InputError(f"this model {problem}; remove the key", "norm")


def _is_norm(layer: nn.Module) -> bool:
    """Match every normalisation layer, even one that cannot be replaced, so none is missed."""
    is_layer = any(True for _ in layer.parameters(recurse=False)) or not any(layer.children())
    return isinstance(layer, tuple(_KINDS.values())) or (
        is_layer and "Norm" in type(layer).__name__
    )


def _replacement(old: nn.Module, kind: str) -> nn.Module:
    weight, bias = getattr(old, "weight", None), getattr(old, "bias", None)
    is_known = isinstance(old, tuple(_KINDS.values())) and weight is not None and bias is not None
    if not (is_known and isinstance(weight, Tensor) and weight.ndim == 1):
        raise _refusal(f"has a {type(old).__name__} layer that cannot be replaced")
    channels = len(weight)
    groups = _groups(channels)
    new: nn.Module
    if isinstance(old, tuple(_WITH_ACTIVATION.values())):
        options = {"num_groups": groups} if kind == "gn" else {}
        new = _WITH_ACTIVATION[kind](channels, **options)
        new.act = old.act
    elif _takes_channels_first(old, channels):
        plain = {"bn": nn.BatchNorm2d, "ln": LayerNorm2d}
        new = nn.GroupNorm(groups, channels) if kind == "gn" else plain[kind](channels)
    elif kind == "bn":
        new = ChannelsLastBatchNorm(channels)
    elif isinstance(old, nn.LayerNorm):
        new = ChannelsLastGroupNorm(groups, channels)
    else:
        raise _refusal(f"has a {type(old).__name__} layer that cannot be replaced")
    new.weight, new.bias = old.weight, old.bias  # ResNet initialises some of these to zero.
    return new


def _groups(channels: int) -> int:
    most = min(MAX_GROUPS, max(1, channels // MIN_CHANNELS_A_GROUP))
    return max(groups for groups in range(1, most + 1) if channels % groups == 0)


def _takes_channels_first(layer: nn.Module, channels: int) -> bool:
    """Find the layout by a forward pass, since a subclass of LayerNorm may take either one."""
    with suppress(RuntimeError, ValueError), torch.no_grad():
        copy.deepcopy(layer)(torch.zeros(2, channels, 1, channels + 1))
        return True
    return False
