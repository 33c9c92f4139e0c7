"""Evaluating a detector or segmenter on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Detections, compute_pairwise_iou
from millsight.core.class_names import normalize_class_name
from millsight.core.records import UNKNOWN_LABEL, Inspection
from millsight.datasets.types import Sample
from millsight.evaluation.average_precision import (
    IOU_RANGES,
    average_over_classes,
    average_over_ious,
    compute_average_precision,
    compute_precision_curve,
)
from millsight.evaluation.bootstrap import (
    compute_named_estimates,
    concatenate_batches,
    generate_bootstrap_weights,
)
from millsight.evaluation.frame_metrics import (
    FrameRanking,
    compute_dice_scores,
    compute_recall_by_size,
)
from millsight.evaluation.matching import (
    AT_30,
    AT_50,
    IOU_THRESHOLDS,
    DetectionMatches,
    get_target_classes,
    list_unknown_classes,
    match_boxes,
    match_detections,
    predict_for_evaluation,
    select_for_matching,
)
from millsight.evaluation.metrics import (
    DetectionClassMetrics,
    DetectionMetrics,
    EvaluationContext,
    FrameMetrics,
    MeanAveragePrecision,
    OperatingPoint,
    compute_ratio,
    round_metric,
)
from millsight.evaluation.results import (
    ErrorCase,
    EvaluationResult,
    compute_verdict_metrics,
    find_verdict_error,
)
from millsight.evaluation.thresholds import raise_thresholds
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult

FRAME_METRIC_TITLES = {
    "recall_at_2": "recall at 2 % false alarms",
    "recall_at_5": "recall at 5 % false alarms",
    "dice": "Dice",
}
_AP_TITLES = {"50": "mAP50", "30": "mAP30", "75": "mAP75", "50_95": "mAP50:95"}


class _ClassTable(NamedTuple):
    """The model's classes, followed by the labelled classes that it lacks."""

    names: list[str]
    thresholds: Array
    harmless: Array


def evaluate_detector(
    model: ImageModel, samples: Sequence[Sample], bootstrap_count: int
) -> EvaluationResult[DetectionMetrics]:
    """Evaluate `model` on `samples`, with intervals from `bootstrap_count` resamples."""
    predictions = predict_for_evaluation(model.pipeline, samples)
    return evaluate_predictions(model, samples, predictions, bootstrap_count)


def calibrate_thresholds(
    model: ImageModel, samples: Sequence[Sample], predictions: Sequence[PipelineResult], rate: float
) -> Array:
    """Return the class thresholds of `model`, raised to meet the false-alarm `rate`.

    `predictions` are those of `predict_for_evaluation` on `samples`.
    """
    classes = _build_class_table(model, samples)
    matches = match_detections(samples, [item.detections for item in predictions], classes.names)
    groups = [sample.group for sample in samples]
    in_review = np.array([prediction.is_flagged for prediction in predictions])
    raised = raise_thresholds(
        matches, classes.thresholds, classes.harmless, in_review, groups, rate
    )
    return raised[: len(model.classes)]


def evaluate_predictions(
    model: ImageModel,
    samples: Sequence[Sample],
    predictions: Sequence[PipelineResult],
    bootstrap_count: int,
) -> EvaluationResult[DetectionMetrics]:
    """Evaluate the `predictions` that `predict_for_evaluation` made with `model` on `samples`.

    Classes that the model lacks count as missed. Intervals come from `bootstrap_count` resamples.
    """
    classes = _build_class_table(model, samples)
    matches = match_detections(samples, [item.detections for item in predictions], classes.names)
    defective = matches.find_defective_images(classes.harmless)
    confusion = np.zeros((len(classes.names) + 1,) * 2, int)
    inspections, error_cases = [], []
    for sample, prediction, is_defective in zip(samples, predictions, defective, strict=True):
        detections = prediction.detections
        detections = detections[detections.scores >= classes.thresholds[detections.classes]]
        inspection = model.build_inspection(
            sample.path.as_posix(), replace(prediction, detections=detections)
        )
        inspections.append(inspection)
        class_pairs = _match_class_pairs(detections, sample, classes.names)
        np.add.at(confusion, tuple(class_pairs.T), 1)
        if error_case := _find_error_case(sample, inspection, is_defective, class_pairs):
            error_cases.append(error_case)

    weight_batches = generate_bootstrap_weights([s.group for s in samples], bootstrap_count)
    ap = np.concatenate([compute_average_precision(matches, batch) for batch in weight_batches])
    class_ap = {name: average_over_ious(ap, name) for name in IOU_RANGES}
    mean_ap = {name: average_over_classes(values) for name, values in class_ap.items()}
    map_metrics = compute_named_estimates({f"map{name}": mean_ap[name] for name in mean_ap})
    frame_metrics, frame_resampled = _compute_frame_metrics(
        samples, inspections, _rank_frames(predictions, defective), classes.names, bootstrap_count
    )
    is_reported = matches.scores >= classes.thresholds[matches.classes]
    is_located = is_reported & matches.hits[AT_30] & ~classes.harmless[matches.classes]
    has_location = np.array([not sample.is_image_level for sample in samples])
    located_count = has_location[np.unique(matches.image_indices[is_located])].sum()
    harmless_keys = set(map(normalize_class_name, compress(classes.names, classes.harmless)))
    box_counts = matches.target_counts.sum(axis=0)
    metrics: DetectionMetrics = {
        "task": "detection",
        "pictures": len(samples),
        **cast(MeanAveragePrecision, map_metrics),
        **frame_metrics,
        "recall_by_size": compute_recall_by_size(samples, inspections, harmless_keys),
        **_compute_operating_point(matches, is_reported, box_counts.sum()),
        **compute_verdict_metrics(inspections, defective),
        "located_share": compute_ratio(located_count, (defective & has_location).sum()),
        "classes": {
            name: _compute_class_metrics(matches, class_ap, index, classes.thresholds[index])
            for index, name in enumerate(classes.names)
        },
        "confusion": {"labels": [*classes.names, "(nothing)"], "counts": confusion.tolist()},
        "unknown_classes": classes.names[len(model.classes) :],
        **EvaluationContext(),
    }
    resampled = {title: mean_ap[name] for name, title in _AP_TITLES.items()} | frame_resampled
    curves = {
        name: compute_precision_curve(matches, index).tolist()
        for index, name in enumerate(classes.names)
        if box_counts[index]
    }
    return EvaluationResult(metrics, resampled, curves, inspections, error_cases)


