"""Fitting anchors to the data, and the loss of the anchors that match each target box."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from millsight.core.arrays import Array
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import STRIDES
from millsight.nn.boxes import (
    compute_box_centres,
    compute_box_sizes,
    compute_complete_iou,
    compute_iou,
)

ANCHORS_PER_LEVEL = 3
_POSITIVE_SHAPE_IOU = 0.4
_BOX_WEIGHT = 3.0


class YoloV4Predictions(NamedTuple):
    boxes: Tensor
    objectness: Tensor
    logits: Tensor
    points: Tensor
    shapes: Tensor
    strides: Tensor


def _compute_shape_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of two widths and heights, laid on one centre."""
    intersection = torch.minimum(a, b).prod(-1)
    return intersection / (a.prod(-1) + b.prod(-1) - intersection)


def fit_anchors(box_sizes: Array) -> Array:
    """Cluster `box_sizes` (B, 2) by k-means on IoU. Return 9 anchor sizes, smallest first."""
    count = len(STRIDES) * ANCHORS_PER_LEVEL
    boxes = torch.from_numpy(box_sizes[np.argsort(box_sizes.prod(axis=1), kind="stable")])
    anchors = boxes[((torch.arange(count) + 0.5) * len(boxes) / count).long()]
    for _ in range(50):
        nearest = _compute_shape_iou(boxes[:, None], anchors).argmax(1)
        for index in set(nearest.tolist()):
            anchors[index] = boxes[nearest == index].log().mean(0).exp()
    return anchors[anchors.prod(1).argsort()].numpy()


def compute_anchor_loss(predicted: YoloV4Predictions, targets: DetectionTargets) -> Tensor:
    """Return the loss of `predicted` on `targets`.

    An anchor is positive if its shape matches a box, in the four cells nearest the box's centre.
    """
    target_boxes = targets.boxes[:, :, None]
    is_near = (
        (predicted.points - compute_box_centres(target_boxes)).abs() < predicted.strides
    ).all(3)
    shape_ious = (
        _compute_shape_iou(predicted.shapes, compute_box_sizes(target_boxes))
        * is_near
        * (targets.classes >= 0)[..., None]
    )
    is_positive = (shape_ious > 0) & (
        shape_ious >= shape_ious.amax(2, keepdim=True).clamp(max=_POSITIVE_SHAPE_IOU)
    )
    best_iou, matched_box = (shape_ious * is_positive).max(1)
    image_indices, _ = positive_index = (best_iou > 0).nonzero(as_tuple=True)
    boxes = predicted.boxes[positive_index]
    matched_boxes = targets.boxes[image_indices, matched_box[positive_index]]

    target_objectness = torch.zeros_like(best_iou)
    target_objectness[positive_index] = compute_iou(boxes.detach(), matched_boxes)
    objectness_loss = binary_cross_entropy_with_logits(
        predicted.objectness[..., 0], target_objectness, reduction="sum"
    )
    classes = one_hot(
        targets.classes[image_indices, matched_box[positive_index]], predicted.logits.shape[2]
    ).float()
    classification_loss = binary_cross_entropy_with_logits(
        predicted.logits[positive_index], classes, reduction="sum"
    )
    box_loss = (1 - compute_complete_iou(boxes, matched_boxes)).sum()
    total_loss = objectness_loss + classification_loss / 2 + _BOX_WEIGHT * box_loss
    return total_loss / max(len(image_indices), len(best_iou))
