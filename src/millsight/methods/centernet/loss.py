"""A focal loss on Gaussian heat maps, and L1 losses on sizes and offsets."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from millsight.nn.assignment import DetectionTargets
from millsight.nn.blocks import compute_grid_coordinates
from millsight.nn.boxes import compute_box_centres, compute_box_sizes

OUTPUT_STRIDE = 4
GAUSSIAN_SIGMA = 0.12
"""A target's standard deviation, as a fraction of its box's side."""
_SIZE_WEIGHT, _OFFSET_WEIGHT = 2.5, 5.0
# Sizes and offsets are regressed wherever the Gaussian is this high, since a peak is seldom exact.
_MIN_REGRESSION_HEAT = 0.2


def compute_centernet_loss(
    heat_logits: Tensor, centres: Tensor, sizes: Tensor, targets: DetectionTargets
) -> Tensor:
    """Return the loss for each target box.

    Args:
        heat_logits: (N, classes, h, w).
        centres: Each cell's box centre (N, h * w, 2), in cells.
        sizes: Each cell's box size (N, h * w, 2), in cells.
        targets: The ground truth, in network pixels.
    """
    logits = heat_logits.flatten(2).transpose(1, 2)
    is_valid = targets.classes >= 0
    target_centres = (compute_box_centres(targets.boxes) / OUTPUT_STRIDE)[:, :, None]
    target_sizes = (compute_box_sizes(targets.boxes) / OUTPUT_STRIDE)[:, :, None]
    offsets = compute_grid_coordinates(heat_logits) - target_centres.floor()
    sigmas = (GAUSSIAN_SIGMA * target_sizes).clamp(min=0.5)
    gaussians = (-(offsets / sigmas).square().sum(3) / 2).exp() * is_valid[..., None]
    classes = torch.arange(logits.shape[2], device=logits.device)
    target_heat = (gaussians[..., None] * (targets.classes[..., None, None] == classes)).amax(1)

    scores = logits.sigmoid()
    positive_loss = (1 - scores).square() * logsigmoid(logits)
    negative_loss = (1 - target_heat) ** 4 * scores.square() * logsigmoid(-logits)
    focal_loss = -torch.where(target_heat == 1, positive_loss, negative_loss).sum()

    weights = gaussians * (gaussians >= _MIN_REGRESSION_HEAT)
    weights = weights / weights.sum(2, keepdim=True).clamp(min=1)
    # Errors are relative to the box, or small defects would contribute almost nothing.
    target_sizes = target_sizes.clamp(min=0.25)
    size_loss = (sizes[:, None].log() - target_sizes.log()).abs()
    offset_loss = (centres[:, None] - target_centres).abs() / target_sizes.clamp(min=2)
    cell_loss = (_SIZE_WEIGHT * size_loss + _OFFSET_WEIGHT * offset_loss).sum(3)
    return (focal_loss + (weights * cell_loss).sum()) / is_valid.sum().clamp(min=1)
