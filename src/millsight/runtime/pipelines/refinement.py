"""Rescoring a detector's candidates with a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.manifest import DefectClass, PreprocessingConfig
from millsight.runtime.pipelines.base import Pipeline, PipelineDecorator
from millsight.runtime.pipelines.classification import (
    ImageClassifier,
    add_context_margin,
    resize_to_square,
)
from millsight.runtime.results import PipelineResult
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.view import MetalView

MIN_CANDIDATE_SCORE = 0.05
"""Weaker detections keep the detector's score. No fitted threshold is that low."""
# A triangular membership gives exact zeros, which would override the detector at any weight.
MIN_PROBABILITY = 0.02
_MIN_KEPT_SCORE = 1e-6


def extract_candidate_crops(pixels: Pixels, boxes: Array, size: int) -> tuple[Array, list[Pixels]]:
    """Return the regions (N, 4) around `boxes`, and their crops of `pixels` at `size` x `size`."""
    regions = add_context_margin(boxes, pixels.shape[1], pixels.shape[0])
    crops = [resize_to_square(pixels[y0:y1, x0:x1], size) for x0, y0, x1, y1 in regions.tolist()]
    return regions, crops


def fuse_scores(
    detections: Detections,
    classifier_output: ClassifierOutput,
    step: ClassificationStep,
    unknown_index: int,
) -> Detections:
    """Return `detections` rescored by `classifier_output`, with the weights of `step`.

    A rejected candidate scores 0, and one that belongs to no class gets `unknown_index`.
    """
    probabilities = classifier_output.probabilities
    agreement = probabilities[np.arange(len(detections)), detections.classes].clip(MIN_PROBABILITY)
    fused_scores = detections.scores ** (1 - step.weight) * agreement**step.weight
    fused_scores[probabilities[:, -1] > step.drop_above] = 0
    is_unknown = ~classifier_output.memberships.any(axis=1)
    return replace(
        detections,
        scores=np.where(is_unknown, detections.scores, fused_scores),
        classes=np.where(is_unknown, unknown_index, detections.classes),
    )


@dataclass(frozen=True, eq=False)
class RefinementPipeline(PipelineDecorator):
    """With a fuzzy classifier, `classes` has one more entry than `inner`'s: the unknown class."""

    inner: Pipeline
    classifier: ImageClassifier
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> list[PipelineResult]:
        results = self.inspect_with_inner(views, np.minimum(score_thresholds, MIN_CANDIDATE_SCORE))
        return [
            self._refine_result(view.pixels, result, score_thresholds)
            for view, result in zip(views, results, strict=True)
        ]

    def _refine_result(
        self, pixels: Pixels, result: PipelineResult, score_thresholds: Array
    ) -> PipelineResult:
        detections, step = result.detections, self.classifier.step
        is_candidate = detections.scores >= MIN_CANDIDATE_SCORE
        is_reported = detections.scores >= score_thresholds[detections.classes]
        candidates = detections[is_candidate]
        weak_detections = detections[is_reported & ~is_candidate]
        if not len(candidates):
            return replace(result, detections=weak_detections)

        regions, crops = extract_candidate_crops(pixels, candidates.boxes, step.size)
        output = self.classifier(crops)
        class_names = self.inner.class_names
        fused = fuse_scores(candidates, output, step, len(class_names))
        min_scores = np.maximum(score_thresholds[fused.classes], _MIN_KEPT_SCORE)
        keep_indices = np.flatnonzero(fused.scores >= min_scores)
        details = [
            self.classifier.build_details(
                output, row, candidates.classes[row], class_names, fused.boxes[row], regions[row]
            )
            for row in keep_indices.tolist()
        ]
        parts = fused[keep_indices].with_details(details), weak_detections
        return replace(
            result,
            detections=Detections.concatenate(parts).sort_by_score(),
            max_defect_score=float(fused.scores[~self.harmless[fused.classes]].max(initial=0)),
        )
