"""Classifying whole images, and the crops that a detector proposes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections, clip_boxes, compute_box_sizes
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.imaging.conversion import resize_image
from millsight.imaging.masks import mask_to_polygons
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.detection_extras import key_by_class_name
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.manifest import DefectClass, PreprocessingConfig
from millsight.runtime.pipelines.base import Pipeline, batch_indices_by_shape
from millsight.runtime.quality import DISCARDING_CODES, TileQualityChecker
from millsight.runtime.results import PipelineResult, make_uninspected_result
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.view import MetalView

CONTEXT_RATIO = 0.1
CONTEXT_PIXELS = 4
_MAX_OVERSIZE_RATIO = 2.5
_MIN_SIDE = 4
_MASK_CELLS = 32
_MAX_AMBIGUITY_THRESHOLD = 0.999


def add_context_margin(boxes: Array, width: int, height: int) -> Array:
    """Return `boxes` (N, 4) with a margin, in whole pixels within a `width` x `height` image."""
    margin = CONTEXT_RATIO * compute_box_sizes(boxes) + CONTEXT_PIXELS
    padded_boxes = boxes + np.hstack([-margin, margin])
    return clip_boxes(padded_boxes, (0, 0, width, height)).round().astype(int)


def resize_to_square(pixels: Pixels, size: int) -> Pixels:
    """Return `pixels` resized to (`size`, `size`, C), whatever their aspect ratio."""
    return resize_image(pixels, size, size).reshape(size, size, -1)


@dataclass(frozen=True)
class ImageClassifier:
    session: InferenceSession
    step: ClassificationStep

    def __call__(self, input_images: Sequence[Pixels]) -> ClassifierOutput:
        """Classify `input_images`, each from `resize_to_square`."""
        batch_outputs = [
            self.session(np.stack([input_images[index] for index in indices]))
            for indices in batch_indices_by_shape(input_images)
        ]
        return ClassifierOutput(*map(np.concatenate, zip(*batch_outputs, strict=True)))

    def build_details(
        self,
        output: ClassifierOutput,
        row: int,
        class_index: int,
        class_names: Sequence[str],
        box: Array,
        region: Array,
    ) -> dict[str, Any]:
        """Return the optional `Defect` fields of the defect at `box`, of class `class_index`.

        `row` of `output` belongs to the crop of `region`. `class_names` keys the memberships.
        """
        details: dict[str, Any] = {}
        if self.step.fuzzy:
            details["memberships"] = key_by_class_name(class_names, output.memberships[row])
        if output.activation_maps is not None:
            side = max(_MASK_CELLS, 2 * output.activation_maps.shape[2])
            heat_map = cv2.resize(output.activation_maps[row, class_index], (side, side))
            map_box = (box - region[[0, 1, 0, 1]]) / np.tile(compute_box_sizes(region), 2) * side
            x0, y0 = np.floor(map_box[:2]).astype(int).clip(min=0)
            x1, y1 = np.ceil(map_box[2:]).astype(int)
            # The lower the membership, the higher the mask's threshold.
            threshold = self.step.mask_level * (2 - output.memberships[row, class_index])
            if mask := mask_to_polygons(heat_map[y0:y1, x0:x1] >= threshold, box):
                details["mask"] = mask
        return details


@dataclass(frozen=True, eq=False)
class ClassificationPipeline(Pipeline):
    classifier: ImageClassifier
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]
    quality_checker: TileQualityChecker | None = None

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> list[PipelineResult]:
        sizes = [view.pixels.shape[1::-1] for view in views]
        codes = [self._check_size(width, height) for width, height in sizes]
        indices = [index for index, code in enumerate(codes) if code is None]
        results: dict[int, PipelineResult] = {}
        if indices:
            side = self.classifier.step.size
            input_images = [resize_to_square(views[index].pixels, side) for index in indices]
            output = self.classifier(input_images)
            if checker := self.quality_checker:
                quality_codes = checker.check_tiles(np.stack(input_images), output.embeddings)
                for index, code in zip(indices, quality_codes, strict=True):
                    codes[index] = code
            for row, index in enumerate(indices):
                if codes[index] not in DISCARDING_CODES:
                    results[index] = self._build_result(
                        output, row, sizes[index], score_thresholds, codes[index]
                    )
        for index, ((width, height), code) in enumerate(zip(sizes, codes, strict=True)):
            if code and index not in results:
                results[index] = make_uninspected_result(width, height, code)
        return [results[index] for index in range(len(views))]

    def _check_size(self, width: int, height: int) -> ReasonCode | None:
        if min(width, height) < _MIN_SIDE:
            return ReasonCode.TOO_SMALL
        if max(width, height) > _MAX_OVERSIZE_RATIO * self.classifier.step.largest_side:
            return ReasonCode.TOO_LARGE
        return None

    def _build_result(
        self,
        output: ClassifierOutput,
        row: int,
        size: tuple[int, ...],
        score_thresholds: Array,
        code: ReasonCode | None,
    ) -> PipelineResult:
        width, height = size
        probabilities = output.probabilities[row, : len(score_thresholds)]
        top_index = int(probabilities.argmax())
        defect_probability = float(probabilities[~self.harmless].sum())
        detections, heat_map = Detections.empty(), None
        if not output.memberships[row].any():
            code = ReasonCode.NO_CLASS
        elif probabilities[top_index] >= score_thresholds[top_index]:
            box = np.array([0.0, 0, width, height])
            detections = Detections(box[None], probabilities[[top_index]], np.array([top_index]))
            if details := self.classifier.build_details(
                output, row, top_index, self.class_names, box, box
            ):
                detections = detections.with_details([details])
            if output.activation_maps is not None:
                heat_map = output.activation_maps[row, top_index]
        elif defect_probability >= min(score_thresholds[top_index], _MAX_AMBIGUITY_THRESHOLD):
            code = ReasonCode.AMBIGUOUS_CLASS
        uninspected = (Region.from_code((0, 0, width, height), code),) if code else ()
        return PipelineResult(
            width, height, detections, uninspected, defect_probability, probabilities, heat_map
        )
