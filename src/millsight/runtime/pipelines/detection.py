"""Images in, boxes out: tiling, inference, quality checks, NMS and merging across tiles."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections
from millsight.core.parallel import ordered_map
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.runtime.backends.base import InferenceSession, PendingOutputs
from millsight.runtime.detection_extras import (
    attach_extra_outputs,
    convert_extras_to_source,
    stitch_heat_maps,
)
from millsight.runtime.graph_outputs import DetectorOutput
from millsight.runtime.manifest import DefectClass, ExtraOutput, PreprocessingConfig
from millsight.runtime.nms import apply_batched_nms, select_by_score
from millsight.runtime.pipelines.base import Pipeline, batch_indices_by_shape
from millsight.runtime.quality import TileQualityChecker
from millsight.runtime.results import PipelineResult, TileResult, make_uninspected_result
from millsight.runtime.screen.tile_screen import TileScreen
from millsight.runtime.screen.tile_selector import MIN_SCREENED_TILE_COUNT, TileSelector
from millsight.runtime.tile_merge import FRAGMENT_THRESHOLD_RATIO, merge_tile_detections
from millsight.runtime.tiling import TileLayout, plan_tiles
from millsight.runtime.view import MetalView


class _TiledImage(NamedTuple):
    view: MetalView
    layout: TileLayout
    tiles: list[Pixels]
    quality_tiles: list[Pixels]
    """The same tiles with the background covered, so that it does not count as dark metal."""


@dataclass(frozen=True, eq=False)
class DetectionPipeline(Pipeline):
    """`suppress`, `extras` and `memberships` describe the graph, as in `DetectionStep`."""

    session: InferenceSession
    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]
    quality_checker: TileQualityChecker | None = None
    screen: TileScreen | None = None
    suppress: bool = True
    extras: Sequence[ExtraOutput] = ()
    memberships: bool = False

    @property
    def fragment_threshold_ratio(self) -> float:
        return FRAGMENT_THRESHOLD_RATIO

    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> Iterator[PipelineResult]:
        items = [self._tile_image(view, score_thresholds) for view in views]
        images = [item for item in items if isinstance(item, _TiledImage)]
        tiles = [tile for image in images for tile in image.tiles]
        quality_tiles = [tile for image in images for tile in image.quality_tiles]
        is_tiled = len(tiles) > len(images)
        candidate_thresholds = score_thresholds
        if is_tiled:
            fragment_thresholds = self.thresholds * FRAGMENT_THRESHOLD_RATIO
            candidate_thresholds = np.minimum(score_thresholds, fragment_thresholds)
        tile_results = self.detect_tiles(tiles, candidate_thresholds, is_tiled, quality_tiles)

        def finish_image(item: _TiledImage | PipelineResult) -> PipelineResult:
            if isinstance(item, PipelineResult):
                return item
            results = list(islice(tile_results, len(item.tiles)))
            thresholds = score_thresholds if is_tiled else None
            return self._merge_tile_results(item.view, item.layout, results, thresholds)

        return map(finish_image, items)

    def _tile_image(self, view: MetalView, score_thresholds: Array) -> _TiledImage | PipelineResult:
        """Return the image's tiles, or its result if it is too small or goes through the screen."""
        pixels = view.pixels
        height, width = pixels.shape[:2]
        if self.preprocessing.is_too_small(width, height):
            return make_uninspected_result(width, height, ReasonCode.TOO_SMALL)
        layout = plan_tiles(width, height, self.preprocessing)
        is_large = len(layout.regions) >= MIN_SCREENED_TILE_COUNT
        if self.screen and is_large and not view.shows_background:
            selector = TileSelector(
                self.screen, self.detect_tiles, self.thresholds, self.harmless, pixels, layout
            )
            tile_results, screening = selector.run(score_thresholds)
            result = self._merge_tile_results(view, layout, tile_results, score_thresholds)
            return replace(result, screening=screening)
        tiles = quality_tiles = layout.extract_tiles(pixels)
        if view.shows_background:
            quality_tiles = layout.extract_tiles(view.cover_background())
        return _TiledImage(view, layout, tiles, quality_tiles)

    def detect_tiles(
        self,
        tiles: Sequence[Pixels],
        candidate_thresholds: Array,
        threaded: bool,
        quality_tiles: Sequence[Pixels] = (),
    ) -> Iterator[TileResult]:
        """Yield the result of each of `tiles`, (H, W, C) at the model's scale, in order.

        `candidate_thresholds` has the lowest score to keep for each class. If `threaded`, the
        batches are spread over a thread pool; otherwise all are queued before this returns. The
        quality checks measure `quality_tiles`, if given.
        """

        def start_batch(indices: list[int]) -> Iterator[TileResult]:
            batch = quality_batch = np.array([tiles[index] for index in indices])
            if quality_tiles and any(quality_tiles[index] is not tiles[index] for index in indices):
                quality_batch = np.array([quality_tiles[index] for index in indices])
            wait_for_outputs = self.session.start_inference(batch)
            return self._postprocess_batch(wait_for_outputs, quality_batch, candidate_thresholds)

        def restore_order(batch_results: Iterable[Iterable[TileResult]]) -> Iterator[TileResult]:
            indices = chain.from_iterable(batches)
            results = dict(zip(indices, chain.from_iterable(batch_results), strict=True))
            yield from (results[index] for index in range(len(tiles)))

        batches = list(batch_indices_by_shape(tiles))
        if threaded:
            return restore_order(ordered_map(lambda indices: list(start_batch(indices)), batches))
        return restore_order([start_batch(indices) for indices in batches])

    def _postprocess_batch(
        self, wait_for_outputs: PendingOutputs, tiles: Pixels, candidate_thresholds: Array
    ) -> Iterator[TileResult]:
        output = DetectorOutput.from_outputs(wait_for_outputs(), self.extras)
        tile_count, height, width, _ = tiles.shape
        scores = output.scores
        codes: Sequence[ReasonCode | None] = [None] * tile_count
        discarded: list[int] = []
        if self.quality_checker:
            codes, discarded = self.quality_checker.check_detector_tiles(tiles, output.embeddings)
            scores[discarded] = 0
        defect_scores = scores[..., ~self.harmless] if self.harmless.any() else scores
        max_scores = defect_scores.reshape(tile_count, -1).max(axis=1, initial=0).tolist()
        select = apply_batched_nms if self.suppress else select_by_score
        selections = select(output.boxes, scores, candidate_thresholds, (0, 0, width, height))
        for index, (detections, anchors) in enumerate(selections):
            if self.memberships or output.centre_width is not None:
                detections = attach_extra_outputs(
                    detections,
                    self.class_names,
                    memberships=scores[index, anchors] if self.memberships else None,
                    centre_widths=_select_rows(output.centre_width, index, anchors),
                )
            heat_map = None if output.heat is None else output.heat[index]
            yield TileResult(
                detections, codes[index], max_scores[index], heat_map, index in discarded
            )

    def _merge_tile_results(
        self,
        view: MetalView,
        layout: TileLayout,
        results: list[TileResult],
        score_thresholds: Array | None,
    ) -> PipelineResult:
        """`score_thresholds` is None if `results` hold no detection below them."""
        height, width = view.pixels.shape[:2]
        ood_code = ReasonCode.OUT_OF_DISTRIBUTION
        ood_results = [result for result in results if result.reason_code is ood_code]
        # If most of an image is out of distribution, the other tiles pass only by chance.
        if 2 * sum(result.is_discarded for result in ood_results) >= len(results):
            return make_uninspected_result(width, height, ood_code)
        detections = (
            results[0].detections if len(results) == 1 else self._merge_detections(layout, results)
        )
        if score_thresholds is not None:
            detections = detections[detections.scores >= score_thresholds[detections.classes]]
        detections = detections.with_boxes(detections.boxes * layout.scale_to_source)
        heat_map = None
        if "heat" in self.extras:
            heat_map = stitch_heat_maps([result.heat_map for result in results], layout)
        if self.extras:
            detections = convert_extras_to_source(detections, heat_map, layout)
        uninspected = [
            Region.from_code(layout.get_source_box(index), result.reason_code)
            for index, result in enumerate(results)
            if result.reason_code
        ]
        if 2 * len(ood_results) >= len(results):
            uninspected = [Region.from_code((0, 0, width, height), ood_code)]
        return PipelineResult(
            width,
            height,
            detections,
            tuple(uninspected),
            max([result.max_defect_score for result in results]),
            heat_map=heat_map,
            metal_region=view.region,
        )

    def _merge_detections(self, layout: TileLayout, results: list[TileResult]) -> Detections:
        fragments = [result.detections for result in results]
        for index, detections in enumerate(fragments):
            if len(detections):
                origin = layout.regions[index, [0, 1, 0, 1]]
                fragments[index] = detections.with_boxes(detections.boxes + origin)
        return merge_tile_detections(fragments, layout, self.thresholds, self.harmless)


def _select_rows(values: Array | None, tile_index: int, anchors: Array) -> Array | None:
    return None if values is None else values[tile_index, anchors]
