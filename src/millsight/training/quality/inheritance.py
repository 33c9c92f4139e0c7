"""A parent model's quality limits, extended to new images. What it accepted stays accepted."""

from collections.abc import Callable, Sequence

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.runtime.manifest import QualityLimits
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.runtime.quality import OodScorer, TileQualityChecker
from millsight.training.quality.fitting import fit_quality_limits, stack_tiles

# A reviewed image that is really blurred must not switch the check off.
_MAX_FOCUS_FACTOR = 1.6
# Of the limit. It leaves a margin for further images of the same surface.
_MAX_COVERED_SCORE_FRACTION = 0.6
_MAX_ADDED_CENTROID_COUNT = 24
_MAX_CENTROID_COUNT = 256
_APPEARANCE_LIMITS = (
    "max_shadow_area",
    "max_saturated_fraction",
    "min_metal_level",
    "min_detail",
    "min_zone_detail",
    "min_detail_ratio",
)


def extend_ood_scorer(scorer: OodScorer, max_ood_score: float, embeddings: Array) -> OodScorer:
    """Return `scorer` with centroids for those `embeddings` (N, D) that are near `max_ood_score`.

    A further centroid can only lower a score.
    """
    points = embeddings @ scorer.whitening
    max_covered_score = _MAX_COVERED_SCORE_FRACTION * max_ood_score
    for _ in range(min(_MAX_ADDED_CENTROID_COUNT, _MAX_CENTROID_COUNT - len(scorer.centres))):
        scores = scorer.compute_ood_scores(embeddings)
        if scores.max() <= max_covered_score:
            break
        distances = np.sqrt(((points - points[scores.argmax()]) ** 2).mean(axis=1))
        centroid = points[distances <= max_covered_score].mean(axis=0)
        scorer = OodScorer(scorer.whitening, np.vstack([scorer.centres, centroid]))
    return scorer


def extend_quality_checker(
    parent: TileQualityChecker,
    compute_parent_embeddings: Callable[[Pixels], Array],
    compute_embeddings: Callable[[Pixels], Array],
    tiles: Sequence[Pixels],
) -> TileQualityChecker:
    """Return `parent`, extended to `tiles` (H, W, C).

    `compute_parent_embeddings` runs the parent's graph, and `compute_embeddings` the new.
    """
    limits, batches = parent.limits, stack_tiles(tiles)
    embeddings = np.concatenate([compute_embeddings(batch) for batch in batches])
    # Both graphs have the same early layers, but round them differently, which adds to each score.
    errors = compute_parent_embeddings(batches[0]) - embeddings[: len(batches[0])]
    rounding_score = np.sqrt(np.mean((errors @ parent.ood_scorer.whitening) ** 2))
    max_ood_score = float(np.hypot(limits.max_ood_score, rounding_score))
    fitted = fit_quality_limits(batches, limits.dark_level, max_ood_score)
    return TileQualityChecker(
        _widen_limits(limits, fitted),
        extend_ood_scorer(parent.ood_scorer, limits.max_ood_score, embeddings),
    )


def _widen_limits(parent: QualityLimits, fitted: QualityLimits) -> QualityLimits:
    """Return the limits of `parent`, widened towards those `fitted` to the new images."""
    update: dict[str, object] = {"max_ood_score": fitted.max_ood_score}
    for name in ("dark_fraction", "bright_fraction"):
        update[name] = tuple(map(max, getattr(parent, name), getattr(fitted, name)))
    for name in ("detail", "sharpness"):
        limit = getattr(parent, name)
        update[name] = float(np.clip(getattr(fitted, name), limit / _MAX_FOCUS_FACTOR, limit))
    return parent.model_copy(update=update)


def extend_metal_config(parent: MetalConfig, fitted: MetalConfig) -> MetalConfig:
    """Return `parent`, with the background and columns of `fitted` and accepting its surface.

    The limits for holes, notches and lighting faults stay, since reviews often show those.
    """
    old, new = parent.limits, fitted.limits
    limits = {}
    for name in _APPEARANCE_LIMITS:
        # A limit that the new images left at its default is no reason to move the parent's.
        if getattr(new, name) != getattr(SurfaceLimits(), name):
            select = max if name.startswith("max_") else min
            limits[name] = select(getattr(old, name), getattr(new, name))
    update = fitted.model_dump(include={"background", "columns"})
    return parent.model_copy(update=update | {"limits": old.model_copy(update=limits)})
