"""Task-aligned assignment: each target box gets the anchors that already predict it best."""

from typing import NamedTuple

import torch
from torch import Tensor

from millsight.nn.boxes import compute_iou


class DetectionTargets(NamedTuple):
    """The ground truth of a batch: `boxes` (N, B, 4), and `classes` (N, B) padded with -1."""

    boxes: Tensor
    classes: Tensor
    masks: Tensor
    """N x height x width x 1, 255 where defective: labelled masks, or else the boxes filled in."""


class AnchorAssignment(NamedTuple):
    """The positive anchors, as parallel vectors."""

    image_indices: Tensor
    anchor_indices: Tensor
    boxes: Tensor
    classes: Tensor
    quality: Tensor
    """The target score: for a box's best anchor, the best IoU that any reaches."""


@torch.no_grad()
def assign_task_aligned(
    scores: Tensor,
    boxes: Tensor,
    points: Tensor,
    targets: DetectionTargets,
    top_k: int,
    score_power: float,
    iou_power: float,
    min_half_size: float,
    min_quality: float = 0.0,
) -> AnchorAssignment:
    """Return the positive anchors, ranked by score^`score_power` x IoU^`iou_power`.

    Args:
        scores: Predicted class scores (N, A, classes).
        boxes: Predicted boxes (N, A, 4), in network pixels.
        points: Anchor centres (A, 2).
        targets: The ground truth.
        top_k: The maximum number of anchors for each target box.
        score_power: The exponent of the class score.
        iou_power: The exponent of the IoU.
        min_half_size: Boxes count as at least twice this wide, so that thin ones contain anchors.
        min_quality: A lower bound on the best anchor's target score. A tiny box starts at an IoU
            near 0, and would otherwise contribute almost nothing to the loss.
    """
    target_boxes = targets.boxes[:, :, None]
    centre = (target_boxes[..., :2] + target_boxes[..., 2:]) / 2
    half_size = ((target_boxes[..., 2:] - target_boxes[..., :2]) / 2).clamp(min=min_half_size)
    inside = ((points - centre).abs() <= half_size).all(dim=-1) & (targets.classes >= 0)[..., None]
    ious = compute_iou(target_boxes, boxes[:, None]).clamp(min=1e-3) * inside
    class_indices = targets.classes.clamp(min=0)[..., None].expand(-1, -1, scores.shape[1])
    alignment = (
        scores.transpose(1, 2).gather(1, class_indices).clamp(min=1e-4) ** score_power
        * ious**iou_power
    )

    top_indices = alignment.topk(min(top_k, alignment.shape[2]), dim=2).indices
    is_positive = torch.zeros_like(inside).scatter_(2, top_indices, True) & inside
    matched_box = (ious * is_positive).argmax(dim=1, keepdim=True)
    is_positive &= torch.zeros_like(is_positive).scatter_(1, matched_box, True)

    alignment = alignment * is_positive
    max_quality = (ious * is_positive).amax(dim=2, keepdim=True).clamp(min=min_quality)
    quality = alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30) * max_quality
    image_indices, box_indices, anchor_indices = is_positive.nonzero(as_tuple=True)
    return AnchorAssignment(
        image_indices,
        anchor_indices,
        targets.boxes[image_indices, box_indices],
        targets.classes[image_indices, box_indices],
        quality[image_indices, box_indices, anchor_indices],
    )
