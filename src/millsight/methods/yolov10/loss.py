"""One head's loss: BCE for classes, and CIoU with the distribution focal loss for boxes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from millsight.nn.assignment import AnchorAssignment, DetectionTargets, assign_task_aligned
from millsight.nn.backbone import STRIDES
from millsight.nn.boxes import compute_complete_iou

BIN_COUNT = 16
_CLASS_WEIGHT, _BOX_WEIGHT, _DFL_WEIGHT = 0.5, 7.5, 1.5


class YoloV10Predictions(NamedTuple):
    boxes: Tensor
    logits: Tensor
    bins: Tensor
    """For each side of a box, the logits of its distance from the anchor, in cells."""
    points: Tensor
    strides: Tensor
    box_features: list[Tensor]


def compute_head_loss(
    predicted: YoloV10Predictions, targets: DetectionTargets, top_k: int, min_quality: float = 0.0
) -> tuple[Tensor, AnchorAssignment]:
    """Return one head's loss, and its positive anchors.

    Args:
        predicted: The head's output.
        targets: The ground truth.
        top_k: Anchors for each target box. Both heads rank alike, so their best anchors agree.
        min_quality: A lower bound on the best anchor's target score.
    """
    scores = predicted.logits.sigmoid()
    positive = assign_task_aligned(
        scores,
        predicted.boxes,
        predicted.points,
        targets,
        top_k=top_k,
        score_power=0.5,
        iou_power=6.0,
        min_half_size=STRIDES[0] / 2,
        min_quality=min_quality,
    )
    positive_index = positive.image_indices, positive.anchor_indices
    target_scores = torch.zeros_like(scores)
    target_scores[*positive_index, positive.classes] = positive.quality
    classification_loss = binary_cross_entropy_with_logits(
        predicted.logits, target_scores, reduction="sum"
    )

    ciou_loss = 1 - compute_complete_iou(predicted.boxes[positive_index], positive.boxes)
    offsets = positive.boxes - predicted.points[positive.anchor_indices].repeat(1, 2)
    side_distances = (
        torch.cat([-offsets[:, :2], offsets[:, 2:]], 1) / predicted.strides[positive.anchor_indices]
    )
    # The two bins either side of the true distance share it.
    bin_offsets = side_distances.clamp(0, BIN_COUNT - 1)[..., None] - torch.arange(
        BIN_COUNT, device=side_distances.device
    )
    bin_weights = (1 - bin_offsets.abs()).relu()
    distribution_focal_loss = (
        -(bin_weights * predicted.bins[positive_index].log_softmax(2)).sum(2).mean(1)
    )
    box_loss = (
        (_BOX_WEIGHT * ciou_loss + _DFL_WEIGHT * distribution_focal_loss) * positive.quality
    ).sum()
    normalizer = positive.quality.sum().clamp(min=1)
    return (_CLASS_WEIGHT * classification_loss + box_loss) / normalizer, positive
