"""Every cell is supervised, and so are the highest ones, which decide a frame's verdict."""

import math

from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, softplus

_CELL_WEIGHT = 5.0
_DICE_WEIGHT = 0.35
_PEAK_WEIGHT = 0.7
_PEAK_CELL_COUNT = 3
# A crack of one pixel covers a quarter of a cell.
_MIN_COVERAGE = 0.15
# Unbounded logits would saturate the scores, which then could not rank frames.
_BAG_LABEL_SMOOTHING = 0.02
_BAG_TEMPERATURE = 1.5


def compute_segmentation_loss(logits: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss, and each crop's highest score.

    `logits` and `coverage`, the defective fraction of each cell, are (N, classes, h, w).
    """
    logits, coverage = logits.flatten(2), coverage.flatten(2)
    cell_loss = binary_cross_entropy_with_logits(logits, coverage)
    probabilities = logits.sigmoid()
    intersections = (probabilities * coverage).sum(2)
    totals = probabilities.sum(2) + coverage.sum(2)
    is_present = (coverage.amax(2) > _MIN_COVERAGE).float()
    # Over the batch, Dice penalises false masks. For each crop, it gives small defects their say.
    batch_dice = ((2 * intersections.sum(0) + 1) / (totals.sum(0) + 1)).mean()
    crop_errors = (1 - (2 * intersections + 1) / (totals + 1)) * is_present
    dice_loss = 1 - batch_dice + crop_errors.sum() / is_present.sum().clamp(min=1)
    peaks = logits.topk(_PEAK_CELL_COUNT).values.mean(2)
    peak_loss = binary_cross_entropy_with_logits(peaks, is_present)
    loss = _CELL_WEIGHT * cell_loss + _DICE_WEIGHT * dice_loss + _PEAK_WEIGHT * peak_loss
    return loss, peaks.detach().amax(1).sigmoid()


def compute_bag_loss(logits: Tensor, presence: Tensor) -> tuple[Tensor, Tensor]:
    """Return the multiple-instance loss of whole frames, and each frame's highest score.

    `logits` are (N, classes, h, w), and `presence` (N, classes) is 1 for each class in a frame.
    """
    # A position's 2 x 2 cells have separate weights. Unless averaged, only one learns to fire.
    logits = avg_pool2d(logits, 2)
    logits = avg_pool2d(logits, 3, 1, 1, count_include_pad=False).flatten(2)
    # This pooling is a mean while the map is flat, so that every cell gets a gradient, and tends
    # to the maximum as peaks form. It rewards covering a defect, and not only its clearest part.
    log_count = math.log(logits.shape[2])
    pooled = _BAG_TEMPERATURE * ((logits / _BAG_TEMPERATURE).logsumexp(2) - log_count)
    peaks = logits.topk(_PEAK_CELL_COUNT).values.mean(2)
    targets = presence * (1 - _BAG_LABEL_SMOOTHING)
    bag_loss = sum(binary_cross_entropy_with_logits(scores, targets) for scores in (pooled, peaks))
    cell_loss = (softplus(logits).mean(2) * (1 - presence)).mean()
    return _CELL_WEIGHT * cell_loss + _PEAK_WEIGHT * bag_loss, peaks.detach().amax(1).sigmoid()
