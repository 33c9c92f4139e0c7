"""Non-maximum suppression (NMS) with box voting, on a batch of tiles."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import (
    Box,
    Detections,
    clip_boxes,
    compute_box_sizes,
    compute_elementwise_iou,
)

NMS_IOU_THRESHOLD = 0.5
# These two limits apply only to candidates below `_UNCAPPED_SCORE`, and so any fitted threshold.
_MAX_CANDIDATES = 600
_MAX_DETECTIONS = 100
_UNCAPPED_SCORE = 0.05
# A candidate votes on a kept box if it has this fraction of its score. Being relative, the rule
# gives a defect the same box at any threshold.
MIN_VOTER_SCORE_RATIO = 0.5
_MIN_SCORE = 1e-6


class TileDetections(NamedTuple):
    detections: Detections
    """Highest score first."""
    anchors: Array
    """The index of the anchor that each came from."""


def apply_batched_nms(
    boxes: Array, scores: Array, candidate_thresholds: Array, region: Box
) -> list[TileDetections]:
    """Run class-wise NMS on `boxes` (tiles, anchors, 4) and `scores` (tiles, anchors, classes).

    `candidate_thresholds` has the lowest score to keep for each class. Boxes are clipped to
    `region`.
    """
    tile_count, _, class_count = scores.shape
    voter_thresholds = (candidate_thresholds * MIN_VOTER_SCORE_RATIO).astype(scores.dtype)
    # Comparing with a scalar first is several times faster than broadcasting over the classes.
    flat_scores = scores.ravel()
    indices = (flat_scores >= voter_thresholds.min()).nonzero()[0]
    indices = indices[flat_scores[indices] >= voter_thresholds[indices % class_count]]
    tiles, anchors, classes = np.unravel_index(indices, scores.shape)
    clipped_boxes = clip_boxes(boxes[tiles, anchors], region)
    groups = tiles * class_count + classes
    valid_indices = _is_nonempty(clipped_boxes).nonzero()[0]
    order = valid_indices[groups[valid_indices].argsort(kind="stable")]
    candidates = Detections(clipped_boxes[order], flat_scores[indices[order]], classes[order])
    tiles, groups = tiles[order], groups[order]

    tile_ranges = _get_tile_ranges(tiles, tile_count)
    keep_indices = _compute_keep_indices(candidates, tile_ranges, candidate_thresholds)
    voted_boxes = _apply_box_voting(candidates, groups, keep_indices)
    kept = Detections(
        voted_boxes, candidates.scores[keep_indices], candidates.classes[keep_indices]
    )
    anchors = anchors[order[keep_indices]]
    return [
        TileDetections(kept[start:end], anchors[start:end])
        for start, end in _get_tile_ranges(tiles[keep_indices], tile_count)
    ]


def select_by_score(
    boxes: Array, scores: Array, candidate_thresholds: Array, region: Box
) -> Iterator[TileDetections]:
    """Select the `boxes` whose `scores` reach `candidate_thresholds`, and clip them to `region`.

    It replaces `apply_batched_nms`, with the same shapes, for a graph that needs no NMS.
    """
    min_scores = np.maximum(candidate_thresholds, _MIN_SCORE)
    for tile_boxes, tile_scores in zip(boxes, scores, strict=True):
        anchors, classes = np.nonzero(tile_scores >= min_scores)
        detections = Detections(
            clip_boxes(tile_boxes[anchors], region), tile_scores[anchors, classes], classes
        )
        order = np.argsort(-detections.scores, kind="stable")
        order = order[_is_nonempty(detections.boxes[order])]
        keep_indices = _limit_low_scores(order, detections.scores)
        yield TileDetections(detections[keep_indices], anchors[keep_indices])


def _is_nonempty(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0] >= 1) & (boxes[:, 3] - boxes[:, 1] >= 1))


def _limit_low_scores(ranked_indices: Array, scores: Array) -> Array:
    """Return the first `_MAX_DETECTIONS` of `ranked_indices`, and any others with a high score."""
    if len(ranked_indices) <= _MAX_DETECTIONS:
        return ranked_indices
    high_score_count = int(np.count_nonzero(scores[ranked_indices] >= _UNCAPPED_SCORE))
    return ranked_indices[: max(high_score_count, _MAX_DETECTIONS)]


def _get_tile_ranges(tiles: Array, tile_count: int) -> Iterable[tuple[int, int]]:
    """Return the start and end of each tile's entries in the sorted indices `tiles`."""
    return pairwise(tiles.searchsorted(np.arange(tile_count + 1)).tolist())


def _compute_keep_indices(
    candidates: Detections, tile_ranges: Iterable[tuple[int, int]], candidate_thresholds: Array
) -> Array:
    """Return the indices that survive NMS, tile by tile and highest score first."""
    boxes = candidates.boxes
    rectangles: Any = np.concatenate([boxes[:, :2], compute_box_sizes(boxes)], axis=1)
    classes: Any = candidates.classes
    scores: Any = np.where(candidates.scores >= candidate_thresholds[classes], candidates.scores, 0)
    keep_indices = [np.zeros(0, np.intp)]
    for start, end in tile_ranges:
        if end == start:
            continue
        tile_scores, top_k = scores[start:end], _MAX_CANDIDATES
        if end - start > top_k:
            top_k = max(int(np.count_nonzero(tile_scores >= _UNCAPPED_SCORE)), top_k)
        survivors = cv2.dnn.NMSBoxesBatched(
            rectangles[start:end], tile_scores, classes[start:end], 0, NMS_IOU_THRESHOLD, 1, top_k
        )
        keep_indices.append(_limit_low_scores(np.asarray(survivors, np.intp) + start, scores))
    return np.concatenate(keep_indices)


def _apply_box_voting(candidates: Detections, groups: Array, keep_indices: Array) -> Array:
    """Return each kept box as the weighted mean of the overlapping candidates of its group."""
    starts = groups.searchsorted(groups[keep_indices], "left")
    counts = groups.searchsorted(groups[keep_indices], "right") - starts
    first_indices = counts.cumsum() - counts
    owners = keep_indices.repeat(counts)
    voters = np.arange(len(owners)) + (starts - first_indices).repeat(counts)
    boxes, scores = candidates.boxes.take(voters, axis=0), candidates.scores[voters]
    overlaps = compute_elementwise_iou(candidates.boxes.take(owners, axis=0), boxes)
    min_scores = MIN_VOTER_SCORE_RATIO * candidates.scores[owners]
    is_voting = (overlaps > NMS_IOU_THRESHOLD) & (scores >= min_scores)
    weights = (is_voting * overlaps * scores)[:, None]
    return np.add.reduceat(weights * boxes, first_indices) / np.add.reduceat(weights, first_indices)