def _build_class_table(model: ImageModel, samples: Sequence[Sample]) -> _ClassTable:
    unknown_classes = list_unknown_classes(model, (n for sample in samples for n in sample.labels))
    return _ClassTable(
        names=[*(entry.name for entry in model.classes), *unknown_classes],
        thresholds=np.append(model.pipeline.thresholds, np.ones(len(unknown_classes))),
        harmless=np.append(model.pipeline.harmless, np.zeros(len(unknown_classes), bool)),
    )


def _rank_frames(predictions: Sequence[PipelineResult], defective: Array) -> FrameRanking:
    frame_scores = [1 if item.built_in_defects else item.max_defect_score for item in predictions]
    in_review = [prediction.is_flagged for prediction in predictions]
    return FrameRanking(np.array(frame_scores), defective, np.array(in_review))


def _compute_frame_metrics(
    samples: Sequence[Sample],
    inspections: Sequence[Inspection],
    ranking: FrameRanking,
    class_names: Sequence[str],
    bootstrap_count: int,
) -> tuple[FrameMetrics, dict[str, Array]]:
    """Frame recall and Dice, and by title the main ones under each bootstrap resample."""
    labelled_keys = {normalize_class_name(label) for sample in samples for label in sample.labels}
    mask_classes = [name for name in class_names if name != UNKNOWN_LABEL or name in labelled_keys]
    dice, baseline = compute_dice_scores(samples, inspections, mask_classes or class_names)
    is_located = np.array([not sample.is_image_level for sample in samples])
    # Without a located defect, the clean frames alone would give a Dice near 1.
    if not is_located.all() and not any(s.labels for s in compress(samples, is_located)):
        is_located[:] = False

    def average_located(scores: Array, weights: Array) -> Array:
        totals = weights @ is_located
        return weights @ (scores.mean(axis=1) * is_located) / np.where(totals, totals, np.nan)

    resampled = concatenate_batches(
        [
            ranking.compute_metrics(weights) | {"dice": average_located(dice, weights)}
            for weights in generate_bootstrap_weights([s.group for s in samples], bootstrap_count)
        ]
    )
    metrics = compute_named_estimates(resampled)
    metrics["dice_baseline"] = round_metric(average_located(baseline, np.ones(len(samples))))
    metrics["roc"] = ranking.compute_curve()
    titled = {title: resampled[key] for key, title in FRAME_METRIC_TITLES.items()}
    return cast(FrameMetrics, metrics), titled


def _compute_class_metrics(
    matches: DetectionMatches, class_ap: dict[str, Array], class_index: int, threshold: float
) -> DetectionClassMetrics:
    """`class_ap` holds resamples x classes for each key of `IOU_RANGES`."""
    box_count = int(matches.target_counts[:, class_index].sum())
    is_reported = (matches.classes == class_index) & (matches.scores >= threshold)
    resampled = {f"ap{name}": values[:, class_index] for name, values in class_ap.items()}
    metrics = {
        **compute_named_estimates(resampled),
        "boxes": box_count,
        "threshold": float(threshold),
        **_compute_operating_point(matches, is_reported, box_count),
    }
    return cast(DetectionClassMetrics, metrics)


def _compute_operating_point(
    matches: DetectionMatches, is_reported: Array, box_count: int
) -> OperatingPoint:
    true_positives = matches.hits[AT_50, is_reported].sum()
    return {
        "precision": compute_ratio(true_positives, is_reported.sum()),
        "recall": compute_ratio(true_positives, box_count),
    }


def _match_class_pairs(detections: Detections, sample: Sample, class_names: Sequence[str]) -> Array:
    """Pairs x 2 of true and predicted class, matched at IoU 0.5 across classes; -1 is none."""
    detections = select_for_matching(detections, sample)
    target_classes = get_target_classes(sample, class_names)
    overlaps = compute_pairwise_iou(detections.boxes, sample.boxes)
    (target_indices,) = match_boxes(overlaps, IOU_THRESHOLDS[[AT_50]])
    missed_classes = np.delete(target_classes, target_indices[target_indices >= 0])
    matched_classes = np.append(target_classes, -1)[target_indices]
    targets = np.concatenate([matched_classes, missed_classes])
    predicted = np.concatenate([detections.classes, np.full(len(missed_classes), -1)])
    return np.column_stack([targets, predicted])


def _find_error_case(
    sample: Sample, inspection: Inspection, defective: bool, class_pairs: Array
) -> ErrorCase | None:
    if error_case := find_verdict_error(sample, inspection, defective):
        return error_case
    targets, predicted = class_pairs.T
    counts = {
        "missed": (predicted < 0).sum(),
        "extra": (targets < 0).sum(),
        "misnamed": ((targets >= 0) & (predicted >= 0) & (targets != predicted)).sum(),
    }
    error_count = sum(counts.values())
    if not error_count:
        return None
    description = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    severity = error_count / (len(class_pairs) + 1)
    return ErrorCase(sample, inspection, f"boxes: {description}", severity)
