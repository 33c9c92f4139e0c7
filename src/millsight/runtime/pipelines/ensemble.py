"""A detector together with an anomaly model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import (
    Detections,
    as_boxes,
    compute_box_areas,
    compute_pairwise_intersection,
)
from millsight.runtime.manifest import DefectClass, PreprocessingConfig
from millsight.runtime.pipelines.anomaly import AnomalyPipeline
from millsight.runtime.pipelines.base import Pipeline, PipelineDecorator
from millsight.runtime.quality import DISCARDING_CODES
from millsight.runtime.results import PipelineResult
from millsight.runtime.steps.anomaly import ANOMALY_THRESHOLD
from millsight.runtime.view import MetalView

# An anomaly is dropped if the detector's padded boxes cover this fraction of its box.
_MIN_COVERED_FRACTION = 0.25
_BOX_PADDING = np.array([-8, -8, 8, 8])


@dataclass(frozen=True, eq=False)
class DetectorAnomalyEnsemble(PipelineDecorator):
    """Adds the anomalies that no detection of `inner` covers, in the class `unknown_index`."""

    inner: Pipeline
    anomaly: AnomalyPipeline
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]
    unknown_index: int

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> list[PipelineResult]:
        detector_results = self.inspect_with_inner(views, score_thresholds)
        return [
            self._add_anomalies(view, result, score_thresholds[self.unknown_index])
            for view, result in zip(views, detector_results, strict=True)
        ]

    def _add_anomalies(
        self, view: MetalView, detector_result: PipelineResult, score_threshold: float
    ) -> PipelineResult:
        anomaly_view = view.convert_colour(self.anomaly.preprocessing.colour)
        anomaly_result = self.anomaly.inspect_view(anomaly_view, 0)
        anomalies = self._drop_covered(anomaly_result.detections, detector_result)
        # A detector may have an `unknown` class of its own, with another threshold.
        class_threshold = self.thresholds[self.unknown_index]
        scores = np.interp(anomalies.scores, (0, ANOMALY_THRESHOLD, 1), (0, class_threshold, 1))
        anomalies = replace(
            anomalies, scores=scores, classes=anomalies.classes + self.unknown_index
        )
        max_defect_score = detector_result.max_defect_score
        if not self.harmless[self.unknown_index]:
            max_defect_score = max(max_defect_score, float(scores.max(initial=0)))
        parts = [detector_result.detections, anomalies[scores >= score_threshold]]
        return replace(
            detector_result,
            detections=Detections.concatenate(parts).sort_by_score(),
            uninspected=detector_result.uninspected or anomaly_result.uninspected,
            max_defect_score=max_defect_score,
            heat_map=anomaly_result.heat_map,
        )

    def _drop_covered(self, anomalies: Detections, detector_result: PipelineResult) -> Detections:
        detections = detector_result.detections
        is_confident = detections.scores >= self.thresholds[detections.classes]
        # An area that failed a quality check is for review, and is no defect.
        discarded_boxes = [
            region.box for region in detector_result.uninspected if region.code in DISCARDING_CODES
        ]
        boxes = np.vstack(
            [detections.boxes[is_confident] + _BOX_PADDING, as_boxes(discarded_boxes)]
        )
        covered_areas = compute_pairwise_intersection(anomalies.boxes, boxes).sum(axis=1)
        return anomalies[covered_areas < _MIN_COVERED_FRACTION * compute_box_areas(anomalies.boxes)]
