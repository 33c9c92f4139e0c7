"""The blocks that YOLOv10 is made of."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from millsight.nn.blocks import ConvBlock, apply_spatial_pyramid_pooling

ConvSilu = partial(ConvBlock, activation=nn.SiLU)
ConvLinear = partial(ConvBlock, activation=nn.Identity)


def build_depthwise_conv(width: int, kernel_size: int = 3) -> ConvBlock:
    """Return a depthwise convolution of `width` channels and `kernel_size`, with SiLU."""
    return ConvSilu(width, width, kernel_size, groups=width)


class ResidualSequential(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)  # type: ignore[no-untyped-call]


def build_bottleneck(width: int) -> nn.Module:
    """Return two 3 x 3 convolutions of `width` channels."""
    return nn.Sequential(ConvSilu(width, width, 3), ConvSilu(width, width, 3))


def build_residual_bottleneck(width: int) -> nn.Module:
    """Return a bottleneck of `width` channels, with a shortcut."""
    return ResidualSequential(build_bottleneck(width))


class LargeKernelConv(nn.Module):
    """A 7 x 7 depthwise filter, with a 3 x 3 one beside it that eases training."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.narrow = (ConvLinear(width, width, size, groups=width) for size in (7, 3))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.silu(self.wide(features) + self.narrow(features))


def build_compact_inverted_block(width: int) -> nn.Module:
    """Return a CIB of `width` channels: depthwise spatial mixing, and 1 x 1 channel mixing."""
    inner = ConvSilu(width, 2 * width), LargeKernelConv(2 * width), ConvSilu(2 * width, width)
    return ResidualSequential(build_depthwise_conv(width), *inner, build_depthwise_conv(width))


class CrossStagePartial(nn.Module):
    """C2f: half the channels go through a chain of blocks, and every block's output is kept."""

    def __init__(
        self, in_channels: int, out_channels: int, block: Callable[[int], nn.Module], count: int = 1
    ) -> None:
        super().__init__()
        half = out_channels // 2
        self.split = ConvSilu(in_channels, out_channels)
        self.chain = nn.ModuleList(block(half) for _ in range(count))
        self.merge = ConvSilu((2 + count) * half, out_channels)
        self.half_width = half

    def forward(self, features: Tensor) -> Tensor:
        halves = self.split(features)
        branches, output = [halves], halves[:, self.half_width :]
        for block in self.chain:
            branches.append(output := block(output))
        return self.merge(torch.cat(branches, 1))


def build_decoupled_downsampling(in_channels: int, out_channels: int) -> nn.Module:
    """Return SCDown: 1 x 1 from `in_channels` to `out_channels`, then depthwise at stride 2."""
    return nn.Sequential(
        ConvSilu(in_channels, out_channels),
        ConvLinear(out_channels, out_channels, 3, 2, groups=out_channels),
    )


class SpatialPyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow, self.widen = ConvSilu(width, width // 2), ConvSilu(2 * width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.widen(apply_spatial_pyramid_pooling(self.narrow(features)))


class PartialSelfAttention(nn.Module):
    """PSA: self-attention on half the channels, with keys half as wide as values."""

    VALUE_SIZE, KEY_SIZE = 64, 32

    def __init__(self, width: int) -> None:
        super().__init__()
        self.half_width = half = width // 2
        self.head_count = half // self.VALUE_SIZE
        self.split, self.merge = ConvSilu(width, width), ConvSilu(width, width)
        self.keys, self.queries = (
            ConvLinear(half, self.head_count * self.KEY_SIZE) for _ in range(2)
        )
        self.values, self.project = ConvLinear(half, half), ConvLinear(half, half)
        self.position = ConvLinear(half, half, 3, groups=half)
        self.feed_forward = ResidualSequential(ConvSilu(half, width), ConvLinear(width, half))

    def forward(self, features: Tensor) -> Tensor:
        halves = self.split(features)
        bypass, x = halves[:, : self.half_width], halves[:, self.half_width :]
        values = self.values(x)
        query, key, value = (
            part.reshape(x.shape[0], self.head_count, size, -1)
            for part, size in (
                (self.queries(x), self.KEY_SIZE),
                (self.keys(x), self.KEY_SIZE),
                (values, self.VALUE_SIZE),
            )
        )
        attention = (key.transpose(2, 3) @ query * self.KEY_SIZE**-0.5).softmax(2)
        x = x + self.project((value @ attention).reshape(values.shape) + self.position(values))
        return self.merge(torch.cat([bypass, self.feed_forward(x)], 1))
