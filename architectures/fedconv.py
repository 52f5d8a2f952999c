"""The FedConv paper's design space, with FedConv and ResNet-M as two points in it.

Tensors are named as in the authors' checkpoints, so that those load as they are.
"""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, Field
from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench


def _odd(kernel_size: int) -> int:
    if kernel_size % 2 == 0:
        raise ValueError("should be odd, so that a block keeps the size of its map")
    return kernel_size


Size = Literal["paper", "small", "nano"]
BlockKind = Literal["normal", "invert", "invertup"]
Activation = Literal["relu", "lrelu", "prelu", "softplus", "gelu", "silu", "elu"]
Stem = Literal["conv", "resnet", "resnet-no-maxpool", "swin", "swin-k5"]
KernelSize = Annotated[int, Field(ge=1, le=63), AfterValidator(_odd)]
Depths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=100)], ...], Field(min_length=1, max_length=4)
]

ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "lrelu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
}
WIDENING_CONV: dict[BlockKind, int] = {"invert": 1, "invertup": 2, "normal": 3}
# These are FedConv's first-stage width and depths. A variant is fitted to the same compute.
SHAPES: dict[Size, dict[BlockKind, tuple[int, tuple[int, ...]]]] = {
    "paper": {
        "normal": (96, (3, 3, 5, 3)),
        "invert": (96, (3, 3, 6, 3)),
        "invertup": (96, (3, 4, 9, 3)),
    },
    "small": {
        "normal": (48, (2, 2, 3, 2)),
        "invert": (48, (2, 2, 3, 2)),
        "invertup": (48, (2, 3, 6, 2)),
    },
    "nano": {"normal": (24, (1, 1, 1)), "invert": (22, (1, 1, 1)), "invertup": (32, (1, 1, 1))},
}


class Conv(NamedTuple):
    """A convolution as data, so that a design's compute is known without building it."""

    in_channels: int
    out_channels: int
    kernel_size: int = 1
    stride: int = 1
    groups: int = 1

    def build(self) -> nn.Conv2d:
        padding = 0 if self.kernel_size == self.stride else self.kernel_size // 2
        return nn.Conv2d(*self[:4], padding, groups=self.groups)


def _macs(convs: Iterable[Conv], side: int) -> int:
    total = 0
    for before, after, kernel_size, stride, groups in convs:
        side //= stride
        total += side**2 * kernel_size**2 * before * after // groups
    return total


