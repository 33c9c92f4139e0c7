"""Choosing the frames that are most worth labelling next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from millsight.commissioning.appearance import compute_nearest_distances, find_representatives
from millsight.commissioning.frame_index import FrameIndex, IndexedFrame
from millsight.core.arrays import Array
from millsight.core.progress import Progress
from millsight.evaluation.false_alarms import compute_logits
from millsight.runtime.metal.config import SurfaceLimits
from millsight.runtime.model import ImageModel

SelectionReason = Literal["uncertain", "alarm", "unusual", "surface", "random"]

_MAX_SCORED_FRAME_COUNT = 4000
_MIN_LOCATED_SCORE = 0.1
# Each reason's frames are cluster representatives of a shortlist this many times as long.
_SHORTLIST_FACTOR = 4
_UNCERTAIN_FRACTION, _ALARM_FRACTION, _UNUSUAL_FRACTION = 0.6, 0.25, 0.6


@dataclass(frozen=True)
class SelectedFrame:
    """A frame to label. `reason` is "uncertain", "alarm", "unusual", "surface" or "random"."""

    path: Path
    reason: SelectionReason
    score: float | None = None
    """The model's, if one selected the frame."""


@dataclass(frozen=True)
class _Criterion:
    reason: SelectionReason
    fraction: float
    """Of the frames to select. The last criterion takes the rest."""
    priorities: Array
    """For each frame. Minus infinity excludes it."""
    embeddings: Array
    shortlist_factor: int = _SHORTLIST_FACTOR


def select_frames(
    index: FrameIndex,
    pool: Sequence[IndexedFrame],
    labelled: Sequence[IndexedFrame],
    count: int,
    model: ImageModel | None,
    rng: np.random.Generator,
    progress: Progress,
) -> list[SelectedFrame]:
    """Return `count` frames of `pool`, or all that show metal if there are fewer.

    Args:
        index: Standardises the embeddings.
        pool: The frames to choose from.
        labelled: Frames whose appearance is covered already.
        count: How many to choose.
        model: The latest model, if there is one.
        rng: Draws the part of a large `pool` that is scored.
        progress: Receives the fraction scored.
    """
    min_level = SurfaceLimits().min_metal_level
    frames = [frame for frame in pool if frame.features.imaging.level >= min_level] or list(pool)
    sampled_indices = rng.permutation(len(frames))[: max(_MAX_SCORED_FRAME_COUNT, count)]
    frames = [frames[frame_index] for frame_index in sorted(sampled_indices)]
    if not (frames and count):
        return []
    tiles = [index.get_embeddings(frame) for frame in frames]
    surfaces = np.array([np.median(embeddings, axis=0) for embeddings in tiles])
    known_tiles = [index.get_embeddings(frame) for frame in labelled]

    def compute_novelty(embeddings: Array) -> Array:
        if not known_tiles:
            return rng.random(len(embeddings))
        return compute_nearest_distances(embeddings, np.concatenate(known_tiles))

    scores: Sequence[float | None] = [None] * len(frames)
    if model:
        scores, tile_indices = _score_frames(model, frames, progress)
        peaks = np.array([rows[row] for rows, row in zip(tiles, tile_indices, strict=True)])
        # A threshold from few clean frames is noisy, so the boundary lies halfway to a logit of 0.
        threshold_logit = compute_logits(model.pipeline.thresholds).mean()
        margins = compute_logits(np.array(scores)) - threshold_logit / 2
        alarm_priorities = np.where(margins > 0, compute_novelty(peaks), -np.inf)
        criteria = [
            _Criterion("uncertain", _UNCERTAIN_FRACTION, -abs(margins), peaks),
            # Only the single most novel frames would be outliers, which teach little.
            _Criterion("alarm", _ALARM_FRACTION, alarm_priorities, peaks, 30),
        ]
    else:
        tile_scores = [np.array(frame.features.tile_scores) for frame in frames]
        peaks = np.array([rows[row.argmax()] for rows, row in zip(tiles, tile_scores, strict=True)])
        priorities = np.array([row.max() for row in tile_scores])
        criteria = [_Criterion("unusual", _UNUSUAL_FRACTION, priorities, peaks)]
    criteria.append(_Criterion("surface", 1, compute_novelty(surfaces), surfaces, 50))
    return [
        SelectedFrame(frames[frame_index].path, reason, scores[frame_index])
        for frame_index, reason in _apply_criteria(criteria, count).items()
    ]


def _score_frames(
    model: ImageModel, frames: list[IndexedFrame], progress: Progress
) -> tuple[list[float], list[int]]:
    """Return each frame's score, and the index of the tile that has its strongest detection."""
    scores, tile_indices = [], []
    records = model.inspect_many([frame.path for frame in frames], min_score=_MIN_LOCATED_SCORE)
    for frame, record in zip(frames, records, strict=True):
        scores.append(record.score or 0.0)
        boxes = [defect.box for defect in record.defects if not defect.harmless]
        tile_indices.append(frame.get_tile_index(boxes[0]) if boxes else 0)
        progress.advance(len(scores) / len(frames), "scoring the frames")
    return scores, tile_indices


def _apply_criteria(criteria: list[_Criterion], count: int) -> dict[int, SelectionReason]:
    reason_by_index: dict[int, SelectionReason] = {}
    for criterion in criteria:
        quota = min(round(criterion.fraction * count), count - len(reason_by_index))
        priorities = criterion.priorities.astype(float)
        priorities[list(reason_by_index)] = -np.inf
        ranking = np.argsort(-priorities, kind="stable")[: np.isfinite(priorities).sum()]
        shortlist = ranking[: quota * criterion.shortlist_factor]
        if len(shortlist):
            rows = find_representatives(criterion.embeddings[shortlist], quota)
            reason_by_index |= dict.fromkeys(shortlist[sorted(rows)].tolist(), criterion.reason)
    return reason_by_index
