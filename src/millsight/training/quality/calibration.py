"""Widening quality limits, which are fitted on training tiles, until new clean images pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample
from millsight.evaluation.false_alarms import calibrate_threshold
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.quality import TileQualityChecker, measure_quality
from millsight.runtime.tiling import plan_tiles
from millsight.runtime.view import load_view
from millsight.training.data.image_cache import is_large_enough

# Of the false-alarm rate: the fraction of new clean images that may lie beyond each limit.
_RATE_FRACTION = 0.1
_EXPOSURE_MARGIN = 0.05
# Images that are really blurred or foreign must not switch a check off. A limit moves by at most
# these factors, and an image that lies further still does not move it.
_MAX_FOCUS_FACTOR = 1.6
_MAX_OOD_FACTOR = 2.5
_MIN_MEASURE = 1e-9


def measure_worst_tile(checker: TileQualityChecker, tiles: Pixels, embeddings: Array) -> Array:
    """Return the worst value of each measure of `checker` over one image. Higher is worse.

    The image has `tiles` (N, H, W, C), with `embeddings` (N, D).
    """
    quality = measure_quality(tiles, checker.limits.dark_level)
    ood_scores = checker.ood_scorer.compute_ood_scores(embeddings)
    measures = (
        quality.dark_fraction,
        quality.bright_fraction,
        -quality.detail,
        -quality.sharpness,
        ood_scores,
    )
    return np.array([values.max() for values in measures])


def replace_max_ood_score(checker: TileQualityChecker, max_ood_score: float) -> TileQualityChecker:
    """Return `checker` with `max_ood_score` as its out-of-distribution limit."""
    return replace(
        checker, limits=checker.limits.model_copy(update={"max_ood_score": max_ood_score})
    )


def widen_limits_on_samples(
    checker: TileQualityChecker,
    compute_embeddings: Callable[[Pixels], Array],
    samples: Sequence[Sample],
    preprocessing: PreprocessingConfig,
    false_alarm_rate: float,
) -> TileQualityChecker:
    """Return `checker` with limits that new clean images pass, tiled as inspection tiles them.

    Args:
        checker: Fitted on training tiles.
        compute_embeddings: Maps tiles (N, H, W, C) to embeddings (N, D).
        samples: Held-out clean images. Without any, the limits stay as they are.
        preprocessing: How the model sees an image.
        false_alarm_rate: The fraction of clean images that may be not ok, reviews included.
    """

    def measure_sample(sample: Sample) -> Array:
        view = load_view(sample.read_source(), preprocessing)
        height, width = view.pixels.shape[:2]
        layout = plan_tiles(width, height, preprocessing)
        embeddings = [
            compute_embeddings(np.stack([tile])) for tile in layout.extract_tiles(view.pixels)
        ]
        quality_tiles = np.stack(layout.extract_tiles(view.cover_background()))
        return measure_worst_tile(checker, quality_tiles, np.concatenate(embeddings))

    samples = [sample for sample in samples if is_large_enough(sample, preprocessing)]
    if not samples:
        return checker
    groups = [sample.group for sample in samples]
    return widen_quality_limits(
        checker, ordered_map(measure_sample, samples), groups, false_alarm_rate
    )


def widen_quality_limits(
    checker: TileQualityChecker,
    measures: Iterable[Array],
    groups: Sequence[str],
    false_alarm_rate: float,
) -> TileQualityChecker:
    """Return `checker` with limits that new clean images pass, each image as a whole.

    `measures` has `measure_worst_tile` of each held-out clean image, and `groups` has their groups.
    Each limit may fail a tenth of `false_alarm_rate`.
    """
    limits = checker.limits
    dark, bright, negative_detail, negative_sharpness, ood_scores = np.transpose(list(measures))

    def calibrate_limit(values: Array, bound: float) -> float:
        plausible = values <= bound
        if not plausible.any():
            return -math.inf
        plausible_groups = list(compress(groups, plausible))
        in_review = np.zeros(plausible.sum(), bool)
        limit, _ = calibrate_threshold(
            values[plausible], in_review, plausible_groups, _RATE_FRACTION * false_alarm_rate
        )
        return min(limit, bound)

    def widen_fractions(fractions: tuple[float, float], values: Array) -> tuple[float, float]:
        partial_limit, discard_limit = fractions
        required = calibrate_limit(values, discard_limit) + _EXPOSURE_MARGIN
        return min(max(partial_limit, required), discard_limit), discard_limit

    def compute_factor(ratios: Array, max_factor: float) -> float:
        """By how much to move a limit, from each image's ratio to it; above 1 is beyond it."""
        return math.exp(
            max(calibrate_limit(np.log(ratios.clip(_MIN_MEASURE)), math.log(max_factor)), 0)
        )

    def lower_limit(limit: float, values: Array) -> float:
        return limit / compute_factor(limit / values.clip(_MIN_MEASURE), _MAX_FOCUS_FACTOR)

    ood_ratios = ood_scores / max(limits.max_ood_score, _MIN_MEASURE)
    update = {
        "dark_fraction": widen_fractions(limits.dark_fraction, dark),
        "bright_fraction": widen_fractions(limits.bright_fraction, bright),
        "detail": lower_limit(limits.detail, -negative_detail),
        "sharpness": lower_limit(limits.sharpness, -negative_sharpness),
        "max_ood_score": limits.max_ood_score * compute_factor(ood_ratios, _MAX_OOD_FACTOR),
    }
    return replace(checker, limits=limits.model_copy(update=update))
