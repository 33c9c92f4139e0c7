"""Evaluating an anomaly model: by image, and by pixel where the labels locate the defects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError, ImageError
from millsight.core.records import Inspection
from millsight.datasets.types import Sample
from millsight.evaluation.bootstrap import (
    compute_named_estimates,
    concatenate_batches,
    generate_bootstrap_weights,
)
from millsight.evaluation.metrics import (
    AnomalyClassMetrics,
    AnomalyMetrics,
    compute_ratio,
    round_metric,
)
from millsight.evaluation.results import (
    EvaluationResult,
    compute_verdict_metrics,
    find_verdict_error,
)
from millsight.evaluation.roc import (
    CURVE_STEPS,
    compute_auroc,
    compute_binned_auroc,
    compute_binned_average_precision,
    compute_binned_precision,
    compute_cumulative_rate,
    compute_recall_at_rate,
    compute_roc_curve,
    sum_by_score,
)
from millsight.imaging.masks import polygons_to_mask
from millsight.runtime.model import ImageModel

_FALSE_ALARM_RATE = 0.05
# The usual limit of per-region overlap (PRO): past it, nearly every region is covered.
_MAX_PRO_FALSE_POSITIVE_RATE = 0.3
_PIXEL_BIN_COUNT = 512
_MAX_PIXEL_COUNT = 2**22
_HISTOGRAM_BIN_COUNT = 20
_MAIN_METRIC_TITLES = {
    "auroc": "AUROC",
    "recall_at_5": "recall at 5 % false alarms",
    "f1": "F1",
    "pixel_auroc": "pixel AUROC",
}


def evaluate_anomaly_model(
    model: ImageModel, samples: Sequence[Sample], bootstrap_count: int
) -> EvaluationResult[AnomalyMetrics]:
    """Evaluate `model` on `samples`, with intervals from `bootstrap_count` resamples."""
    harmless_keys = {normalize_class_name(entry.name) for entry in model.classes if entry.harmless}
    harmful_labels = [
        {label for label in sample.labels if normalize_class_name(label) not in harmless_keys}
        for sample in samples
    ]
    defective = np.array([bool(labels) for labels in harmful_labels])
    inspections = []
    scores = np.zeros(len(samples))
    pixel_histograms = np.zeros((len(samples), 3, _PIXEL_BIN_COUNT), np.float32)
    pixel_counts = np.zeros(3)
    results = model.pipeline.run(sample.read_source() for sample in samples)
    for index, (sample, result) in enumerate(zip(samples, results, strict=True)):
        if isinstance(result, ImageError):
            raise DataError(f"{sample.path}: {result}")
        inspection = model.build_inspection(sample.path.as_posix(), result)
        inspections.append(inspection)
        scores[index] = 1 if result.built_in_defects else result.max_defect_score
        if result.heat_map is not None and not (sample.is_image_level and defective[index]):
            target = _read_target_mask(sample, harmful_labels[index])
            pixel_histograms[index] = _compute_pixel_histograms(result.heat_map, target)
            pixel_counts += _count_mask_pixels(inspection, target)

    flagged = np.array([inspection.verdict == "defect" for inspection in inspections])
    groups = [sample.group for sample in samples]
    resampled = concatenate_batches(
        [
            _compute_weighted_metrics(weights, scores, defective, flagged, pixel_histograms)
            for weights in generate_bootstrap_weights(groups, bootstrap_count)
        ]
    )
    overlap_area, target_area, predicted_area = pixel_counts
    pixel_f1 = compute_ratio(2 * overlap_area, target_area + predicted_area)
    metrics = {
        "task": "anomaly",
        "pictures": len(samples),
        **compute_named_estimates(resampled),
        "pixel_precision": compute_ratio(overlap_area, predicted_area) if target_area else None,
        "pixel_recall": compute_ratio(overlap_area, target_area),
        "pixel_f1": pixel_f1 if target_area else None,
        **compute_verdict_metrics(inspections, defective),
        "classes": _compute_class_metrics(harmful_labels, scores, flagged),
        "histogram": {
            "clean": _compute_score_histogram(scores[~defective]),
            "defective": _compute_score_histogram(scores[defective]),
        },
        "roc": compute_roc_curve(scores, defective),
        "unknown_classes": [],
    }
    error_cases = filter(None, map(find_verdict_error, samples, inspections, defective))
    return EvaluationResult(
        metrics=cast(AnomalyMetrics, metrics),
        resampled={title: resampled[key] for key, title in _MAIN_METRIC_TITLES.items()},
        curves=_compute_precision_curves(scores, defective),
        inspections=inspections,
        error_cases=list(error_cases),
    )


def _compute_score_histogram(scores: Array) -> list[int]:
    return list(map(int, np.histogram(scores, _HISTOGRAM_BIN_COUNT, (0, 1))[0]))


def _compute_precision_curves(scores: Array, defective: Array) -> dict[str, list[float]]:
    if defective.all() or not defective.any():
        return {}
    defective_counts = sum_by_score(scores, defective)
    precision = compute_binned_precision(defective_counts, sum_by_score(scores, ~defective))
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    recall = compute_cumulative_rate(defective_counts)
    return {"images": envelope[np.searchsorted(recall, CURVE_STEPS - 1e-9)].tolist()}


def _compute_weighted_metrics(
    weights: Array, scores: Array, defective: Array, flagged: Array, pixel_histograms: Array
) -> dict[str, Array]:
    """Each metric under each row of `weights` (resamples x images)."""
    image_counts = (
        sum_by_score(scores, weights * defective),
        sum_by_score(scores, weights * ~defective),
    )
    defective_pixels, clean_pixels, region_fractions = np.einsum(
        "rp,pkb->krb", weights, pixel_histograms, optimize=True
    )
    true_positives = weights @ (flagged & defective)
    predicted_count = weights @ flagged
    target_count = weights @ defective
    target_count = np.where(target_count > 0, target_count, np.nan)
    has_precision = (predicted_count > 0) & (target_count > 0)
    return {
        "auroc": compute_binned_auroc(*image_counts),
        "ap": compute_binned_average_precision(*image_counts),
        "recall_at_5": compute_recall_at_rate(*image_counts, _FALSE_ALARM_RATE),
        "precision": true_positives / np.where(has_precision, predicted_count, np.nan),
        "recall": true_positives / target_count,
        "f1": 2 * true_positives / (target_count + predicted_count),
        "pixel_auroc": compute_binned_auroc(defective_pixels, clean_pixels),
        "pixel_ap": compute_binned_average_precision(defective_pixels, clean_pixels),
        "region_overlap": compute_binned_auroc(
            region_fractions, clean_pixels, _MAX_PRO_FALSE_POSITIVE_RATE
        ),
    }


def _read_target_mask(sample: Sample, harmful_labels: set[str]) -> Array:
    """The boolean height x width mask of the defects with one of `harmful_labels`."""
    harmful_boxes = sample.boxes[[label in harmful_labels for label in sample.labels]]
    box_mask = replace(sample, boxes=harmful_boxes, mask=None).read_defect_mask()
    if sample.mask and harmful_labels:
        return sample.mask() & box_mask
    return box_mask


def _compute_pixel_histograms(heat_map: Array, target: Array) -> Array:
    """3 x bins of falling score: defective pixels, clean ones, and fractions of regions."""
    step = int(np.ceil((target.size / _MAX_PIXEL_COUNT) ** 0.5))
    target = np.ascontiguousarray(target[::step, ::step])
    pixel_scores = cv2.resize(heat_map, target.shape[::-1])
    bins = ((1 - pixel_scores) * _PIXEL_BIN_COUNT).astype(int).clip(0, _PIXEL_BIN_COUNT - 1)
    regions = cv2.connectedComponents(target.view(np.uint8))[1][target].astype(int)
    defective_counts = np.bincount(bins[target], minlength=_PIXEL_BIN_COUNT)
    clean_counts = np.bincount(bins.ravel(), minlength=_PIXEL_BIN_COUNT) - defective_counts
    region_areas = np.bincount(regions)[regions]
    region_fractions = np.bincount(bins[target], 1 / region_areas, _PIXEL_BIN_COUNT)
    return np.array([defective_counts * step**2, clean_counts * step**2, region_fractions])


def _count_mask_pixels(inspection: Inspection, target: Array) -> list[int]:
    """The areas of the overlap, of `target` and of the predicted mask."""
    height, width = target.shape
    outlines = [defect.mask or [] for defect in inspection.defects]
    predicted = polygons_to_mask(outlines, width, height)
    return [int(np.count_nonzero(mask)) for mask in (predicted & target, target, predicted)]


def _compute_class_metrics(
    harmful_labels: list[set[str]], scores: Array, flagged: Array
) -> dict[str, AnomalyClassMetrics]:
    is_clean = np.array([not labels for labels in harmful_labels])
    class_metrics: dict[str, AnomalyClassMetrics] = {}
    for name in sorted(set().union(*harmful_labels)):
        has_class = np.array([name in labels for labels in harmful_labels])
        compared = has_class | is_clean
        class_metrics[name] = {
            "pictures": int(has_class.sum()),
            "recall": compute_ratio(flagged[has_class].sum(), has_class.sum()),
            "auroc": round_metric(compute_auroc(scores[compared], has_class[compared])),
        }
    return class_metrics
