"""Frames in, masks out: one pass of the network over each whole frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from millsight.core.activations import compute_sigmoid
from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections
from millsight.core.parallel import WORKER_COUNT, ordered_map
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.runtime.backends.base import InferenceSession, PendingOutputs
from millsight.runtime.graph_outputs import SegmenterOutput
from millsight.runtime.manifest import STRIDE, DefectClass, PreprocessingConfig
from millsight.runtime.pipelines.base import Pipeline, batch_indices_by_shape
from millsight.runtime.quality import OodScorer
from millsight.runtime.results import PipelineResult, make_uninspected_result
from millsight.runtime.segmentation.components import (
    MaskComponent,
    collect_detections,
    extract_components,
    pool_class_logits,
    unshuffle_map,
)
from millsight.runtime.segmentation.network_input import create_network_input, pack_patches
from millsight.runtime.steps.segmentation import EMBEDDING_STRIDE, PATCH_SIZE, SegmentationStep
from millsight.runtime.view import MetalView

_BATCH_PIXELS = 4 * 128 * 800
# A larger input is processed in horizontal bands, which bounds the network's memory.
_MAX_BAND_PIXELS = 2**22
# The margin exceeds the receptive field's radius, so bands agree where they meet.
_BAND_MARGIN = 2 * EMBEDDING_STRIDE
_BACKGROUND_LOGIT = -30.0
_OUTPUT_STRIDE = 2 * PATCH_SIZE
_NO_DETECTIONS = Detections.empty()


@lru_cache(maxsize=64)
def _build_pooling_matrix(length: int) -> Array:
    """Return the matrix (length, blocks) that averages each block of feature positions."""
    block_indices = np.arange(length) // (EMBEDDING_STRIDE // STRIDE)
    is_member = block_indices[:, None] == np.arange(block_indices[-1] + 1)
    return np.asarray(is_member / is_member.sum(axis=0), np.float32)


def pool_embeddings(features: Array) -> Array:
    """Pool the graph's `features` (N, D, h, w) to an embedding for each block, (N, h', w', D)."""
    count, depth, height, width = features.shape
    by_column = features.reshape(count, -1, width) @ _build_pooling_matrix(width)
    by_row = by_column.reshape(count, depth, height, -1).transpose(0, 3, 1, 2)
    return np.asarray(np.sqrt(by_row @ _build_pooling_matrix(height)).transpose(0, 3, 1, 2))


