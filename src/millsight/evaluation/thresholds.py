"""Choosing each class's threshold on validation data."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from millsight.core.activations import compute_sigmoid
from millsight.core.arrays import Array
from millsight.evaluation.false_alarms import (
    calibrate_probability_threshold,
    calibrate_threshold,
    compute_logits,
)
from millsight.evaluation.matching import AT_30, MIN_EVALUATION_SCORE, DetectionMatches
from millsight.runtime.results import PipelineResult

DEFAULT_THRESHOLD = 0.3
MIN_COMMON_THRESHOLD = 0.5
"""Below this, a clean surface that allows any threshold would only gain spurious boxes."""
_CANDIDATES = np.arange(10, 81) / 100
# A missed defect costs more than a spare box on an image that is defective anyway. False alarms
# on clean images, which cost as much, have their own limit below.
_RECALL_WEIGHT = 2
# With this many true boxes, a class's own curve counts as much as that of all classes together.
_PRIOR_BOXES = 20
# A threshold stays low enough to keep this fraction of its class's true detections. Clean images
# that score higher still are more probably mislabelled than a reason to miss every defect.
_MIN_KEPT_FRACTION = 0.2
_MIN_CEILING, _MAX_CEILING = 0.7, 0.999


def fit_thresholds(matches: DetectionMatches, harmless: Array, false_alarm_rate: float) -> Array:
    """Return each class's threshold with the best F-score on `matches`.

    Those of classes that are not `harmless` are raised until new clean images keep
    `false_alarm_rate`.
    """
    image_count = len(matches.target_counts)
    groups = [str(index) for index in range(image_count)]
    in_review = np.zeros(image_count, bool)
    return raise_thresholds(
        matches, fit_f_score_thresholds(matches), harmless, in_review, groups, false_alarm_rate
    )


def fit_f_score_thresholds(matches: DetectionMatches) -> Array:
    """Return each class's threshold with the best F-score on `matches`, whatever its alarms."""
    counts = matches.target_counts.sum(axis=0)
    thresholds = np.full(len(counts), DEFAULT_THRESHOLD)
    if counts.any():
        pooled = _compute_f_score_curve(matches, np.ones(len(matches.scores), bool), counts.sum())
        for index, count in enumerate(counts):
            class_curve = _compute_f_score_curve(matches, matches.classes == index, count)
            curve = count * class_curve + _PRIOR_BOXES * pooled
            if curve.any():
                # The middle of the plateau is steadier than its highest point.
                thresholds[index] = np.median(_CANDIDATES[curve >= 0.99 * curve.max()])
    return thresholds.round(3)


def fit_common_threshold(
    results: Sequence[PipelineResult],
    is_clean: Array,
    groups: Sequence[str],
    rate: float,
    minimum: float = MIN_COMMON_THRESHOLD,
) -> float:
    """Return one threshold for all classes: the lowest from `minimum` up that keeps `rate`.

    `results`, `is_clean` and `groups` have an item for each validation image.
    """
    if not is_clean.any():
        return minimum
    scores = np.array([result.max_defect_score for result in results])
    is_flagged = np.array([result.is_flagged for result in results])
    calibration = calibrate_probability_threshold(
        scores[is_clean], is_flagged[is_clean], list(compress(groups, is_clean)), rate
    )
    return max(min(calibration.threshold, compute_threshold_ceiling(scores[~is_clean])), minimum)


def limit_extrapolation(
    threshold: float, results: Sequence[PipelineResult], is_clean: Sequence[bool]
) -> float:
    """Return `threshold`, lowered to just above the highest score of the clean `results`.

    From a dozen images, the margin beyond that score passes most defects. The caller must measure
    the false alarms on other images. `is_clean` has an item for each of `results`.
    """
    scores = [result.max_defect_score for result in compress(results, is_clean)]
    above_highest = math.floor(1e4 * max(scores, default=0) + 1) / 1e4
    return min(threshold, max(above_highest, MIN_COMMON_THRESHOLD))


