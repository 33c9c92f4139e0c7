"""Evaluating a classifier on labelled images, or on the crops of their boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import compute_box_areas
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError
from millsight.core.records import Inspection
from millsight.datasets.types import Sample
from millsight.evaluation.classification_metrics import (
    NO_PREDICTION,
    compute_calibration_error,
    compute_label_metrics,
)
from millsight.evaluation.matching import list_unknown_classes
from millsight.evaluation.metrics import ClassificationMetrics, EvaluationContext, RegionMetrics
from millsight.evaluation.region_metrics import compute_region_metrics
from millsight.evaluation.results import (
    ErrorCase,
    EvaluationResult,
    compute_verdict_metrics,
    find_verdict_error,
)
from millsight.imaging.io import read_image
from millsight.imaging.masks import polygons_to_mask
from millsight.runtime.model import ImageModel
from millsight.runtime.pipelines.classification import add_context_margin
from millsight.runtime.steps.classification import ClassificationStep

CLEAN_LABEL = "(clean)"


def get_dominant_label(sample: Sample) -> str:
    """Return the class whose boxes cover most of `sample`, or `CLEAN_LABEL`."""
    areas: Counter[str] = Counter()
    for label, area in zip(sample.labels, compute_box_areas(sample.boxes).tolist(), strict=True):
        areas[label] += area
    return areas.most_common(1)[0][0] if areas else CLEAN_LABEL


def split_samples_by_box(samples: Sequence[Sample]) -> list[Sample]:
    """Return one sample for each box in `samples`. A clean sample is kept as it is."""
    return [
        replace(
            sample, boxes=sample.boxes[index : index + 1], labels=sample.labels[index : index + 1]
        )
        for sample in samples
        for index in range(max(len(sample.labels), 1))
    ]


def crop_sample(sample: Sample, pixels: Pixels) -> Pixels:
    """Crop `pixels` to the first box of `sample` with its context; a clean sample is not cut."""
    if not len(sample.boxes):
        return pixels
    x0, y0, x1, y1 = add_context_margin(sample.boxes, sample.width, sample.height)[0].tolist()
    return pixels[y0:y1, x0:x1]


def evaluate_classifier(
    model: ImageModel, samples: Sequence[Sample], bootstrap_count: int
) -> EvaluationResult[ClassificationMetrics]:
    """Evaluate `model` on `samples`, with intervals from `bootstrap_count` resamples."""
    step = model.bundle.manifest.get_step(ClassificationStep)
    if step and step.crops:
        samples = split_samples_by_box(samples)
        inspections = list(_inspect_crops(model, samples))
    else:
        inspections = list(model.inspect_many([sample.path for sample in samples]))
    for inspection in inspections:
        if inspection.verdict == "error":
            raise DataError(f"{inspection.source}: {inspection.reason}")

    target_labels = [get_dominant_label(sample) for sample in samples]
    predicted_labels = [_get_predicted_label(inspection) for inspection in inspections]
    unknown_classes = list_unknown_classes(model, set(target_labels) - {CLEAN_LABEL})
    class_names = [*(entry.name for entry in model.classes), *unknown_classes]
    if CLEAN_LABEL in target_labels or CLEAN_LABEL in predicted_labels:
        class_names.append(CLEAN_LABEL)
    targets = _encode_labels(target_labels, class_names)
    predicted = _encode_labels(predicted_labels, class_names)
    groups = [sample.group for sample in samples]
    label_metrics, resampled = compute_label_metrics(
        targets, predicted, class_names, groups, bootstrap_count
    )

    harmless_names = {CLEAN_LABEL, *(entry.name for entry in model.classes if entry.harmless)}
    defective = np.array([class_names[target] not in harmless_names for target in targets])
    is_correct = targets == predicted
    error_cases = [
        find_verdict_error(samples[index], inspections[index], defective[index])
        or ErrorCase(samples[index], inspections[index], f"labelled {target_labels[index]}", 0.5)
        for index in np.flatnonzero(~is_correct).tolist()
    ]
    has_prediction = predicted != NO_PREDICTION
    confidence = np.array([_get_confidence(inspection) for inspection in inspections])
    region_metrics: RegionMetrics = {}
    if step and step.masks and not step.crops:
        region_metrics = compute_region_metrics(samples, map(_draw_mask, samples, inspections))
    metrics: ClassificationMetrics = {
        "task": "classification",
        **label_metrics,
        **compute_verdict_metrics(inspections, defective),
        "pictures": len(samples),
        "calibration_error": compute_calibration_error(
            confidence[has_prediction], is_correct[has_prediction]
        ),
        "unknown_classes": unknown_classes,
        **region_metrics,
        **EvaluationContext(),
    }
    return EvaluationResult(metrics, resampled, {}, inspections, error_cases)


def _inspect_crops(model: ImageModel, samples: Sequence[Sample]) -> Iterator[Inspection]:
    """Classify each sample's crop, and report the result in the coordinates of its image."""
    crops = (crop_sample(sample, read_image(sample.path, colour=True)) for sample in samples)
    for sample, inspection in zip(samples, model.inspect_many(crops), strict=True):
        box = (0, 0, sample.width, sample.height)
        if sample.labels:
            box = tuple(sample.boxes[0].tolist())
        yield replace(
            inspection,
            source=sample.path.as_posix(),
            defects=tuple(replace(defect, box=box, mask=None) for defect in inspection.defects),
            uninspected=(),
            heat_map=None,
            width=sample.width,
            height=sample.height,
        )


def _get_predicted_label(inspection: Inspection) -> str | None:
    if inspection.defects:
        return inspection.defects[0].label
    return CLEAN_LABEL if inspection.verdict == "ok" else None


def _get_confidence(inspection: Inspection) -> float:
    if inspection.defects:
        return inspection.defects[0].score
    return 1 - (inspection.score or 0)


def _encode_labels(labels: Sequence[str | None], class_names: Sequence[str]) -> Array:
    indices = {normalize_class_name(name): index for index, name in enumerate(class_names)}
    return np.array(
        [indices[normalize_class_name(label)] if label else NO_PREDICTION for label in labels]
    )


def _draw_mask(sample: Sample, inspection: Inspection) -> Array:
    outlines = [defect.mask for defect in inspection.defects if defect.mask]
    return polygons_to_mask(outlines, sample.width, sample.height)
