"""The FedConv paper's design space, with FedConv and ResNet-M as two points in it.

`fedconv` turns its options into a `Design`, which describes a network without building it. `fit`
changes the design's depths until a variant has the compute of FedConv itself, so that comparisons
are fair. `FedConv` then builds the network.

Tensors are named as in the authors' checkpoints, so that those load as they are. FedConv's
parameter counts and MACs equal those of their model.

These are the stems. At `small` size, the first stride is halved, and Swin's kernel shrinks with it.

    conv               3x3 stride 2, norm, 3x3 stride 2, norm, 1x1
    resnet             7x7 stride 2, norm, activation, 3x3 max-pool stride 2
    resnet-no-maxpool  7x7 stride 4, norm, activation
    swin               4x4 stride 4, norm
    swin-k5            5x5 stride 4, norm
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
# In each kind of block, this convolution is the one whose output is four times as wide.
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
        return nn.Conv2d(
            self.in_channels,
            self.out_channels,
            self.kernel_size,
            self.stride,
            padding,
            groups=self.groups,
        )


def _macs(convs: Iterable[Conv], side: int) -> int:
    """Count the multiply-accumulates of these convolutions in turn, on a map of this side."""
    total = 0
    for conv in convs:
        side //= conv.stride
        weights = conv.kernel_size**2 * conv.in_channels * conv.out_channels // conv.groups
        total += side**2 * weights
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
    # An activation, or a norm, follows these convolutions of a block. They are numbered 1 to 3.
    activations: tuple[int, ...] = ()
    norms: tuple[int, ...] = ()

    def stem_convs(self) -> list[Conv]:
        width = self.width
        stride = self.stem_stride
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
        wide = 4 * width
        out_channels = wide if self.block == "normal" else width
        stride = 1
        if not is_first:
            in_channels = out_channels
        elif stage == 0:
            in_channels = self.width  # The input is the stem's output.
        else:
            in_channels = out_channels // 2
            stride = 2

        def depthwise(channels: int) -> Conv:
            return Conv(channels, channels, self.kernel_size, stride, channels)

        branch = {
            "normal": [Conv(in_channels, width), depthwise(width), Conv(width, wide)],
            "invert": [Conv(in_channels, wide), depthwise(wide), Conv(wide, width)],
            "invertup": [depthwise(in_channels), Conv(in_channels, wide), Conv(wide, width)],
        }[self.block]
        if in_channels == out_channels:
            return branch, []
        return branch, [Conv(in_channels, out_channels, 1, stride)]

    def macs(self, depths: ArrayLike) -> NDArray[np.int64]:
        """Count the multiply-accumulates for these depths, or for each row of a matrix of them."""
        stages = range(len(self.depths))
        stem = _macs(self.stem_convs(), self.image_size)
        first_blocks = [self._block_macs(stage, is_first=True) for stage in stages]
        later_blocks = [self._block_macs(stage, is_first=False) for stage in stages]
        return np.asarray(stem + sum(first_blocks) + np.subtract(depths, 1) @ later_blocks)

    def _block_macs(self, stage: int, is_first: bool) -> int:
        # The first block of a stage takes the larger map of the stage before it.
        halvings = max(stage - 1, 0) if is_first else stage
        side = self.image_size // self.stem_stride // 2**halvings
        branch, shortcut = self.block_convs(stage, is_first)
        return _macs(branch, side) + _macs(shortcut, side)


def fit(design: Design, budget: int, tolerance: float) -> Design:
    """Meet the compute budget by changing stage 3's depth, then other depths, then the width."""
    # A row holds one depth for each stage. The rows are all the choices, up to about twice as deep.
    choices = [range(1, 2 * depth + 2) for depth in design.depths]
    depths = np.array(list(itertools.product(*choices)))
    changes = abs(depths - design.depths)
    changes_outside_stage_3 = changes.sum(1) - changes[:, 2]

    widths = range(design.width // 2, design.width * 5 // 4)
    for width in sorted(widths, key=lambda width: abs(width - design.width)):
        gaps = abs(replace(design, width=width).macs(depths) / budget - 1)
        # The last key sorts first: within the tolerance, then fewest changes, then the nearest.
        best = np.lexsort((gaps, changes_outside_stage_3, gaps > tolerance))[0]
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
        # `layer_norm` divides by n. Scaling its weight and its eps gives the result for n - 1.
        ratio = 1 - 1 / input.shape[1]
        weight = self.weight * ratio**0.5
        eps = self.eps * ratio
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
    """A residual block of three convolutions. A norm and an activation may follow each."""

    def __init__(
        self, design: Design, stage: int, is_first: bool, drop_path: float, layer_scale: float
    ) -> None:
        super().__init__()
        branch, shortcut = design.block_convs(stage, is_first)
        self.out_channels = branch[-1].out_channels

        def norm(place: int) -> nn.Module:
            if place in design.norms:
                return LayerNorm2d(branch[place - 1].out_channels)
            return nn.Identity()

        def activation(place: int) -> nn.Module:
            if place in design.activations:
                return ACTIVATIONS[design.activation]()
            return nn.Identity()

        self.conv1 = branch[0].build()
        self.conv2 = branch[1].build()
        self.conv3 = branch[2].build()
        self.norm1 = norm(1)
        self.norm2 = norm(2)
        self.norm3 = norm(3)
        self.act1 = activation(1)
        self.act2 = activation(2)
        self.act3 = activation(3)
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
        self.image_size = design.image_size
        self.width = design.width
        self.depths = design.depths
        self.stem = _stem(design)

        self.feature_info: list[dict[str, Any]] = []
        # The chance that a block is dropped grows from the first block to the last.
        rates = iter(torch.linspace(0, drop_path, sum(design.depths), device="cpu").tolist())
        for stage, depth in enumerate(design.depths):
            blocks = []
            for index in range(depth):
                blocks.append(Block(design, stage, index == 0, next(rates), layer_scale))
            name = f"layer{stage + 1}"
            self.add_module(name, nn.Sequential(*blocks))
            channels = blocks[-1].out_channels
            reduction = design.stem_stride * 2**stage
            self.feature_info.append({"module": name, "num_chs": channels, "reduction": reduction})

        self.num_features = channels
        self.head_hidden_size = channels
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
    width, default_depths = SHAPES[size][block]
    reference = Design(
        block,
        width,
        default_depths,
        image_size=224 if is_paper else 32,
        stem_stride=2 if size == "small" else 4,
    )
    design = replace(
        reference,
        stem=stem,
        kernel_size=kernel_size,
        activation=activation,
        activations=_places(keep_activation, block),
        norms=_places(keep_norm, block),
    )
    if depths:
        design = replace(design, depths=depths)
    else:
        budget = int(reference.macs(default_depths))
        design = fit(design, budget, tolerance=0.03 if is_paper else 0.05)
    # 1e-6 suits 300 epochs of pre-training, but it nearly disables the blocks in a short run.
    layer_scale = layer_scale or (1e-6 if is_paper else 1.0)
    return FedConv(design, num_classes, drop_path, dropout, layer_scale)


def _places(kept: str | int, block: BlockKind) -> tuple[int, ...]:
    """Return the numbers of the convolutions that `keep_activation` or `keep_norm` means."""
    if isinstance(kept, int):
        return (kept,)
    return {"all": (1, 2, 3), "none": (), "widening": (WIDENING_CONV[block],)}[kept]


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
