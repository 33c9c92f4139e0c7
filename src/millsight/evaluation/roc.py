"""ROC and precision-recall metrics of binary scores, from counts in bins of falling score.

In the counts `defective` and `clean` the bins are the last axis, and earlier axes are resamples.
A metric is NaN where either kind of count is empty.
"""

import numpy as np

from millsight.core.arrays import Array
from millsight.evaluation.metrics import Metric, round_metric

CURVE_STEPS = np.linspace(0, 1, 101)


def sum_by_score(scores: Array, weights: Array) -> Array:
    """Sum `weights` (... x items) over equal `scores` (items), into bins of falling score."""
    order = np.argsort(-scores, kind="stable")
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    return np.add.reduceat(weights[..., order].astype(float), starts, axis=-1)


def _normalize_counts(counts: Array) -> Array:
    total = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(total > 0, total, np.nan)


def compute_cumulative_rate(counts: Array) -> Array:
    """Return the fraction of `counts` at or above each bin."""
    return _normalize_counts(counts).cumsum(axis=-1)


def compute_binned_auroc(
    defective: Array, clean: Array, max_false_alarm_rate: float = 1.0
) -> Array:
    """Return the mean recall of `defective` up to `max_false_alarm_rate` of `clean`.

    A tie counts half.
    """
    steps, rises = _normalize_counts(clean), _normalize_counts(defective)
    widths = (max_false_alarm_rate - (steps.cumsum(axis=-1) - steps)).clip(0, steps)
    heights = rises.cumsum(axis=-1) - rises * (1 - widths / np.maximum(2 * steps, 1e-300))
    return (widths * heights).sum(axis=-1) / max_false_alarm_rate


def compute_auroc(scores: Array, defective: Array) -> float:
    """Return the area under the ROC curve of `scores` against the boolean `defective`."""
    counts = sum_by_score(scores, defective), sum_by_score(scores, ~defective)
    return float(compute_binned_auroc(*counts))


def compute_binned_precision(defective: Array, clean: Array) -> Array:
    """Return the precision of the counts `defective` and `clean` at or above each bin."""
    return defective.cumsum(axis=-1) / np.maximum((defective + clean).cumsum(axis=-1), 1e-300)


def compute_binned_average_precision(defective: Array, clean: Array) -> Array:
    """Return the average precision of the counts `defective` and `clean`."""
    terms = _normalize_counts(defective) * compute_binned_precision(defective, clean)
    return np.where(clean.any(axis=-1), terms.sum(axis=-1), np.nan)


def compute_recall_at_rate(defective: Array, clean: Array, false_alarm_rate: float) -> Array:
    """Return the best recall of `defective` with at most `false_alarm_rate` of `clean`."""
    is_allowed = compute_cumulative_rate(clean) <= false_alarm_rate + 1e-9
    recall = (compute_cumulative_rate(defective) * is_allowed).max(axis=-1)
    return np.where(clean.any(axis=-1), recall, np.nan)


def compute_roc_curve(scores: Array, defective: Array) -> list[Metric]:
    """Return the recall of `scores` at each false-alarm rate in `CURVE_STEPS`.

    It is empty unless the boolean `defective` has both values.
    """
    if defective.all() or not defective.any():
        return []
    counts = sum_by_score(scores, defective), sum_by_score(scores, ~defective)
    return [round_metric(compute_recall_at_rate(*counts, rate)) for rate in CURVE_STEPS]
