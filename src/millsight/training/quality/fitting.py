"""Fitting the tile quality limits and the out-of-distribution (OOD) scorer on training tiles."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.parallel import ordered_map
from millsight.runtime.manifest import QualityLimits
from millsight.runtime.pipelines.base import batch_indices_by_shape
from millsight.runtime.quality import OodScorer, TileQuality, TileQualityChecker, measure_quality

_MAX_DARK_LEVEL = 20
_DISCARD_FRACTION = 0.98
_MAX_CENTROID_COUNT = 12
# Margins beyond the training range, so that only clearly different tiles fail.
_DETAIL_MARGIN = 0.8
_SHARPNESS_MARGIN = 0.75
_OOD_MARGIN = 1.1
# The limits fail about 1 % of real tiles, and severe defects most of all. Those keep their boxes.
_DISCARD_MARGIN = 1.5


def fit_quality_checker(
    compute_embeddings: Callable[[Pixels], Array],
    real_tiles: Sequence[Pixels],
    augmented_tiles: Sequence[Pixels],
) -> TileQualityChecker:
    """Return a checker that the training tiles pass.

    Args:
        compute_embeddings: Maps tiles (N, H, W, C) to embeddings (N, D).
        real_tiles: Tiles (H, W, C) as inspection cuts them.
        augmented_tiles: Further tiles that widen the OOD scorer's distribution.
    """
    # Dark-field images are mostly dark by design.
    dark_level = int(
        np.clip(np.median([tile.mean() for tile in real_tiles]) / 4, 1, _MAX_DARK_LEVEL)
    )
    real_batches, augmented_batches = stack_tiles(real_tiles), stack_tiles(augmented_tiles)
    embeddings = np.concatenate(
        list(ordered_map(compute_embeddings, real_batches + augmented_batches))
    )
    # The limit comes from tiles that did not shape the measure; the others would seem too close.
    held_out = np.arange(len(embeddings)) % 4 == 0
    ood_scorer = fit_ood_scorer(embeddings[~held_out])
    held_out_scores = ood_scorer.compute_ood_scores(embeddings[held_out])
    max_ood_score = _OOD_MARGIN * float(np.percentile(held_out_scores, 99))
    return TileQualityChecker(
        fit_quality_limits(real_batches, dark_level, max_ood_score), ood_scorer
    )


def stack_tiles(tiles: Sequence[Pixels]) -> list[Pixels]:
    """Return `tiles` (H, W, C) as batches of one shape each."""
    return [np.stack([tiles[index] for index in batch]) for batch in batch_indices_by_shape(tiles)]


def fit_quality_limits(
    batches: Sequence[Pixels], dark_level: int, max_ood_score: float
) -> QualityLimits:
    """Return limits with `dark_level` and `max_ood_score`, whose other checks `batches` pass."""
    measured = [measure_quality(batch, dark_level) for batch in batches]
    quality = TileQuality(*map(np.concatenate, zip(*measured, strict=True)))
    well_exposed = np.maximum(quality.dark_fraction, quality.bright_fraction) < 0.5
    well_exposed = well_exposed if well_exposed.any() else ~well_exposed
    return QualityLimits(
        dark_level=dark_level,
        dark_fraction=_fit_exposure_limits(quality.dark_fraction),
        bright_fraction=_fit_exposure_limits(quality.bright_fraction),
        detail=_DETAIL_MARGIN * np.percentile(quality.detail[well_exposed], 1),
        sharpness=_SHARPNESS_MARGIN * np.percentile(quality.sharpness[well_exposed], 1),
        max_ood_score=max_ood_score,
        discard_margin=_DISCARD_MARGIN,
    )


def _fit_exposure_limits(fractions: Array) -> tuple[float, float]:
    upper_quartile, extreme = np.percentile(fractions, [75, 99.8])
    # A line whose every image is nearly all dark, or all white, must still be inspected.
    discard_limit = min(max(extreme + 0.05, 0.5), max(_DISCARD_FRACTION, (1 + upper_quartile) / 2))
    return min(upper_quartile + 0.2, discard_limit), discard_limit


def fit_ood_scorer(embeddings: Array) -> OodScorer:
    """Whiten `embeddings` (N, D) and cluster them, scaled so that they score about 1."""
    variances, directions = np.linalg.eigh(np.cov(embeddings.T))
    whitening = (directions / np.sqrt(variances + 0.002 * variances.mean() + 1e-9)).astype(
        np.float32
    )
    points = embeddings @ whitening
    cv2.setRNGSeed(0)
    criteria = (cv2.TERM_CRITERIA_MAX_ITER, 20, 0)
    count = min(_MAX_CENTROID_COUNT, max(1, len(points) // 20))
    inertia, _, centroids = cv2.kmeans(points, count, None, criteria, 1, cv2.KMEANS_PP_CENTERS)
    unit = np.float32(np.sqrt(inertia / points.size) + 1e-6)
    return OodScorer(np.ascontiguousarray(whitening / unit), centroids / unit)
