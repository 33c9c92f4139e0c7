"""An image's anomaly map, and the detections in it."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Detections, as_boxes
from millsight.core.parallel import ordered_map
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.imaging.components import find_peak_components
from millsight.imaging.masks import mask_to_polygons
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.graph_outputs import AnomalyOutput
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.quality import DISCARDING_CODES, TileQualityChecker
from millsight.runtime.steps.anomaly import ANOMALY_THRESHOLD, AnomalyMapStep
from millsight.runtime.tiling import compute_tile_cores, plan_tiles

UNINSPECTED_VALUE = -1e6
"""The value of a cell that failed a quality check."""
# In units of `AnomalyMapStep.tail`: how far below the level a component extends, and how far above
# it the score is 0.75.
_COMPONENT_MARGIN = 1.5
SCORE_SCALE = 3.0
# A mask begins at this fraction of the way from the component's lowest level to its peak.
_MASK_PEAK_FRACTION = 0.25
# In network pixels. The halo around a small defect is narrower.
_WIDE_AREA_SIDE = 60
# Below the median, since a wide defect may cover more than half of an image.
_BACKGROUND_QUANTILE = 0.25
_MAX_DETECTION_COUNT = 1000


class AnomalyMap(NamedTuple):
    width: int
    height: int
    values: Array
    """On a grid that spans the image."""
    uninspected: tuple[Region, ...]


def compute_anomaly_map(
    session: InferenceSession,
    cell_size: int,
    preprocessing: PreprocessingConfig,
    quality_checker: TileQualityChecker | None,
    pixels: Pixels,
    quality_pixels: Pixels | None = None,
) -> AnomalyMap:
    """Run `session` on the tiles of `pixels` that `preprocessing` gives, and stitch its maps.

    `cell_size` is the side of a map cell in network pixels. `quality_checker` measures
    `quality_pixels`, if given: `pixels` with their background covered.
    """
    height, width = pixels.shape[:2]
    layout = plan_tiles(width, height, preprocessing)
    regions = layout.regions

    def extract_batch(image: Pixels, index: int) -> Pixels:
        return np.array(layout.extract_windows(image, regions[[index]]))

    def run_tile(index: int) -> tuple[Array, ReasonCode | None]:
        batch = extract_batch(pixels, index)
        output = AnomalyOutput.from_outputs(session(batch))
        if quality_checker is None:
            return output.values[0], None
        if quality_pixels is not None and quality_pixels is not pixels:
            batch = extract_batch(quality_pixels, index)
        return output.values[0], quality_checker.check_tiles(batch, output.embeddings)[0]

    cell_regions = (regions / cell_size + 0.5).astype(int)
    map_width, map_height = cell_regions[-1, 2:].tolist()
    full_map = np.empty((map_height, map_width), np.float32)
    cores = compute_tile_cores(cell_regions, layout.column_count, map_width, map_height)
    uninspected = []
    map_function = ordered_map if len(regions) > 1 else map
    for index, (values, code) in enumerate(map_function(run_tile, range(len(regions)))):
        x0, y0, x1, y1 = cores[index]
        left, top = cell_regions[index, :2]
        # An out-of-distribution tile keeps its values, since that is what an anomaly is.
        if code in DISCARDING_CODES and code is not ReasonCode.OUT_OF_DISTRIBUTION:
            full_map[y0:y1, x0:x1] = UNINSPECTED_VALUE
        else:
            full_map[y0:y1, x0:x1] = values[y0 - top : y1 - top, x0 - left : x1 - left]
        if code:
            uninspected.append(Region.from_code(layout.get_source_box(index), code))
    return AnomalyMap(width, height, full_map, tuple(uninspected))


def iterate_components(values: Array, min_value: float) -> Iterator[tuple[float, int, int, Array]]:
    """Yield the connected components of the map `values` that reach `min_value`, highest first.

    Each is its peak, its left, its top, and its bounding box's values with -inf outside it.
    """
    labels, components = find_peak_components(values, min_value)
    for peak, label, x, y, width, height in components:
        window = np.s_[y : y + height, x : x + width]
        yield peak, x, y, np.where(labels[window] == label, values[window], -np.inf)


def remove_narrow_peaks(values: Array, cell_size: int) -> Array:
    """Return the morphological opening of the map `values`, whose cells are `cell_size` wide."""
    side = _WIDE_AREA_SIDE // cell_size | 1
    return cv2.morphologyEx(values, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def extract_detections(anomaly_map: AnomalyMap, step: AnomalyMapStep) -> tuple[Detections, Array]:
    """Return the candidates in `anomaly_map`, all of class 0, and the score of each of its cells.

    `step` holds the calibration from values to scores.
    """
    # The false-alarm rate is set by the image, and a larger image has more candidate cells.
    area_ratio = max(anomaly_map.width * anomaly_map.height / step.area, 1) if step.area else 1
    excess = (anomaly_map.values - np.float32(step.level)) / np.float32(step.tail)
    excess -= math.log(area_ratio)
    cell_size = np.array([anomaly_map.width, anomaly_map.height] * 2) / (excess.shape[::-1] * 2)
    boxes, peaks, details = [], [], []
    is_wide = _find_wide_areas(anomaly_map.values, step)
    # A wide defect scores highest at its outline, and may stay far below the level within it.
    joined = np.where(is_wide, excess.clip(min=-_COMPONENT_MARGIN), excess)
    components = iterate_components(joined, -_COMPONENT_MARGIN)
    for peak, x, y, values in islice(components, _MAX_DETECTION_COUNT):
        if peak == -_COMPONENT_MARGIN:  # Only wide areas without a peak are left.
            break
        mask = values >= _MASK_PEAK_FRACTION * (peak + _COMPONENT_MARGIN) - _COMPONENT_MARGIN
        mask |= np.isfinite(values) & is_wide[y : y + len(values), x : x + values.shape[1]]
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = np.array([x + left, y + top, x + left + width, y + top + height]) * cell_size
        boxes.append(box)
        peaks.append(peak)
        polygons = mask_to_polygons(mask[top : top + height, left : left + width], box)
        details.append({"mask": polygons})
    scores = _convert_to_scores(np.array(peaks))
    detections = Detections(as_boxes(boxes), scores, np.zeros(len(peaks), np.intp))
    return detections.with_details(details), _convert_to_scores(excess)


def _find_wide_areas(values: Array, step: AnomalyMapStep) -> Array:
    """Return the cells of the wide areas that stand out from clean images and from this one."""
    if step.wide_level is None or values.max() < step.level:
        return np.zeros(values.shape, bool)
    background = np.quantile(values[values > UNINSPECTED_VALUE], _BACKGROUND_QUANTILE)
    return remove_narrow_peaks(values, step.cell) > max(step.wide_level, background + step.tail)


def _convert_to_scores(excess: Array) -> Array:
    """A softsign of `excess`, which unlike a sigmoid keeps strong anomalies in order."""
    return ANOMALY_THRESHOLD * (1 + excess / (SCORE_SCALE + abs(excess)))
