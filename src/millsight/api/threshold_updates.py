"""Changing a detection model's thresholds, and its predictions with them."""

from collections.abc import Sequence
from dataclasses import replace

from millsight.datasets.types import Sample
from millsight.evaluation.matching import predict_for_evaluation
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult
from millsight.training.export.bundle_parts import apply_thresholds


def update_thresholds(
    model: ImageModel,
    thresholds: Sequence[float],
    samples: Sequence[Sample],
    predictions: list[PipelineResult],
) -> tuple[ImageModel, list[PipelineResult]]:
    """Return `model` with other `thresholds`, and its predictions on `samples`.

    Only the samples whose `predictions`, made by `model`, can change are inspected again.
    """
    manifest = model.bundle.manifest
    classes = apply_thresholds(manifest.classes, thresholds)
    if classes == manifest.classes:
        return model, predictions
    new_model = ImageModel(
        replace(model.bundle, manifest=manifest.model_copy(update={"classes": classes}))
    )
    # Thresholds steer which tiles are run and merged. On whole frames, they decide only whether
    # a detection replaces a built-in defect.
    stale_indices = [
        index
        for index, prediction in enumerate(predictions)
        if not model.pipeline.preprocessing.whole_frames
        or _changes_reported_detections(prediction, model, new_model)
    ]
    stale_samples = [samples[index] for index in stale_indices]
    new_predictions = predict_for_evaluation(new_model.pipeline, stale_samples)
    prediction_by_index = dict(zip(stale_indices, new_predictions, strict=True))
    return new_model, [
        prediction_by_index.get(index, prediction) for index, prediction in enumerate(predictions)
    ]


def _changes_reported_detections(
    prediction: PipelineResult, model: ImageModel, new_model: ImageModel
) -> bool:
    scores, classes = prediction.detections.scores, prediction.detections.classes
    was_reported = scores >= model.pipeline.thresholds[classes]
    return bool((was_reported != (scores >= new_model.pipeline.thresholds[classes])).any())
