"""Fitting a trained model's thresholds again, upwards or downwards."""

from collections.abc import Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.core.records import UNKNOWN_LABEL
from millsight.datasets.types import Sample
from millsight.evaluation.matching import list_unknown_classes, match_detections
from millsight.evaluation.thresholds import (
    MIN_COMMON_THRESHOLD,
    fit_common_threshold,
    fit_f_score_thresholds,
    raise_thresholds,
)
from millsight.runtime.manifest import DetectionStep
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult

# A common threshold goes below its usual minimum only as far as defects score there.
_FAINT_DEFECT_PERCENTILE, _LOWEST_COMMON_THRESHOLD = 5, 0.1
_MIN_CLASS_BOX_COUNT = 5


def fit_model_thresholds(
    model: ImageModel,
    samples: Sequence[Sample],
    predictions: Sequence[PipelineResult],
    is_clean: Array,
    rate: float,
) -> list[float]:
    """Return a threshold for each class of `model`, by the rule that training uses for its kind.

    Args:
        model: Its harmless classes keep their thresholds, and so do those that `samples` lack.
        samples: Labelled images that it was not trained on.
        predictions: From `predict_for_evaluation` on `samples`.
        is_clean: Which of `samples` have no harmful defect.
        rate: The accepted fraction of false alarms.
    """
    thresholds, harmless = model.pipeline.thresholds.astype(float), model.pipeline.harmless
    groups = [sample.group for sample in samples]
    names = [entry.name for entry in model.classes]
    is_fitted = ~harmless
    if model.task == "detection":  # A combined anomaly model has a scale of its own.
        is_fitted &= np.array(names) != UNKNOWN_LABEL
    is_detector = isinstance(model.bundle.manifest.steps[0], DetectionStep)
    if not is_detector and is_clean.any():
        scores = np.array([prediction.max_defect_score for prediction in predictions])[~is_clean]
        faint_score = np.percentile(scores, _FAINT_DEFECT_PERCENTILE) if len(scores) else 1
        minimum = float(np.clip(faint_score, _LOWEST_COMMON_THRESHOLD, MIN_COMMON_THRESHOLD))
        thresholds[is_fitted] = fit_common_threshold(predictions, is_clean, groups, rate, minimum)
    if model.task == "detection":
        extra = list_unknown_classes(model, (label for s in samples for label in s.labels))
        matches = match_detections(samples, [p.detections for p in predictions], names + extra)
        if is_detector:
            is_fitted &= matches.target_counts.sum(axis=0)[: len(names)] >= _MIN_CLASS_BOX_COUNT
            thresholds[is_fitted] = fit_f_score_thresholds(matches)[: len(names)][is_fitted]
        thresholds = raise_thresholds(
            matches,
            np.append(thresholds, np.ones(len(extra))),
            np.append(harmless, np.zeros(len(extra), bool)),
            np.array([prediction.is_flagged for prediction in predictions]),
            groups,
            rate,
        )[: len(names)]
    return [round(threshold, 4) for threshold in thresholds.tolist()]
