"""Setting a threshold from clean images, for the rate of false alarms that the user accepts.

A false alarm is a clean image that is not `ok`, whether it is called defective or goes to review.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from millsight.core.activations import compute_sigmoid
from millsight.core.arrays import Array

DEFAULT_FALSE_ALARM_RATES = {"detection": 0.02, "classification": 0.02, "anomaly": 0.05}
TOLERANCE, CONFIDENCE = 1.5, 0.9
"""New images keep the rate on average over the choice of validation images, and stay within
`TOLERANCE` times the rate with the probability `CONFIDENCE`."""
# Groups times rate must reach this before the highest score alone gives that confidence.
_MIN_EXPECTED_ALARMS = -math.log(1 - CONFIDENCE) / TOLERANCE
_MAX_OUTLIER_FRACTION = 0.1
_IQR_FENCE = 2.0
# Of the distance from the median clean score to that of a clear synthetic defect.
_MIN_TAIL_FRACTION = 0.04
_MIN_RATE = 1e-6
_EPSILON = 1e-3
_MIN_PROBABILITY = 1e-4


class ThresholdCalibration(NamedTuple):
    threshold: float
    reason: str | None
    """Why the rate cannot be met, or cannot be shown to be; None if it is met."""


def calibrate_threshold(
    scores: Array,
    in_review: Array,
    groups: Sequence[str],
    rate: float,
    *,
    tail: float | None = None,
) -> ThresholdCalibration:
    """Return the lowest threshold at which at most `rate` of new clean images are not ok.

    Each clean validation image has a score (a logit, or on another unbounded scale), an `in_review`
    flag that says it is not ok at any threshold, and a group; a group counts as one observation.
    The threshold keeps `TOLERANCE` at `CONFIDENCE`. With too few groups for that, it is
    extrapolated along an exponential tail of scale `tail`, by default estimated from `scores`.
    """
    weights = compute_group_weights(groups)
    group_count, review_count = round(weights.sum()), float(weights[in_review].sum())
    reason = explain_unmet_rate(in_review, groups, rate)
    if in_review.all():
        return ThresholdCalibration(float(scores.max()) if len(scores) else 0.0, reason)
    order = np.flatnonzero(~in_review)[np.argsort(-scores[~in_review], kind="stable")]
    ranked, cumulative_weights = scores[order].astype(float), weights[order].cumsum()
    tail = tail or estimate_tail_scale(ranked)

    def get_score_at(weight: float) -> float:
        index = int(np.searchsorted(cumulative_weights, weight + 1e-9, side="right"))
        return float(ranked[min(index, len(ranked) - 1)]) + _EPSILON * tail

    if review_count > rate * group_count:
        # No threshold meets the rate, so missing defects for it would gain nothing.
        return ThresholdCalibration(get_score_at(rate * group_count / 2), reason)
    allowed_count = count_allowed_alarms(group_count, rate)
    if allowed_count >= 0:
        # The half reaches the middle of the next group, or the next image if it is alone.
        return ThresholdCalibration(
            get_score_at(max(allowed_count - review_count, 0) + 0.5), reason
        )
    remaining_rate = max(rate - review_count / group_count, rate / 2, _MIN_RATE)
    target_count = remaining_rate * group_count / _MIN_EXPECTED_ALARMS
    extrapolated = get_score_at(0.5) - tail * math.log(min(target_count, 1))
    return ThresholdCalibration(max(extrapolated, get_score_at(target_count)), reason)


def calibrate_probability_threshold(
    probabilities: Array, in_review: Array, groups: Sequence[str], rate: float
) -> ThresholdCalibration:
    """Return `calibrate_threshold` for `probabilities` from 0 to 1, rounded up to 4 decimals.

    `in_review`, `groups` and `rate` are passed on.
    """
    logit, reason = calibrate_threshold(compute_logits(probabilities), in_review, groups, rate)
    return ThresholdCalibration(math.ceil(1e4 * compute_sigmoid(np.array(logit))) / 1e4, reason)


def calibrate_threshold_by_area(
    peaks: Array, area_count: float, rate: float, tail: float
) -> ThresholdCalibration:
    """Return the threshold that gives `rate` false alarms for each unit of clean surface.

    `peaks` are the scores of every blob in `area_count` units. With too few units, the threshold is
    extrapolated along an exponential tail of scale `tail`.
    """
    expected_count = rate * (area_count + 1)
    rank = min(max(math.floor(expected_count - 1 + 1e-9), 0), len(peaks) - 1)
    threshold = float(np.sort(peaks)[::-1][rank]) + _EPSILON * tail
    if expected_count >= 1 - 1e-9:
        return ThresholdCalibration(threshold, None)
    required_count = math.ceil(1 / max(rate, _MIN_RATE) - 1)
    return ThresholdCalibration(
        threshold - tail * math.log(max(expected_count, _MIN_RATE)),
        _describe_shortage(f"{area_count:.3g} times per_megapixels", rate, required_count),
    )


def count_allowed_alarms(group_count: int, rate: float) -> int:
    """The most alarms in `group_count` trials that show `rate` to be kept; -1 if none do."""
    unbiased_count = math.floor(rate * (group_count + 1) + 1e-9) - 1
    rate = min(max(TOLERANCE * rate, _MIN_RATE), 1 - _MIN_RATE)
    counts = np.arange(1, group_count + 1)
    log_ratios = np.log((group_count - counts + 1) / counts * rate / (1 - rate))
    log_masses = group_count * math.log1p(-rate) + np.append(0, log_ratios.cumsum())
    confident_count = int(np.count_nonzero(np.exp(log_masses).cumsum() <= 1 - CONFIDENCE)) - 1
    return min(unbiased_count, confident_count)


def count_required_groups(rate: float) -> int:
    """The fewest groups that can show `rate` at `CONFIDENCE`."""
    tolerated_rate = min(max(TOLERANCE * rate, _MIN_RATE), 1 - _MIN_RATE)
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-tolerated_rate))


def compute_group_weights(groups: Sequence[str]) -> Array:
    """A weight for each entry of `groups`, such that those of a group sum to 1."""
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(1 / group_sizes[group_indices])


def explain_unmet_rate(in_review: Array, groups: Sequence[str], rate: float) -> str | None:
    """Return why no threshold can be shown to meet `rate`, or None if one can.

    `in_review` and `groups` have an item for each clean validation image.
    """
    if not len(groups):
        return (
            "There were no clean validation images, so false alarms are unmeasured. "
            "Add images of clean metal in a directory called good."
        )
    if in_review.mean() > rate:
        return (
            f"The false-alarm rate of {100 * rate:g} % cannot be met: {in_review.sum()} of "
            f"{len(in_review)} clean validation images are not ok at any threshold."
        )
    if (group_count := len(set(groups))) < (required_count := count_required_groups(rate)):
        amount = f"{group_count} independent images or groups"
        return _describe_shortage(amount, rate, required_count)
    return None


def _describe_shortage(amount: str, rate: float, required_count: int) -> str:
    return (
        f"The held-out clean images are {amount}: too few to show a false-alarm rate of "
        f"{100 * rate:g} %" + (f", which takes {required_count}" if rate else "") + ". The "
        "threshold is extrapolated from their scores. Add clean images to measure it."
    )


def compute_logits(probabilities: Array) -> Array:
    """Return the logits of `probabilities`, clipped so that they are finite."""
    clipped = probabilities.astype(float).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.asarray(np.log(clipped / (1 - clipped)))


def estimate_tail_scale(peaks: Array, synthetic_defect_score: float = -math.inf) -> float:
    """The mean excess over the median, which is the scale of an exponential tail.

    `peaks` are clean images' scores. `synthetic_defect_score`, the median score of a clear
    synthetic defect, bounds the scale from below.
    """
    median = float(np.median(peaks))
    excess = float(np.sort(peaks)[len(peaks) // 2 :].mean()) - median
    return max(excess, _MIN_TAIL_FRACTION * (synthetic_defect_score - median), _EPSILON)


def find_label_outliers(peaks: Array, synthetic_defect_score: float) -> Array:
    """Return the indices of the outliers among the clean images' scores `peaks`, highest first.

    An outlier lies past the interquartile fence, and at least halfway to `synthetic_defect_score`.
    At most a tenth are returned: more would be the surface's normal variation.
    """
    lower, median, upper = np.percentile(peaks, [25, 50, 75])
    top_indices = np.argsort(-peaks, kind="stable")[: math.ceil(_MAX_OUTLIER_FRACTION * len(peaks))]
    return top_indices[
        peaks[top_indices]
        > max(upper + _IQR_FENCE * (upper - lower), (median + synthetic_defect_score) / 2)
    ]
