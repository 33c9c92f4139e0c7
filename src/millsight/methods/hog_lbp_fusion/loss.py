"""The losses of the cascades and of the sliding window."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, cross_entropy, one_hot

WINDOW_STRIDE = 4
_LABEL_SMOOTHING = 0.05


def compute_cascade_loss(first: Tensor, second: Tensor, class_indices: Tensor) -> Tensor:
    """Return the loss of the `first` and `second` stages' logits (N, K) on `class_indices` (N)."""
    first_loss, second_loss = (
        cross_entropy(logits, class_indices, label_smoothing=_LABEL_SMOOTHING, reduction="none")
        for logits in (first, second)
    )
    # The second stage learns most from examples where the first has low confidence.
    sample_weights = 1.2 - first.detach().softmax(1).gather(1, class_indices[:, None])[:, 0]
    return (first_loss.mean() + (sample_weights * second_loss).sum() / sample_weights.sum()) / 2


def compute_window_loss(logits: Tensor, class_indices: Tensor, masks: Tensor) -> Tensor:
    """Return cross-entropy plus Dice, so that a small defect counts as much as a large one.

    Args:
        logits: (N, classes, H / 4, W / 4).
        class_indices: (N), where `classes` stands for the background.
        masks: (N, H, W, 1), 255 where defective.
    """
    class_count = logits.shape[1]
    coverage = avg_pool2d(masks.permute(0, 3, 1, 2).float() / 255, WINDOW_STRIDE)
    class_mask = one_hot(class_indices, class_count + 1)[:, :class_count, None, None]
    # Every class's window learns a marked defect, so that a wrong name keeps its region. A label
    # for the whole image marks nothing, and only tells its own class from the others.
    has_image_label = coverage.amin((2, 3), keepdim=True) > 0.99
    targets = coverage * torch.where(has_image_label, class_mask, 1)
    predicted_mask, target_mask = (logits.sigmoid() * class_mask).sum(1), coverage[:, 0]
    intersection = (predicted_mask * target_mask).sum((1, 2))
    dice = 2 * intersection / ((predicted_mask + target_mask).sum((1, 2)) + 1e-3)
    has_defect = target_mask.amax((1, 2)) > 0
    dice_loss = ((1 - dice) * has_defect).sum() / has_defect.sum().clamp(min=1)
    return 2 * binary_cross_entropy_with_logits(logits, targets) + dice_loss
