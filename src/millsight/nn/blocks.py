"""Small layers and tensor functions that the networks share."""

import math

import torch
from torch import Tensor, nn

PRIOR_LOGIT = math.log(0.01)
"""The logit that scores start from."""


class ConvBlock(nn.Sequential):
    """Convolution, batch norm and by default ReLU, which INT8 back ends fuse into one step."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__(
            nn.Conv2d(
                in_channels,
                out_channels,
                kernel_size,
                stride,
                kernel_size // 2,
                groups=groups,
                bias=False,
            ),
            nn.BatchNorm2d(out_channels),
            activation(inplace=True),
        )


def promote_bfloat16(values: Tensor) -> Tensor:
    """Return bfloat16 `values` as float32, and others as they are, with no cast to export."""
    return values.float() if values.dtype == torch.bfloat16 else values


class OutputConv2d(nn.Conv2d):
    """Returns float32 under autocast, so box decoding, assignment, NMS and losses keep it."""

    def forward(self, features: Tensor) -> Tensor:
        return promote_bfloat16(super().forward(features))


def build_output_layer(in_channels: int, out_channels: int, initial_bias: float = 0.0) -> nn.Conv2d:
    """Return a 1 x 1 convolution from `in_channels` to `out_channels`, near `initial_bias`."""
    layer = OutputConv2d(in_channels, out_channels, 1)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.get_parameter("bias"), initial_bias)
    return layer


def compute_grid_coordinates(features: Tensor) -> Tensor:
    """Return the (column, row) of each cell of `features` (N, C, h, w), as (h * w, 2)."""
    rows, columns = (torch.arange(size, device=features.device) for size in features.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1).flatten(0, 1).float()


def apply_spatial_pyramid_pooling(features: Tensor) -> Tensor:
    """Concatenate `features` (N, C, h, w) with its maxima over 5, 9 and 13 cells (SPP)."""
    levels = [features]
    for _ in range(3):
        levels.append(nn.functional.max_pool2d(levels[-1], 5, 1, 2))
    return torch.cat(levels, 1)


def compute_embeddings(early_features: Tensor) -> Tensor:
    """Pool `early_features` (N, C, h, w) to (N, D), for out-of-distribution scoring.

    Early features respond to all textures; later ones have specialised on metal.
    """
    return early_features[:, :128].relu().mean((2, 3)).sqrt()


def normalize_exposure(tiles: Tensor) -> Tensor:
    """Map uint8 `tiles` (N, H, W, C) to contrast against their brightness, (N, C, H, W).

    Weighting each pixel by its brightness keeps a black background out of the mean.
    """
    images = tiles.permute(0, 3, 1, 2).float()
    axes = (1, 2, 3)
    mean_square = (images * images).mean(axes, keepdim=True)
    brightness = (mean_square + 1) / (images.mean(axes, keepdim=True) + 1)
    return torch.clamp(images * (4 / brightness) - 4, max=4.0)