def raise_thresholds(
    matches: DetectionMatches,
    thresholds: Array,
    harmless: Array,
    in_review: Array,
    groups: Sequence[str],
    rate: float,
) -> Array:
    """Return `thresholds`, raised until at most `rate` of new clean images are not ok.

    Args:
        matches: The detections on the validation images.
        thresholds: The score threshold of each class.
        harmless: Which classes raise no alarm; their thresholds stay.
        in_review: Which images are not ok at any threshold.
        groups: The group of each image.
        rate: The accepted fraction of false alarms.
    """
    clean_indices = np.flatnonzero(~matches.find_defective_images(harmless))
    if not len(clean_indices) or harmless.all():
        return thresholds
    top_scores = np.zeros(matches.target_counts.shape)
    np.maximum.at(top_scores, (matches.image_indices, matches.classes), matches.scores)
    top_scores = top_scores[clean_indices][:, ~harmless]
    clean_groups = [groups[index] for index in clean_indices.tolist()]
    hit_scores = [
        matches.scores[matches.hits[AT_30] & (matches.classes == index)]
        for index in np.flatnonzero(~harmless)
    ]
    raised = thresholds.copy()
    raised[~harmless] = _limit_false_alarms(
        thresholds[~harmless], hit_scores, top_scores, in_review[clean_indices], clean_groups, rate
    )
    return np.where(raised > thresholds + 1e-6, np.ceil(raised * 1e4 - 1e-6) / 1e4, thresholds)


def compute_threshold_ceiling(true_scores: Array) -> float:
    """The highest threshold for a class whose true detections have `true_scores`."""
    if not len(true_scores):
        return _MAX_CEILING
    return float(
        np.clip(np.quantile(true_scores, 1 - _MIN_KEPT_FRACTION), _MIN_CEILING, _MAX_CEILING)
    )


def _limit_false_alarms(
    thresholds: Array,
    hit_scores: Sequence[Array],
    top_scores: Array,
    in_review: Array,
    groups: Sequence[str],
    rate: float,
) -> Array:
    """Raise `thresholds` to meet `rate`. `top_scores` is clean images x classes."""
    ceilings = np.array(
        [compute_threshold_ceiling(scores[scores >= DEFAULT_THRESHOLD]) for scores in hit_scores]
    ).clip(min=thresholds)

    def calibrate_shift(class_thresholds: Array) -> tuple[Array, float]:
        """Each image's logit above `class_thresholds`, and their shift that meets the rate."""
        excess = (
            compute_logits(top_scores.clip(MIN_EVALUATION_SCORE)) - compute_logits(class_thresholds)
        ).max(axis=1)
        return excess, calibrate_threshold(excess, in_review, groups, rate).threshold

    excess, shift = calibrate_shift(thresholds)
    allowed_count = int(np.count_nonzero(excess[~in_review] >= shift))
    thresholds = _raise_lowest_cost_classes(
        thresholds.copy(), ceilings, hit_scores, top_scores[~in_review], allowed_count
    )
    shift = max(calibrate_shift(thresholds)[1], 0)
    return np.minimum(compute_sigmoid(compute_logits(thresholds) + shift), ceilings)


def _raise_lowest_cost_classes(
    thresholds: Array,
    ceilings: Array,
    hit_scores: Sequence[Array],
    top_scores: Array,
    allowed_count: int,
) -> Array:
    """Raise, step by step, the threshold that clears most clean images for each defect lost."""
    while True:
        alarms = top_scores >= thresholds
        alarm_counts = alarms.sum(axis=1)
        excess = np.count_nonzero(alarm_counts) - allowed_count
        options = []
        for index, scores in enumerate(hit_scores if excess > 0 else []):
            flagged = np.flatnonzero(alarms[:, index])
            weakest = flagged[np.argsort(top_scores[flagged, index])][:excess]
            # An image that two classes flag is half cleared by each.
            cleared = np.cumsum(1 / alarm_counts[weakest])
            for threshold, gain in zip(top_scores[weakest, index] + 0.002, cleared, strict=True):
                if threshold <= ceilings[index]:
                    lost = np.count_nonzero((scores >= thresholds[index]) & (scores < threshold))
                    # Going higher costs something even where validation shows no loss.
                    options.append(
                        ((lost + 10 * (threshold - thresholds[index])) / gain, index, threshold)
                    )
        if not options:
            return thresholds
        _, index, thresholds[index] = min(options)


def _compute_f_score_curve(matches: DetectionMatches, selected: Array, target_count: int) -> Array:
    reported = np.searchsorted(-matches.scores[selected], -_CANDIDATES, side="right")
    true_positives = np.concatenate([[0], matches.hits[AT_30, selected].cumsum()])[reported]
    weight = _RECALL_WEIGHT**2
    return np.asarray(
        (1 + weight) * true_positives / np.maximum(weight * target_count + reported, 1)
    )
