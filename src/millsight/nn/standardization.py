"""Input normalisation by a training set's own statistics."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from millsight.core.arrays import Pixels

_MIN_STANDARD_DEVIATION = 1.0


class DatasetStandardizer(nn.Module):
    """Maps uint8 images (N, H, W, C) to (N, C, H, W), with mean 0 and variance 1 by channel.

    The statistics are constants of the exported graph, and each training fits them again.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channel_count), persistent=False)
        self.register_buffer("std", torch.ones(channel_count), persistent=False)

    def fit(self, images: Sequence[Pixels]) -> None:
        """Measure the statistics of `images` (H, W, C), which all have one size."""
        means = np.array([image.mean(axis=(0, 1)) for image in images])
        variances = np.array([image.var(axis=(0, 1)) for image in images])
        std = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        self.mean.copy_(torch.from_numpy(means.mean(axis=0)))
        self.std.copy_(torch.from_numpy(std.clip(min=_MIN_STANDARD_DEVIATION)))

    def forward(self, images: Tensor) -> Tensor:
        return ((images.float() - self.mean) / self.std).permute(0, 3, 1, 2)
