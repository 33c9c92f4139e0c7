"""Selecting the tiles of a large image on which the detector must run.

A selected tile is identical to the tile that the detector would get without a screen, so the screen
can cause a false negative but never a false positive.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections, compute_box_sizes, compute_pairwise_intersection
from millsight.core.reasons import ReasonCode
from millsight.runtime.manifest import STRIDE
from millsight.runtime.results import ScreeningCounts, TileResult
from millsight.runtime.screen.tile_screen import TileScreen
from millsight.runtime.steps.screen import SCREEN_CELL_SIZE
from millsight.runtime.tile_merge import FRAGMENT_THRESHOLD_RATIO
from millsight.runtime.tiling import TileLayout, compute_tile_cores

DetectFunction = Callable[[Sequence[Pixels], Array, bool], Iterable[TileResult]]
"""`DetectionPipeline.detect_tiles`."""

MIN_SCREENED_TILE_COUNT = 6
"""An image with fewer tiles bypasses the screen."""
# With this many candidate cells, a tile costs little more than verifying them would.
_MAX_VERIFIED_CELL_COUNT = 16
# A verification window shows a cell, its neighbours and a margin.
_WINDOW_SIDE = 3.75 * SCREEN_CELL_SIZE
_MIN_WINDOW_SIDE = 3 * STRIDE
_WINDOW_THRESHOLD_RATIO = 0.25
_BOX_PADDING = np.array([-8, -8, 8, 8])
_TILE_BATCH_SIZE = 256
_MIN_THREADED_TILE_COUNT = 8
# The screen cannot tell how far such an area extends, so the adjacent tiles are checked too.
_EXPANDING_CODES = (ReasonCode.OUT_OF_DISTRIBUTION, ReasonCode.BLURRED)
_EMPTY_TILE_RESULT = TileResult(Detections.empty(), None, 0.0)


class TileSelector:
    """Runs the cascade on one image."""

    def __init__(
        self,
        screen: TileScreen,
        detect: DetectFunction,
        thresholds: Array,
        harmless: Array,
        pixels: Pixels,
        layout: TileLayout,
    ) -> None:
        """`screen` selects among the tiles that `layout` gives `pixels`, and `detect` runs on them.

        `thresholds` and `harmless` have an entry for each class.
        """
        self._screen, self._detect = screen, detect
        self._thresholds, self._harmless = thresholds, harmless
        self._fragment_thresholds = thresholds * FRAGMENT_THRESHOLD_RATIO
        self._pixels, self._layout = pixels, layout
        self._source_regions = layout.regions * layout.scale_to_source
        # Each cell belongs to the tile that holds it most centrally.
        row_count, column_count = (math.ceil(side / SCREEN_CELL_SIZE) for side in pixels.shape[:2])
        cells = (self._source_regions / SCREEN_CELL_SIZE).round().astype(int)
        self._cell_spans = compute_tile_cores(cells, layout.column_count, column_count, row_count)
        self._results = [_EMPTY_TILE_RESULT] * len(layout.regions)
        self._is_inspected = np.zeros(len(layout.regions), bool)

    def run(self, score_thresholds: Array) -> tuple[list[TileResult], ScreeningCounts]:
        """Return a result for every tile, empty if it was screened out, and the tile counts.

        `score_thresholds` has the lowest score to report for each class.
        """
        tile_count = len(self._results)
        candidate_thresholds = np.minimum(score_thresholds, self._fragment_thresholds)
        self._detect_and_expand(self._select_candidate_tiles(), candidate_thresholds)
        passed_count = int(self._is_inspected.sum())
        # Seeded by content: an image always gives the same result, and each frame other tiles.
        rng = np.random.default_rng(zlib.crc32(self._pixels[::61, ::67].tobytes()))
        is_audited = (rng.random(tile_count) < self._screen.audit_rate) & ~self._is_inspected
        self._detect_and_expand(is_audited, candidate_thresholds)
        audited = [self._results[index].detections for index in np.flatnonzero(is_audited)]
        missed_count = sum(map(self._has_defect, audited))
        return self._results, ScreeningCounts(tile_count, passed_count, len(audited), missed_count)

    def _has_defect(self, detections: Detections) -> bool:
        is_reported = detections.scores >= self._thresholds[detections.classes]
        return bool((is_reported & ~self._harmless[detections.classes]).any())

    def _count_cells_per_tile(self, cell_mask: Array) -> Array:
        sums = cv2.integral(cell_mask.view(np.uint8))
        x0, y0, x1, y1 = self._cell_spans.T
        return sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]

    def _select_candidate_tiles(self) -> Array:
        screen = self._screen
        scores = screen.score_cells(self._pixels)
        is_selected = screen.find_quality_outliers(self._pixels, self._source_regions)
        is_candidate = scores >= screen.step.threshold
        # Only the out-of-distribution check tells another clean metal from the training metal.
        is_candidate[scores.shape[0] // 2, scores.shape[1] // 2] |= screen.spot_check
        if not is_candidate.any():
            return is_selected
        candidate_counts = self._count_cells_per_tile(is_candidate)
        is_selected |= candidate_counts >= _MAX_VERIFIED_CELL_COUNT
        is_selected |= self._count_cells_per_tile(scores >= screen.step.certain) > 0
        is_unverified = np.zeros_like(is_candidate)
        for x0, y0, x1, y1 in self._cell_spans[(candidate_counts > 0) & ~is_selected].tolist():
            is_unverified[y0:y1, x0:x1] = True
        cells = _find_local_peaks(scores, is_candidate & is_unverified)
        is_confirmed = np.zeros_like(is_candidate)
        for x, y in cells[self._verify_candidate_cells(cells)]:
            is_confirmed[_get_neighbourhood(x, y)] = True
        return is_selected | (self._count_cells_per_tile(is_confirmed & is_candidate) > 0)

    def _verify_candidate_cells(self, cells: Array) -> Array:
        """Mask the `cells` (x, y) whose window has a detection or fails a quality check.

        A window costs about a tenth of a tile.
        """
        layout = self._layout
        scale = 1 / layout.scale_to_source[:2]
        side = max(math.ceil(_WINDOW_SIDE * scale.mean() / STRIDE - 0.1) * STRIDE, _MIN_WINDOW_SIDE)
        size = np.minimum(side, compute_box_sizes(layout.regions[0]))
        corners = ((cells + 0.5) * SCREEN_CELL_SIZE * scale - size / 2).astype(int)
        corners = corners.clip(0, (layout.width, layout.height) - size)
        windows = np.hstack([corners, corners + size])
        results = self._detect_regions(windows, self._thresholds * _WINDOW_THRESHOLD_RATIO)
        return np.array([bool(result.detections or result.reason_code) for result in results], bool)

    def _detect_regions(self, regions: Array, candidate_thresholds: Array) -> list[TileResult]:
        results: list[TileResult] = []
        for start in range(0, len(regions), _TILE_BATCH_SIZE):
            batch_regions = regions[start : start + _TILE_BATCH_SIZE]
            windows = self._layout.extract_windows(self._pixels, batch_regions)
            threaded = len(windows) >= _MIN_THREADED_TILE_COUNT
            results += self._detect(windows, candidate_thresholds, threaded)
        return results

    def _detect_and_expand(self, is_requested: Array, candidate_thresholds: Array) -> None:
        """Run the requested tiles, then the tiles that their boxes reach, until none is new."""
        regions = self._layout.regions
        while len(new_indices := np.flatnonzero(is_requested & ~self._is_inspected)):
            self._is_inspected[new_indices] = True
            is_requested = np.zeros_like(is_requested)
            results = self._detect_regions(regions[new_indices], candidate_thresholds)
            for index, result in zip(new_indices.tolist(), results, strict=True):
                self._results[index] = result
                if len(boxes := self._get_expanding_boxes(index)):
                    adjacent = self._get_adjacent_range(index)
                    areas = compute_pairwise_intersection(boxes + _BOX_PADDING, regions[adjacent])
                    is_requested[adjacent] |= areas.any(axis=0)

    def _get_expanding_boxes(self, index: int) -> Array:
        result, regions = self._results[index], self._layout.regions
        if result.reason_code in _EXPANDING_CODES:
            return regions[[index]]
        detections = result.detections
        is_fragment = detections.scores >= self._fragment_thresholds[detections.classes]
        return np.asarray(detections.boxes[is_fragment] + regions[index, [0, 1, 0, 1]])

    def _get_adjacent_range(self, index: int) -> slice:
        index_radius = self._layout.column_count + 1
        return slice(max(index - index_radius, 0), index + index_radius + 1)


def _get_neighbourhood(x: int, y: int) -> tuple[slice, slice]:
    return slice(max(y - 1, 0), y + 2), slice(max(x - 1, 0), x + 2)


def _find_local_peaks(scores: Array, cell_mask: Array) -> Array:
    """Return x and y of cells in `cell_mask`, highest score first, whose neighbours cover it."""
    rows, columns = np.nonzero(cell_mask)
    remaining, peaks = cell_mask.copy(), []
    for index in np.argsort(-scores[rows, columns], kind="stable"):
        x, y = columns[index], rows[index]
        if remaining[y, x]:
            peaks.append((x, y))
            remaining[_get_neighbourhood(x, y)] = False
    return np.array(peaks, int).reshape(-1, 2)
