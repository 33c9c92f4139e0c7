"""Geometry on arrays of boxes. A box is x0, y0, x1, y1 in pixels, 0-based, its end exclusive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from millsight.core.arrays import Array

Box = tuple[float, float, float, float]


def as_boxes(rows: Sequence[Sequence[float]] | Array) -> Array:
    """Return `rows` as a float64 array (N, 4), even if there are none."""
    return np.asarray(rows, np.float64).reshape(-1, 4)


def compute_box_sizes(boxes: Array) -> Array:
    """Return the width and height (..., 2) of `boxes` (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_areas(boxes: Array) -> Array:
    """Return the areas (...) of `boxes` (..., 4)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip_boxes(boxes: Array, region: Sequence[float] | Array) -> Array:
    """Clip `boxes` (..., 4) to `region`, which is one box or one for each."""
    bounds = np.asarray(region)
    return np.minimum(np.maximum(boxes, bounds[..., [0, 1, 0, 1]]), bounds[..., [2, 3, 2, 3]])


def compute_intersection_area(first: Array, second: Array) -> Array:
    """Return the intersection areas of the boxes `first` and `second`, which broadcast."""
    x0, y0 = (np.maximum(first[..., axis], second[..., axis]) for axis in (0, 1))
    x1, y1 = (np.minimum(first[..., axis], second[..., axis]) for axis in (2, 3))
    return np.maximum(x1 - x0, 0) * np.maximum(y1 - y0, 0)


def compute_pairwise_intersection(first: Array, second: Array) -> Array:
    """Return the intersection areas (N, M) of `first` (N, 4) and `second` (M, 4)."""
    return compute_intersection_area(first[:, None], second)


def compute_elementwise_iou(first: Array, second: Array) -> Array:
    """Return the intersection over union of the boxes `first` and `second`, which broadcast."""
    intersection = compute_intersection_area(first, second)
    union = compute_box_areas(first) + compute_box_areas(second) - intersection
    return intersection / np.maximum(union, 1e-9)


def compute_pairwise_iou(first: Array, second: Array) -> Array:
    """Return the intersection over union (N, M) of `first` (N, 4) and `second` (M, 4)."""
    return compute_elementwise_iou(first[:, None], second)


@dataclass(frozen=True, slots=True)
class Detections:
    """Scored boxes with class indices, as parallel arrays."""

    boxes: Array
    scores: Array
    classes: Array
    details: Array | None = None
    """For each, a dictionary of the optional fields of its `Defect`, such as "mask"."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Array | slice) -> "Detections":
        details = None if self.details is None else self.details[index]
        return Detections(self.boxes[index], self.scores[index], self.classes[index], details)

    def sort_by_score(self) -> "Detections":
        """Return the detections with the highest score first. Ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def with_boxes(self, boxes: Array) -> "Detections":
        """Return the detections with `boxes` (N, 4) in place of their own."""
        return Detections(boxes, self.scores, self.classes, self.details)

    def with_details(self, details: Sequence[dict[str, Any]]) -> "Detections":
        """Return the detections with each of `details` merged into its own."""
        merged = [old | new for old, new in zip(self.get_details(), details, strict=True)]
        return Detections(self.boxes, self.scores, self.classes, np.array(merged, object))

    def get_details(self) -> list[dict[str, Any]]:
        """Return the optional `Defect` fields of each detection."""
        return [{}] * len(self) if self.details is None else self.details.tolist()

    @classmethod
    def empty(cls) -> Self:
        """Return no detections."""
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.intp))

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> Self:
        """Return the detections of all `parts`, in order. There must be at least one part."""
        details = None
        if any(part.details is not None for part in parts):
            details = np.array([entry for part in parts for entry in part.get_details()], object)
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.classes for part in parts]),
            details,
        )
