"""The losses that the fuzzy parts add to YOLOv10's."""

import torch
from torch import Tensor

from millsight.nn.boxes import compute_box_centres, compute_box_sizes

_CENTRE_ERROR_QUANTILE = 0.9


def compute_dice_loss(membership: Tensor, target: Tensor) -> Tensor:
    """Return the Dice loss of `membership` and `target` over the batch, clean tiles included."""
    return 1 - (2 * (membership * target).sum() + 1) / (membership.sum() + target.sum() + 1)


def compute_pinball_loss(widths: Tensor, errors: Tensor, quantile: float) -> Tensor:
    """Return the loss of each of `widths`, which is lowest at that `quantile` of `errors`."""
    excess = errors - widths
    return torch.maximum(quantile * excess, (quantile - 1) * excess)


def compute_centre_width_loss(
    relative_widths: Tensor, boxes: Tensor, target_boxes: Tensor
) -> Tensor:
    """Return a loss that is lowest when 90 % of the centre errors lie within the widths.

    Args:
        relative_widths: (P, 2), as fractions of the size of `boxes`.
        boxes: The positive anchors' predictions (P, 4).
        target_boxes: The box that each is assigned to (P, 4).
    """
    offsets = compute_box_centres(boxes) - compute_box_centres(target_boxes)
    errors = offsets.abs() / compute_box_sizes(boxes).clamp(min=1)
    losses = compute_pinball_loss(relative_widths, errors, _CENTRE_ERROR_QUANTILE)
    return losses.sum() / max(len(errors), 1)
