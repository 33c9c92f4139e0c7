"""Average precision as COCO defines it, for the images as given or as resampled."""

import numpy as np

from millsight.core.arrays import Array
from millsight.evaluation.matching import (
    AT_30,
    AT_50,
    AT_50_TO_95,
    AT_75,
    IOU_THRESHOLDS,
    DetectionMatches,
)
from millsight.evaluation.roc import CURVE_STEPS

IOU_RANGES: dict[str, int | slice] = {"30": AT_30, "50": AT_50, "75": AT_75, "50_95": AT_50_TO_95}


def compute_average_precision(matches: DetectionMatches, weights: Array | None = None) -> Array:
    """Return the AP of `matches` as resamples x classes x IoUs; NaN for a class with no box.

    `weights` (resamples x images) says how often each image counts; once by default.
    """
    weights = np.ones((1, len(matches.target_counts))) if weights is None else weights
    totals = weights @ matches.target_counts
    result = np.zeros((*totals.shape, len(IOU_THRESHOLDS)))
    for class_index in range(totals.shape[1]):
        class_mask = matches.classes == class_index
        detection_weights = weights[:, matches.image_indices[class_mask]]
        reported = detection_weights.cumsum(axis=1)
        for iou_index, hit in enumerate(matches.hits[:, class_mask]):
            true_positives = detection_weights[:, hit].cumsum(axis=1)
            precision = _compute_envelope(true_positives / np.maximum(reported[:, hit], 1))
            recall = true_positives / np.maximum(totals[:, class_index, None], 1)
            reached = np.searchsorted(CURVE_STEPS, recall, side="right")
            newly_reached = np.diff(reached, axis=1, prepend=0)
            result[:, class_index, iou_index] = (precision * newly_reached).sum(axis=1)
    result[totals == 0] = np.nan
    return result / len(CURVE_STEPS)


def _compute_envelope(precision: Array) -> Array:
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


def average_over_ious(ap: Array, name: str) -> Array:
    """Reduce `ap` to resamples x classes, over the IoUs that `name` selects in `IOU_RANGES`."""
    return np.asarray(ap[..., IOU_RANGES[name]].reshape(*ap.shape[:2], -1).mean(axis=2))


def average_over_classes(ap: Array) -> Array:
    """Return the mean of `ap` over its last axis, skipping the classes that are NaN."""
    present = ~np.isnan(ap)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(present, ap, 0).sum(axis=-1) / present.sum(axis=-1))


def compute_mean_ap(matches: DetectionMatches) -> tuple[float, float]:
    """Return the mAP50 and mAP50:95 of `matches`; 0 if there is no true box."""
    ap = compute_average_precision(matches)
    (map50,) = np.nan_to_num(average_over_classes(average_over_ious(ap, "50")))
    (map50_95,) = np.nan_to_num(average_over_classes(average_over_ious(ap, "50_95")))
    return float(map50), float(map50_95)


def compute_precision_curve(matches: DetectionMatches, class_index: int) -> Array:
    """Return the precision of `class_index` in `matches` at IoU 0.5 and recall 0, 0.01 ... 1."""
    true_positives = matches.hits[AT_50, matches.classes == class_index].cumsum()
    precision = _compute_envelope(true_positives / np.arange(1, len(true_positives) + 1))
    recall = true_positives / max(matches.target_counts[:, class_index].sum(), 1)
    return np.append(precision, 0)[np.searchsorted(recall, CURVE_STEPS)]


def compute_best_f1(matches: DetectionMatches) -> float:
    """Return the F1 of `matches` at IoU 0.5, under the best threshold common to all classes."""
    true_positives = matches.hits[AT_50].cumsum()
    predicted_counts = np.arange(1, len(true_positives) + 1)
    f1 = 2 * true_positives / (predicted_counts + matches.target_counts.sum())
    return float(f1.max(initial=0))