@dataclass(frozen=True)
class Design:
    block: BlockKind
    width: int  # This is the width of the first stage. Each later stage doubles it.
    depths: tuple[int, ...]
    image_size: int
    stem_stride: int
    stem: Stem = "conv"
    kernel_size: int = 9
    activation: Activation = "silu"
    # An activation follows these convolutions of a block, which are numbered 1 to 3.
    activations: tuple[int, ...] = ()
    norms: tuple[int, ...] = ()

    def stem_convs(self) -> list[Conv]:
        width, stride = self.width, self.stem_stride
        half = width // 2
        return {
            "conv": [Conv(3, half, 3, stride // 2), Conv(half, width, 3, 2), Conv(width, width)],
            "resnet": [Conv(3, width, 7, stride // 2)],
            "resnet-no-maxpool": [Conv(3, width, 7, stride)],
            "swin": [Conv(3, width, stride, stride)],
            "swin-k5": [Conv(3, width, stride + 1, stride)],
        }[self.stem]

    def block_convs(self, stage: int, is_first: bool) -> tuple[list[Conv], list[Conv]]:
        """Return the convolutions of the residual branch, and those of the shortcut."""
        width = self.width * 2**stage
        wide, stride = 4 * width, 2 if is_first and stage else 1
        after = wide if self.block == "normal" else width
        before = after if not is_first else after // 2 if stage else self.width

        def depthwise(channels: int) -> Conv:
            return Conv(channels, channels, self.kernel_size, stride, channels)

        branch = {
            "normal": [Conv(before, width), depthwise(width), Conv(width, wide)],
            "invert": [Conv(before, wide), depthwise(wide), Conv(wide, width)],
            "invertup": [depthwise(before), Conv(before, wide), Conv(wide, width)],
        }[self.block]
        return branch, [Conv(before, after, 1, stride)] if before != after else []

    def macs(self, depths: ArrayLike) -> NDArray[np.int64]:
        """Count the multiply-accumulates for these depths, or for each row of a matrix of them."""

        def block(stage: int, is_first: bool) -> int:
            side = self.image_size // self.stem_stride // 2 ** max(stage - is_first, 0)
            return sum(_macs(convs, side) for convs in self.block_convs(stage, is_first))

        stages = range(len(self.depths))
        fixed = _macs(self.stem_convs(), self.image_size) + sum(block(at, True) for at in stages)
        return np.asarray(fixed + np.subtract(depths, 1) @ [block(at, False) for at in stages])


def fit(design: Design, budget: int, tolerance: float) -> Design:
    """Meet the compute budget by changing stage 3's depth, then other depths, then the width."""
    depths = np.array(list(itertools.product(*(range(1, 2 * each + 2) for each in design.depths))))
    other_moves = np.delete(abs(depths - design.depths), 2, axis=1).sum(1)
    widths = range(design.width // 2, design.width * 5 // 4)
    for width in sorted(widths, key=lambda width: abs(width - design.width)):
        gaps = abs(replace(design, width=width).macs(depths) / budget - 1)
        best = np.lexsort((gaps, other_moves, gaps > tolerance))[0]
        if gaps[best] <= tolerance:
            return replace(design, width=width, depths=tuple(depths[best].tolist()))
    raise fedbench.InputError(
        "no depths give this variant the compute of its size; set depths yourself", "kernel_size"
    )


class SampleLayerNorm2d(nn.LayerNorm):
    """LayerNorm over channels with the sample variance, which divides by n - 1.

    The authors' layer computes this on channels-last maps, which occur in their stem's second
    normalisation and in their shortcuts. Their checkpoints and logits depend on it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, input: Tensor) -> Tensor:
        ratio = 1 - 1 / input.shape[1]
        weight, eps = self.weight * ratio**0.5, self.eps * ratio
        out = F.layer_norm(input.permute(0, 2, 3, 1), weight.shape, weight, self.bias, eps)
        return out.permute(0, 3, 1, 2)


def _stem(design: Design) -> nn.Sequential:
    first, *others = (conv.build() for conv in design.stem_convs())
    stem = nn.Sequential(first, LayerNorm2d(first.out_channels))
    if design.stem == "conv":
        stem.extend([others[0], SampleLayerNorm2d(design.width), others[1]])
    if design.stem.startswith("resnet"):
        stem.append(ACTIVATIONS[design.activation]())
    if design.stem == "resnet":
        stem.append(nn.MaxPool2d(3, 2, 1))
    return stem


class Block(nn.Module):
    def __init__(
        self, design: Design, stage: int, is_first: bool, drop_path: float, layer_scale: float
    ) -> None:
        super().__init__()
        branch, shortcut = design.block_convs(stage, is_first)
        self.out_channels = branch[-1].out_channels
        self.conv1, self.conv2, self.conv3 = (conv.build() for conv in branch)
        self.norm1, self.norm2, self.norm3 = (
            LayerNorm2d(conv.out_channels) if place in design.norms else nn.Identity()
            for place, conv in enumerate(branch, 1)
        )
        self.act1, self.act2, self.act3 = (
            ACTIVATIONS[design.activation]() if place in design.activations else nn.Identity()
            for place in (1, 2, 3)
        )
        self.drop_path = DropPath(drop_path)
        self.gamma = nn.Parameter(torch.full((self.out_channels,), layer_scale))
        self.downsample = nn.Sequential()
        for conv in shortcut:
            self.downsample.extend([conv.build(), SampleLayerNorm2d(conv.out_channels)])

    def forward(self, x: Tensor) -> Tensor:
        branch = self.act1(self.norm1(self.conv1(x)))
        branch = self.act2(self.norm2(self.conv2(branch)))
        branch = self.drop_path(self.norm3(self.conv3(branch))) * self.gamma[:, None, None]
        out: Tensor = self.act3(self.downsample(x) + branch)
        return out


class FedConv(nn.Module):
    """The network that a `Design` describes, with the interface of a timm model."""

    def __init__(
        self, design: Design, num_classes: int, drop_path: float, dropout: float, layer_scale: float
    ) -> None:
        super().__init__()
        self.image_size, self.width, self.depths = design.image_size, design.width, design.depths
        self.stem = _stem(design)
        self.feature_info: list[dict[str, Any]] = []
        rates = iter(torch.linspace(0, drop_path, sum(design.depths), device="cpu").tolist())
        for stage, depth in enumerate(design.depths):
            blocks = [
                Block(design, stage, at == 0, next(rates), layer_scale) for at in range(depth)
            ]
            self.num_features = self.head_hidden_size = blocks[-1].out_channels
            self.add_module(name := f"layer{stage + 1}", nn.Sequential(*blocks))
            reduction = design.stem_stride * 2**stage
            self.feature_info += [
                {"module": name, "num_chs": self.num_features, "reduction": reduction}
            ]
        self.head = nn.Sequential(
            OrderedDict(
                pool=nn.AdaptiveAvgPool2d(1),
                flatten=nn.Flatten(),
                norm=nn.LayerNorm(self.num_features, eps=1e-6),
                drop=nn.Dropout(dropout),
            )
        )
        self.apply(_initialise)
        self.reset_classifier(num_classes)
        self.pretrained_cfg = {"input_size": (3, self.image_size, self.image_size)}

    def get_classifier(self) -> nn.Module:
        return self.head[-1]

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        classifier = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self.head.add_module("fc", classifier.apply(_initialise))

    def forward_features(self, x: Tensor) -> Tensor:
        for name, child in self.named_children():
            if name != "head":
                x = child(x)
        return x

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        for name, child in self.head.named_children():
            if name != "fc" or not pre_logits:
                x = child(x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
        nn.init.trunc_normal_(module.weight, std=0.02)
        nn.init.zeros_(module.bias)


CITATION = "Xu et al., 2023, arXiv:2310.04412"


@fedbench.architecture("fedconv", version=1, citation=CITATION)
def fedconv(
    num_classes: int,
    size: Size = "paper",
    block: BlockKind = "invertup",
    activation: Activation = "silu",
    keep_activation: Literal["widening", "all", 1, 2, 3] = "widening",
    keep_norm: Literal["none", "all", 1, 2, 3] = "none",
    stem: Stem = "conv",
    kernel_size: KernelSize = 9,
    depths: Depths | None = None,
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    layer_scale: Annotated[float, Field(gt=0)] | None = None,
) -> nn.Module:
    """FedConv: large depth-wise kernels, one activation and no normalisation in a block."""
    is_paper = size == "paper"
    places = {"all": (1, 2, 3), "none": (), "widening": (WIDENING_CONV[block],)}
    own = Design(block, *SHAPES[size][block], 224 if is_paper else 32, 2 if size == "small" else 4)
    design = replace(own, stem=stem, kernel_size=kernel_size)
    if depths:
        design = replace(design, depths=depths)
    else:
        design = fit(design, int(own.macs(own.depths)), 0.03 if is_paper else 0.05)
    activations, norms = (
        places[kept] if isinstance(kept, str) else (kept,) for kept in (keep_activation, keep_norm)
    )
    design = replace(design, activation=activation, activations=activations, norms=norms)
    # 1e-6 suits 300 epochs of pre-training, but it nearly disables the blocks in a short run.
    return FedConv(
        design, num_classes, drop_path, dropout, layer_scale or (1e-6 if is_paper else 1.0)
    )


resnet_m = partial(
    fedconv,
    block="normal",
    activation="gelu",
    keep_activation="all",
    keep_norm="all",
    stem="resnet",
    kernel_size=3,
)
resnet_m.__doc__ = "ResNet-M, the baseline that the FedConv paper changes one part at a time."
fedbench.architecture("resnet-m", version=1, citation=CITATION)(resnet_m)
