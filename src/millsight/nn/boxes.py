"""Differentiable box overlap. Boxes are x0, y0, x1, y1 in the last axis, and broadcast."""

import math

import torch
from torch import Tensor


def _compute_area(start: Tensor, end: Tensor) -> Tensor:
    size = (end - start).clamp(min=0)
    return size[..., 0] * size[..., 1]


def compute_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the intersection over union of the boxes `a` and `b` (..., 4)."""
    start, end = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    intersection = _compute_area(start, end)
    total_area = _compute_area(a[..., :2], a[..., 2:]) + _compute_area(b[..., :2], b[..., 2:])
    union = total_area - intersection
    return intersection / (union + 1e-7)


def compute_box_centres(boxes: Tensor) -> Tensor:
    """Return the centres (..., 2) of `boxes` (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_box_sizes(boxes: Tensor) -> Tensor:
    """Return the widths and heights (..., 2) of `boxes` (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def centre_size_to_corners(centre: Tensor, size: Tensor) -> Tensor:
    """Return boxes (..., 4) from their `centre` and `size` (..., 2)."""
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def compute_distance_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU of `a` and `b`, minus their normalised squared centre distance (DIoU)."""
    enclosing_size = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    squared_distance = (compute_box_centres(a) - compute_box_centres(b)).square().sum(-1)
    return compute_iou(a, b) - squared_distance / (enclosing_size.square().sum(-1) + 1e-7)


def compute_complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the DIoU of `a` and `b`, minus a penalty on unequal aspect ratios (CIoU).

    torchvision's IoU losses index by masks, which makes the host wait for a GPU several times.
    """
    angle_a, angle_b = (torch.atan2(*compute_box_sizes(boxes).unbind(-1)) for boxes in (a, b))
    aspect_error = 4 / math.pi**2 * (angle_a - angle_b).square()
    with torch.no_grad():
        weight = aspect_error / (1 - compute_iou(a, b) + aspect_error + 1e-7)
    return compute_distance_iou(a, b) - weight * aspect_error


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `values` (N, A, D) at `indices` (N, K)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def select_top_k(ranking: Tensor, count: int, *tensors: Tensor) -> list[Tensor]:
    """Return, of each of `tensors` (N, A, D), the `count` rows highest in `ranking` (N, A).

    Missing rows are zeros. With a fixed count, one exported graph serves tiles of every size.
    """
    padding = ranking.new_zeros(ranking.shape[0], count)
    top_indices = torch.cat([ranking, padding - 1e9], 1).topk(count).indices
    padded = (
        torch.cat([tensor, padding[..., None].expand(-1, -1, tensor.shape[2])], 1)
        for tensor in tensors
    )
    return [gather_rows(tensor, top_indices) for tensor in padded]


def compute_nms_suppression_mask(
    overlaps: Tensor, scores: Tensor, overlap_threshold: float, iteration_count: int = 1
) -> Tensor:
    """Return which scores non-maximum suppression (NMS) removes, in operations that export.

    Args:
        overlaps: Between each pair of boxes (N, K, K).
        scores: (N, K, classes).
        overlap_threshold: A box is suppressed if a higher-scoring one overlaps it by more.
        iteration_count: With 1, a suppressed box still suppresses others. More converge to greedy
            NMS.
    """
    suppresses = (
        (scores[:, None] > scores[:, :, None]) & (overlaps > overlap_threshold)[..., None]
    ).float()
    suppressed = suppresses.amax(2)
    for _ in range(iteration_count - 1):
        suppressed = (suppresses * (1 - suppressed[:, None])).amax(2)
    return suppressed > 0
