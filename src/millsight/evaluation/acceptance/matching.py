"""Pairing the line's reports with reference defects.

A person and a model seldom divide a patch of defects alike, so overlapping boxes pair many to many.
A report that is only within the tolerance stands for one reference defect at most.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from millsight.core.boxes import as_boxes, compute_box_areas, compute_intersection_area
from millsight.core.coils import Span
from millsight.evaluation.acceptance.evidence import LocatedDefect

# Of the smaller box.
_MIN_OVERLAP_FRACTION = 0.1
_TIE_MARGIN = 1e-9


class Pairing(NamedTuple):
    matches: list[LocatedDefect | None]
    """For each reference defect, the report that found it."""
    false_alarms: list[LocatedDefect]


def pair_defects(
    references: Sequence[LocatedDefect], reports: Sequence[LocatedDefect], tolerance: Span
) -> Pairing:
    """Pair `reports` with `references`, whatever their classes; `tolerance` is (across, along)."""
    reports = sorted(reports, key=lambda report: report.box[1])
    boxes = as_boxes([report.box for report in reports]).astype(float)
    faces = np.array([report.face for report in reports], object)
    labels = np.array([report.label for report in reports], object)
    tops, max_bottoms = boxes[:, 1].copy(), np.maximum.accumulate(boxes[:, 3])
    is_explained = np.zeros(len(reports), bool)
    match_indices: dict[int, int] = {}
    nearby_pairs: list[tuple[float, int, int]] = []
    for reference_index, reference in enumerate(references):
        box = np.array(reference.box, float)
        first = max_bottoms.searchsorted(box[1] - tolerance[1])
        indices = np.arange(first, tops.searchsorted(box[3] + tolerance[1], "right"))
        if reference.face:
            indices = indices[faces[indices] == reference.face]
        candidates = boxes[indices]
        gaps = np.maximum(candidates[:, :2] - box[2:], box[:2] - candidates[:, 2:])
        areas, area = compute_box_areas(candidates), (box[2] - box[0]) * (box[3] - box[1])
        shared = compute_intersection_area(candidates, box)
        overlaps = (gaps < 0).all(axis=1) & (shared >= _MIN_OVERLAP_FRACTION * areas.clip(max=area))
        is_explained[indices[overlaps]] = True
        if all(tolerance):
            # One long scratch must not stand for the other defects that are listed beside it.
            max_length = box[3] - box[1] + 2 * tolerance[1]
            is_short = candidates[:, 3] - candidates[:, 1] <= max_length
            overlaps &= is_short | (labels[indices] == reference.label)
        if overlaps.any():
            ious = shared / (areas + area - shared + 1e-9)
            # A listed point has an IoU of 0 with every report around it, so its class decides.
            ious += _TIE_MARGIN * (labels[indices] == reference.label)
            match_indices[reference_index] = int(indices[np.where(overlaps, ious, -1).argmax()])
        if all(tolerance):
            distances = (gaps / tolerance).max(axis=1)
            is_explained[indices[distances <= 1]] = True
            nearby_pairs += [
                (distance, reference_index, index)
                for distance, index in zip(distances.tolist(), indices.tolist(), strict=True)
                if distance <= 1
            ]
    used_indices = set(match_indices.values())
    for _, reference_index, index in sorted(nearby_pairs):
        if reference_index not in match_indices and index not in used_indices:
            match_indices[reference_index] = index
            used_indices.add(index)
    return Pairing(
        [
            reports[match_indices[index]] if index in match_indices else None
            for index in range(len(references))
        ],
        [reports[index] for index in np.flatnonzero(~is_explained)],
    )
