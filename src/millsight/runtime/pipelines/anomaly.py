"""Images in; a heat map, masks and boxes out."""

from collections.abc import Sequence
from dataclasses import dataclass

from millsight.core.arrays import Array
from millsight.core.reasons import ReasonCode
from millsight.runtime.anomaly_map import compute_anomaly_map, extract_detections
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.manifest import DefectClass, PreprocessingConfig
from millsight.runtime.pipelines.base import Pipeline
from millsight.runtime.quality import TileQualityChecker
from millsight.runtime.results import PipelineResult, make_uninspected_result
from millsight.runtime.steps.anomaly import AnomalyMapStep
from millsight.runtime.view import MetalView


@dataclass(frozen=True, eq=False)
class AnomalyPipeline(Pipeline):
    """Every detection has the first class."""

    session: InferenceSession
    step: AnomalyMapStep
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]
    quality_checker: TileQualityChecker | None = None

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> list[PipelineResult]:
        return [self.inspect_view(view, score_thresholds[0]) for view in views]

    def inspect_view(self, view: MetalView, score_threshold: float) -> PipelineResult:
        """Return the heat map of `view`, and its anomalies that reach `score_threshold`."""
        height, width = view.pixels.shape[:2]
        if self.preprocessing.is_too_small(width, height):
            return make_uninspected_result(width, height, ReasonCode.TOO_SMALL)
        anomaly_map = compute_anomaly_map(
            self.session,
            self.step.cell,
            self.preprocessing,
            self.quality_checker,
            view.pixels,
            view.cover_background(),
        )
        detections, heat_map = extract_detections(anomaly_map, self.step)
        return PipelineResult(
            width,
            height,
            detections[detections.scores >= score_threshold],
            anomaly_map.uninspected,
            max_defect_score=0.0 if self.harmless[0] else float(heat_map.max()),
            heat_map=heat_map,
        )
