"""Box coding, region sampling, and the losses of the proposal network and the RoI head."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, smooth_l1_loss

from millsight.nn.assignment import DetectionTargets
from millsight.nn.boxes import (
    centre_size_to_corners,
    compute_box_centres,
    compute_box_sizes,
    compute_iou,
    gather_rows,
)

_POSITIVE_ANCHOR_IOU, _NEGATIVE_ANCHOR_IOU, _POSITIVE_REGION_IOU = 0.6, 0.3, 0.5
_SAMPLED_REGION_COUNT, _MAX_POSITIVE_REGIONS = 48, 16
_BOX_WEIGHT = 2.0


def encode_boxes(references: Tensor, boxes: Tensor) -> Tensor:
    """Return `boxes` (..., 4) as centre shifts and log scales relative to `references`."""
    size = compute_box_sizes(references).clamp(min=1)
    shift = (compute_box_centres(boxes) - compute_box_centres(references)) / size
    return torch.cat([shift, (compute_box_sizes(boxes).clamp(min=1) / size).log()], -1)


def decode_boxes(references: Tensor, deltas: Tensor) -> Tensor:
    """Return the boxes (..., 4) that `deltas` encodes relative to `references`."""
    size = compute_box_sizes(references)
    scale = deltas[..., 2:].clamp(max=3).exp()
    return centre_size_to_corners(
        compute_box_centres(references) + deltas[..., :2] * size, size * scale
    )


def _compute_target_ious(boxes: Tensor, targets: DetectionTargets) -> Tensor:
    """N x boxes x target boxes. The padding has no area, so it overlaps nothing."""
    return compute_iou(boxes[..., None, :], targets.boxes[:, None])


def _compute_box_loss(
    references: Tensor, deltas: Tensor, target_boxes: Tensor, is_positive: Tensor
) -> Tensor:
    target_deltas = encode_boxes(references, target_boxes)
    errors = smooth_l1_loss(deltas, target_deltas, beta=0.05, reduction="none").sum(-1)
    return _BOX_WEIGHT * (errors * is_positive).sum() / is_positive.sum().clamp(min=1)


def compute_rpn_loss(
    anchors: Tensor, logits: Tensor, deltas: Tensor, targets: DetectionTargets
) -> Tensor:
    """Return the loss of `logits` (N, A) and `deltas` (N, A, 4) at `anchors`, on `targets`."""
    ious = _compute_target_ious(anchors[None], targets)
    best_iou, matched_box = ious.max(2)
    closest = (ious >= 0.95 * ious.amax(1, keepdim=True)) & (ious > 0)
    is_positive = (best_iou >= _POSITIVE_ANCHOR_IOU) | closest.any(2)
    is_negative = (best_iou < _NEGATIVE_ANCHOR_IOU) & ~is_positive
    # Positive and negative anchors count half each, as they would in a balanced sample.
    positive_weights = is_positive / is_positive.sum().clamp(min=1)
    weights = positive_weights + is_negative / is_negative.sum().clamp(min=1)
    classification_loss = (
        binary_cross_entropy_with_logits(logits, is_positive.float(), weights, reduction="sum") / 2
    )
    target_boxes = gather_rows(targets.boxes, matched_box)
    return classification_loss + _compute_box_loss(anchors, deltas, target_boxes, is_positive) / 2


def sample_regions(proposals: Tensor, targets: DetectionTargets) -> Tensor:
    """Return 48 random boxes of `proposals` (N, R, 4) and `targets`, at most a third positive."""
    regions = torch.cat([proposals, targets.boxes], 1)
    is_positive = _compute_target_ious(regions, targets).amax(2) >= _POSITIVE_REGION_IOU
    random_priority = torch.rand_like(regions[..., 0]) * (compute_box_sizes(regions).amin(2) >= 1)
    is_selected = (
        random_priority * is_positive
        >= (random_priority * is_positive).topk(_MAX_POSITIVE_REGIONS).values[:, -1:]
    )
    ranking = torch.where(is_positive, random_priority + 2 * is_selected - 1, random_priority)
    return gather_rows(regions, ranking.topk(_SAMPLED_REGION_COUNT).indices)


def compute_roi_head_loss(
    regions: Tensor, logits: Tensor, deltas: Tensor, targets: DetectionTargets
) -> Tensor:
    """Return the loss of `logits` (N, R, K) and `deltas` (N, R, 4) at `regions`, on `targets`."""
    best_iou, matched_box = _compute_target_ious(regions, targets).max(2)
    is_positive = best_iou >= _POSITIVE_REGION_IOU
    class_indices = torch.where(
        is_positive, targets.classes.gather(1, matched_box), logits.shape[2] - 1
    )
    classification_loss = cross_entropy(logits.flatten(0, 1), class_indices.flatten())
    target_boxes = gather_rows(targets.boxes, matched_box)
    return classification_loss + _compute_box_loss(regions, deltas, target_boxes, is_positive) / 2
