"""Plain convolutions, additions and ReLU: the operations that INT8 back ends run fastest."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, unfold

from millsight.methods.segmenter.network import SegmenterNetwork
from millsight.methods.segmenter.settings import Architecture
from millsight.nn.blocks import ConvBlock
from millsight.nn.recipe import TrainingRecipe
from millsight.runtime.steps.segmentation import PATCH_SIZE

Pair = tuple[int, int]

_WHITENING_FLOOR = 0.3
_WHITENED_DEVIATION = 10


class WhitenedConv2d(nn.Conv2d):
    """A convolution whose filters are learnt on decorrelated patches.

    Brightness varies far more than texture does, and would otherwise dominate every gradient.
    """

    whitening: Tensor

    def __init__(
        self, inputs: int, outputs: int, kernel: Pair, stride: Pair, padding: Pair
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)
        self.register_buffer("whitening", torch.eye(self.weight[0].numel()))

    @torch.no_grad()
    def fit_whitening(self, images: Tensor) -> None:
        """Fit the transform to the patches of `images` (N, C, H, W)."""
        patches = unfold(images, self.kernel_size, stride=(8, 3)).transpose(0, 1).flatten(1)
        variances, directions = torch.linalg.eigh(torch.cov(patches))
        # The floor keeps sensor noise from being amplified without limit.
        floor = _WHITENING_FLOOR * variances.median().clamp(min=1)
        gains = _WHITENED_DEVIATION * (variances.clamp(min=0) + floor).rsqrt()
        self.whitening.copy_((directions * gains) @ directions.T)

    def compute_filters(self) -> Tensor:
        return (self.weight.flatten(1) @ self.whitening).view(self.weight.shape)

    def forward(self, images: Tensor) -> Tensor:
        # In bfloat16, the rounded filters would not cancel the brightness.
        with torch.autocast(images.device.type, enabled=False):
            return conv2d(images, self.compute_filters(), None, self.stride, self.padding)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = ConvBlock(channels, channels, 3, activation=nn.Identity)
        self.activation = nn.ReLU(inplace=True)

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.convolution(features) + features)


class CompactSegmenter(SegmenterNetwork):
    """Starts from random weights."""

    recipe = TrainingRecipe(learning_rate=6e-3, weight_decay=0.1)
    # So small a network overfits late, and augmentation only slows it until then.
    strength_factor_by_epoch = (40, 400), (0.05, 0.7)
    export_seconds = 18
    calibrated_pixels_per_second = 10_000_000

    def __init__(self, architecture: Architecture, class_count: int, channel_count: int) -> None:
        super().__init__()
        channels = architecture.stem_channels
        kernel, padding = ((8, 3), (2, 1)) if architecture.stem_overlaps else ((4, 1), (0, 0))
        self.stem = nn.Sequential(
            WhitenedConv2d(PATCH_SIZE * channel_count, channels, kernel, (PATCH_SIZE, 1), padding),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
        )
        self.stages = nn.ModuleList()
        for width, count in zip(
            architecture.stage_channels, architecture.residual_counts, strict=True
        ):
            blocks = [ResidualBlock(width) for _ in range(count)]
            self.stages.append(nn.Sequential(ConvBlock(channels, width, 3, stride=2), *blocks))
            channels = width
        self.add_decoder(architecture.stage_channels, architecture.neck_channels, class_count)

    def fit_stem(self, patches: Tensor) -> None:
        """Adapt the first layer to a sample of the training data, before any training."""
        assert isinstance(self.stem[0], WhitenedConv2d)
        self.stem[0].fit_whitening(patches.float().permute(0, 3, 1, 2))

    def copy_for_export(self) -> Self:
        """Return an equivalent network whose first layer is a plain convolution."""
        network = copy.deepcopy(self)
        stem = network.stem[0]
        assert isinstance(stem, WhitenedConv2d)
        geometry: Any = {"stride": stem.stride, "padding": stem.padding, "bias": False}
        kernel: Any = stem.kernel_size
        network.stem[0] = plain = nn.Conv2d(stem.in_channels, stem.out_channels, kernel, **geometry)
        plain.weight = nn.Parameter(stem.compute_filters().detach())
        return network.eval()

    def compute_features(self, patches: Tensor) -> list[Tensor]:
        features = [self.stem(patches.float().permute(0, 3, 1, 2))]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]