@dataclass(frozen=True, eq=False)
class SegmentationPipeline(Pipeline):
    # The network runs on OpenVINO's threads, so spare ones would only contend for the GIL.
    thread_count = WORKER_COUNT

    session: InferenceSession
    step: SegmentationStep
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]
    ood_scorer: OodScorer | None = None

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> Iterator[PipelineResult]:
        preprocessing = self.preprocessing
        indices = [
            index
            for index, view in enumerate(views)
            if not preprocessing.is_too_small(*view.pixels.shape[1::-1])
        ]
        inputs = [
            create_network_input(views[index].pixels, preprocessing.scale) for index in indices
        ]
        pending = []
        for rows in batch_indices_by_shape(inputs, _BATCH_PIXELS):
            batch = np.array([inputs[row] for row in rows])
            pending.append(([indices[row] for row in rows], self._start_inference(batch)))
        return self._collect_results(views, pending, score_thresholds)

    def _collect_results(
        self,
        views: Sequence[MetalView],
        pending: list[tuple[list[int], PendingOutputs]],
        score_thresholds: Array,
    ) -> Iterator[PipelineResult]:
        """Wait for each `pending` batch, which lists its indices in `views`, and read its maps."""
        results: dict[int, PipelineResult] = {}
        for indices, wait_for_outputs in pending:
            output = SegmenterOutput(*wait_for_outputs())
            batch_views = [views[index] for index in indices]
            batch_results = self._postprocess_batch(batch_views, output, score_thresholds)
            results.update(zip(indices, batch_results, strict=True))
        for index, view in enumerate(views):
            height, width = view.pixels.shape[:2]
            yield results.get(index) or make_uninspected_result(width, height, ReasonCode.TOO_SMALL)

    def _postprocess_batch(
        self, views: Sequence[MetalView], output: SegmenterOutput, score_thresholds: Array
    ) -> Iterator[PipelineResult]:
        for view, logits in zip(views, output.logits, strict=True):
            self._suppress_outside_metal(view, logits)
        cell_logits = output.logits.reshape(len(views), len(self.classes), -1)
        class_logits = pool_class_logits(cell_logits, self.step.score_cell_count).astype(float)
        scores = compute_sigmoid(class_logits)
        max_scores = (scores * ~self.harmless).max(axis=1).tolist()
        has_components = (scores >= score_thresholds).tolist()
        ood_regions = self._find_ood_blocks(views, output.features)
        for row, view in enumerate(views):
            height, width = view.pixels.shape[:2]
            components: list[MaskComponent] = []
            for class_index in compress(range(len(self.classes)), has_components[row]):
                components += extract_components(
                    unshuffle_map(output.logits[row, 4 * class_index : 4 * class_index + 4]),
                    class_index,
                    float(score_thresholds[class_index]),
                    self.step.mask_logit,
                    PATCH_SIZE / self.preprocessing.scale,
                    (width, height),
                    class_logits.item(row, class_index),
                )
            yield PipelineResult(
                width,
                height,
                collect_detections(components) if components else _NO_DETECTIONS,
                tuple(ood_regions[row]),
                max_scores[row],
                metal_region=view.region,
            )

    def _start_inference(self, batch: Pixels) -> PendingOutputs:
        """Start the graph on `batch`. A very large one is finished at once, in bands of rows."""
        height, width = batch.shape[1:3]
        band_rows = max(_MAX_BAND_PIXELS // (width * EMBEDDING_STRIDE), 8) * EMBEDDING_STRIDE
        if height <= band_rows:
            return self.session.start_inference(pack_patches(batch))

        def run_band(top: int) -> list[Array]:
            margin = min(top, _BAND_MARGIN)
            band = batch[:, top - margin : top + band_rows + _BAND_MARGIN]
            outputs = self.session(pack_patches(band))
            return [
                output[:, :, margin // stride : (margin + band_rows) // stride]
                for output, stride in zip(outputs, (_OUTPUT_STRIDE, STRIDE), strict=True)
            ]

        bands = list(ordered_map(run_band, range(0, height, band_rows)))
        return lambda: [np.concatenate(parts, axis=2) for parts in zip(*bands, strict=True)]

    def _suppress_outside_metal(self, view: MetalView, logits: Array) -> None:
        """Overwrite the `logits` of the padding, and of the background beside the strip."""
        height, width = view.pixels.shape[:2]
        left, right = view.region.outer_columns if view.region else (0, width)
        positions_per_pixel = self.preprocessing.scale / _OUTPUT_STRIDE
        if first_column := int(left * positions_per_pixel):
            logits[:, :, :first_column] = _BACKGROUND_LOGIT
        if (end_column := math.ceil(right * positions_per_pixel)) < logits.shape[2]:
            logits[:, :, end_column:] = _BACKGROUND_LOGIT
        if (end_row := math.ceil(height * positions_per_pixel)) < logits.shape[1]:
            logits[:, end_row:] = _BACKGROUND_LOGIT

    def _find_ood_blocks(self, views: Sequence[MetalView], features: Array) -> list[list[Region]]:
        """For each of `views`, the blocks whose embeddings are out of distribution."""
        regions: list[list[Region]] = [[] for _ in views]
        if self.ood_scorer is None:
            return regions
        blocks = pool_embeddings(features)
        scores = self.ood_scorer.compute_ood_scores(blocks.reshape(-1, blocks.shape[3]))
        if scores.max() <= self.step.max_ood_score:
            return regions
        side = EMBEDDING_STRIDE / self.preprocessing.scale
        is_in_distribution = scores.reshape(blocks.shape[:3]) <= self.step.max_ood_score
        for index, row, column in np.argwhere(~is_in_distribution).tolist():
            view = views[index]
            height, width = view.pixels.shape[:2]
            x0, y0 = column * side, row * side
            box = x0, y0, min(x0 + side, width), min(y0 + side, height)
            # An embedding that includes background says where the edge is, not what the metal is.
            left, right = view.region.inner_columns if view.region else (0, width)
            if not view.shows_background or (left <= x0 and box[2] <= right):
                regions[index].append(Region.from_code(box, ReasonCode.OUT_OF_DISTRIBUTION))
        return regions
