"""Fuzzy membership functions and background models, and the fuzzy methods' schedule."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, softplus

from millsight.core.schema import PresetSettings
from millsight.nn.recipe import TrainingRecipe, TwoStageSchedule

SECOND_STAGE_DROPOUT = 0.3
"""Before the classifying layer, in the second stage."""
_EMA_DECAY = 0.9
_EPSILON = 1e-3


class FuzzyScheduleSettings(PresetSettings):
    schedule: Literal["cpu", "paper", "one-stage"] = "cpu"
    """ "paper" has its optimiser, rates and rotations; "cpu" has its stages at faster rates."""
    good_enough: float = Field(0.91, ge=0, le=1)
    """Training ends after the first stage if its validation metric is higher."""
    rate_scale: float = Field(1.0, gt=0, le=100)
    """Multiplies the "paper" schedule's learning rates, which assume 37,000 images."""

    def build_recipe(self, backbone_lr_factor: float) -> TrainingRecipe:
        """Return the recipe of `schedule`. The paper's ignores `backbone_lr_factor`."""
        if self.schedule == "paper":
            return TrainingRecipe(
                learning_rate=1e-4 * self.rate_scale,
                backbone_lr_factor=1.0,
                weight_decay=0.01,
                muon="none",
                stages=TwoStageSchedule(
                    self.good_enough, first_stage_fraction=0.7, second_stage_lr_factor=0.1
                ),
                freeze_early_layers=False,
                quarter_turns=True,
                decays_learning_rate=False,
                decouples_weight_decay=False,
                uses_ema=False,
            )
        stages = TwoStageSchedule(self.good_enough) if self.schedule == "cpu" else None
        return TrainingRecipe(backbone_lr_factor=backbone_lr_factor, stages=stages)


def compute_triangular_membership(values: Tensor, corners: Tensor) -> Tensor:
    """Return 1 where `values` (N, K) is b, 0 at a and c, and negative values beyond them.

    `corners` (K, 3) has a row (a, b, c) for each class.
    """
    a, b, c = corners.unbind(1)
    return torch.minimum((values - a) / (b - a), (c - values) / (c - b))


class TriangularMembership(nn.Module):
    """A triangular membership function for each class. Inspection uses their moving average."""

    smoothed: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        # The peak, and the logarithms of the two endpoints' distances from it: so a < b < c always.
        self.shape = nn.Parameter(torch.tensor([2.0, 1.4, 1.4]).repeat(count))
        self.register_buffer("smoothed", self.compute_corners().detach())

    def compute_corners(self) -> Tensor:
        peak, left, right = self.shape.view(-1, 3).unbind(1)
        return torch.stack([peak - left.exp(), peak, peak + right.exp()], 1)

    def forward(self) -> Tensor:
        if not self.training:
            return self.smoothed
        corners = self.compute_corners()
        self.smoothed.lerp_(corners.detach(), 1 - _EMA_DECAY)
        return corners


def compute_class_activation_maps(features: Tensor, weights: Tensor) -> Tensor:
    """Return Grad-CAM (N, K, h, w) of linear `weights` (K, C) on pooled `features` (N, C, h, w).

    Each map is scaled to a peak of 1. The gradient at every cell is the weight over the number of
    cells, so no backward pass is needed.
    """
    maps = (weights @ features.flatten(2)).relu()
    maps = maps / (maps.amax(2, keepdim=True) + 1e-6)
    return maps.reshape(features.shape[0], -1, features.shape[2], features.shape[3])


def compute_shoulder_logits(logits: Tensor, spread: Tensor) -> Tensor:
    """Return the logit of a membership that rises with `logits` as a Gaussian of `spread`, to 1."""
    squared = (softplus(-logits) / spread).square() + _EPSILON
    return -squared - (1 - (-squared).exp()).log()


def estimate_background(values: Tensor, membership: Tensor, region_size: int) -> Tensor:
    """Return B_k: the mean of `values` (N, C, H, W) in each square of side `region_size`.

    Each pixel has the weight 1 - `membership` (N, 1, H, W).
    """
    weights = 1 + _EPSILON - membership
    return avg_pool2d(weights * values, region_size) / avg_pool2d(weights, region_size)


def blend_with_background(images: Tensor, membership: Tensor, region_size: int) -> Tensor:
    """Return `images` where `membership` is 1, and B_k of `region_size` where it is 0."""
    constant = interpolate(
        estimate_background(images, membership, region_size), scale_factor=float(region_size)
    )
    return constant + membership * (images - constant)


def compute_background_variance(images: Tensor, membership: Tensor, region_size: int) -> Tensor:
    """Return the mean Var(B_k) of `images`, for that `membership` and `region_size`."""
    means, squares = (
        estimate_background(x, membership, region_size) for x in (images, images.square())
    )
    return (squares - means.square()).mean()
