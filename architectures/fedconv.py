"""FedConv: large depth-wise kernels, one activation and no normalisation in a block.

Tensors are named as in the authors' checkpoints, so that those load as they are.
"""

from collections import OrderedDict
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import AfterValidator, Field
from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

import fedbench

BlockKind = Literal["normal", "invert", "invertup"]
EXPANSION = 4


class Shape(NamedTuple):
    width: int  # of the first stage; each later one doubles it
    depths: tuple[int, ...]


SHAPES: dict[str, dict[BlockKind, Shape]] = {
    "paper": {
        "normal": Shape(96, (3, 3, 5, 3)),
        "invert": Shape(96, (3, 3, 6, 3)),
        "invertup": Shape(96, (3, 4, 9, 3)),
    },
    "small": {
        "normal": Shape(48, (2, 2, 3, 2)),
        "invert": Shape(48, (2, 2, 3, 2)),
        "invertup": Shape(48, (2, 3, 6, 2)),
    },
    "nano": {
        "normal": Shape(24, (1, 1, 1)),
        "invert": Shape(22, (1, 1, 1)),
        "invertup": Shape(32, (1, 1, 1)),
    },
}


class SampleLayerNorm2d(nn.LayerNorm):
    """LayerNorm over channels with the sample variance, which divides by one less.

    The authors' layer computes this on channels-last maps, so everywhere between their first
    normalisation and their head. Their checkpoints and logits depend on it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, input: Tensor) -> Tensor:
        ratio = 1 - 1 / input.shape[1]
        weight, eps = self.weight * ratio**0.5, self.eps * ratio
        out = F.layer_norm(input.permute(0, 2, 3, 1), weight.shape, weight, self.bias, eps)
        return out.permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(
        self,
        kind: BlockKind,
        channels: int,
        width: int,
        stride: int,
        kernel_size: int,
        drop_path: float,
        layer_scale: float,
    ) -> None:
        super().__init__()

        def depthwise(size: int) -> nn.Conv2d:
            return nn.Conv2d(size, size, kernel_size, stride, kernel_size // 2, groups=size)

        def pointwise(before: int, after: int) -> nn.Conv2d:
            return nn.Conv2d(before, after, 1)

        wide = EXPANSION * width
        match kind:
            case "normal":
                convs = pointwise(channels, width), depthwise(width), pointwise(width, wide)
            case "invert":
                convs = pointwise(channels, wide), depthwise(wide), pointwise(wide, width)
            case "invertup":
                convs = depthwise(channels), pointwise(channels, wide), pointwise(wide, width)
        self.conv1, self.conv2, self.conv3 = convs
        self.out_channels = self.conv3.out_channels
        # The one activation follows the convolution that widens.
        self.act1, self.act2, self.act3 = (
            nn.SiLU() if kind == widens_here else nn.Identity()
            for widens_here in ("invert", "invertup", "normal")
        )
        self.drop_path = DropPath(drop_path)
        self.gamma = nn.Parameter(torch.full((self.out_channels,), layer_scale))
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or channels != self.out_channels:
            self.downsample = nn.Sequential(
                nn.Conv2d(channels, self.out_channels, 1, stride),
                SampleLayerNorm2d(self.out_channels),
            )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.conv3(self.act2(self.conv2(self.act1(self.conv1(x)))))
        branch = self.drop_path(branch) * self.gamma[:, None, None]
        out: Tensor = self.act3(self.downsample(x) + branch)
        return out


class FedConv(nn.Sequential):
    image_size: int

    def __init__(
        self,
        num_classes: int,
        kind: BlockKind,
        shape: Shape,
        stem_stride: int,
        kernel_size: int,
        drop_path: float,
        dropout: float,
        layer_scale: float,
    ) -> None:
        super().__init__()
        channels, half = shape.width, shape.width // 2
        self.stem = nn.Sequential(
            nn.Conv2d(3, half, 3, stem_stride // 2, 1),
            LayerNorm2d(half),
            nn.Conv2d(half, channels, 3, 2, 1),
            SampleLayerNorm2d(channels),
            nn.Conv2d(channels, channels, 1),
        )
        rates = iter(torch.linspace(0, drop_path, sum(shape.depths), device="cpu").tolist())
        for stage, depth in enumerate(shape.depths):
            layer, width = nn.Sequential(), shape.width * 2**stage
            for position in range(depth):
                stride = 2 if stage > 0 and position == 0 else 1
                block = Block(kind, channels, width, stride, kernel_size, next(rates), layer_scale)
                layer.append(block)
                channels = block.out_channels
            self.add_module(f"layer{stage + 1}", layer)
        self.head = nn.Sequential(
            OrderedDict(
                pool=nn.AdaptiveAvgPool2d(1),
                flatten=nn.Flatten(),
                norm=nn.LayerNorm(channels, eps=1e-6),
                drop=nn.Dropout(dropout),
                fc=nn.Linear(channels, num_classes),
            )
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                nn.init.trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)


def _odd(kernel_size: int) -> int:
    if kernel_size % 2 == 0:
        raise ValueError("should be odd, so that a block keeps the size of its map")
    return kernel_size


@fedbench.architecture("fedconv", version=1, citation="Xu et al., 2023, arXiv:2310.04412")
def fedconv(
    num_classes: int,
    size: Literal["paper", "small", "nano"] = "paper",
    block: BlockKind = "invertup",
    kernel_size: Annotated[int, Field(ge=1, le=63), AfterValidator(_odd)] = 9,
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    layer_scale: Annotated[float, Field(gt=0)] | None = None,
) -> nn.Module:
    """FedConv, with any of its three blocks."""
    if layer_scale is None:
        # 1e-6 suits 300 epochs of pre-training, and all but switches blocks off in a short run.
        layer_scale = 1e-6 if size == "paper" else 1.0
    stem_stride = 2 if size == "small" else 4
    shape = SHAPES[size][block]
    model = FedConv(
        num_classes, block, shape, stem_stride, kernel_size, drop_path, dropout, layer_scale
    )
    model.image_size = 224 if size == "paper" else 32
    return model
