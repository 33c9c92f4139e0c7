"""The detector's loss."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from millsight.nn.assignment import DetectionTargets, assign_task_aligned
from millsight.nn.backbone import STRIDES
from millsight.nn.boxes import compute_distance_iou

_BOX_WEIGHT = 4.0
_PRESENCE_WEIGHT = 2.0
_TOP_K = 13
_IOU_POWER = 2.0


class DetectorPredictions(NamedTuple):
    boxes: Tensor
    logits: Tensor
    presence: Tensor
    """For each tile and class, the logit of that class being anywhere in it."""
    points: Tensor
    embeddings: Tensor


def compute_detection_loss(predicted: DetectorPredictions, targets: DetectionTargets) -> Tensor:
    """Return the classification, box and presence losses of `predicted` on `targets`, summed."""
    scores = predicted.logits.sigmoid()
    positive = assign_task_aligned(
        scores,
        predicted.boxes,
        predicted.points,
        targets,
        top_k=_TOP_K,
        score_power=0.5,
        iou_power=_IOU_POWER,
        min_half_size=STRIDES[0] * 0.75,
    )
    target_scores = torch.zeros_like(scores)
    target_scores[positive.image_indices, positive.anchor_indices, positive.classes] = (
        positive.quality
    )
    classification_loss = binary_cross_entropy_with_logits(
        predicted.logits, target_scores, reduction="sum"
    )
    boxes = predicted.boxes[positive.image_indices, positive.anchor_indices]
    box_loss = ((1 - compute_distance_iou(boxes, positive.boxes)) * positive.quality).sum()

    classes = torch.arange(scores.shape[2], device=scores.device)
    present = (targets.classes[..., None] == classes).any(dim=1).float()
    presence_loss = binary_cross_entropy_with_logits(predicted.presence, present)
    normalizer = positive.quality.sum().clamp(min=len(scores) / 4)
    anchor_loss = (classification_loss + _BOX_WEIGHT * box_loss) / normalizer
    return anchor_loss + _PRESENCE_WEIGHT * presence_loss
