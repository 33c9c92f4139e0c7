"""Carrying a detector's extra outputs to the record: memberships, centre widths and masks."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Detections
from millsight.imaging.masks import mask_to_polygons
from millsight.runtime.tiling import TileLayout

HEAT_MAP_STRIDE = 4
_MASK_THRESHOLD = 0.5
# Where no cell reaches the threshold, the cells near the maximum still form a mask.
_MASK_PEAK_RATIO = 0.8


def key_by_class_name(
    class_names: Sequence[str], values: Array, digits: int = 3
) -> dict[str, float]:
    """Map each of `class_names` to its entry of `values`, rounded to `digits` decimals."""
    return dict(zip(class_names, values.astype(float).round(digits).tolist(), strict=False))


def attach_extra_outputs(
    detections: Detections,
    class_names: Sequence[str],
    memberships: Array | None,
    centre_widths: Array | None,
) -> Detections:
    """Return `detections` with `memberships` (N, classes) and `centre_widths` (N, 2) as details.

    `class_names` keys the memberships.
    """
    details: list[dict[str, Any]] = [{} for _ in range(len(detections))]
    for index, detail in enumerate(details):
        if memberships is not None:
            detail["memberships"] = key_by_class_name(class_names, memberships[index])
        if centre_widths is not None:
            detail["centre_width"] = centre_widths[index]
    return detections.with_details(details)


def stitch_heat_maps(heat_maps: Sequence[Array | None], layout: TileLayout) -> Array:
    """Return one map from the `heat_maps` of the tiles of `layout`; None is a screened-out tile."""
    shape = layout.height // HEAT_MAP_STRIDE, layout.width // HEAT_MAP_STRIDE
    full_map = np.zeros(shape, np.float32)
    regions = (layout.regions // HEAT_MAP_STRIDE).tolist()
    for heat_map, (x0, y0, x1, y1) in zip(heat_maps, regions, strict=True):
        if heat_map is not None:
            np.maximum(full_map[y0:y1, x0:x1], heat_map, out=full_map[y0:y1, x0:x1])
    return full_map


def convert_extras_to_source(
    detections: Detections, heat_map: Array | None, layout: TileLayout
) -> Detections:
    """Add masks from `heat_map`, and scale the centre widths by `layout` to source pixels.

    The boxes of `detections` are already in source pixels.
    """
    details = []
    cell_size = layout.scale_to_source * HEAT_MAP_STRIDE
    for box, detail in zip(detections.boxes, detections.get_details(), strict=True):
        added: dict[str, Any] = {}
        if heat_map is not None:
            x0, y0, x1, y1 = (box / cell_size).tolist()
            size = max(round(x1 - x0), 2), max(round(y1 - y0), 2)
            crop = cv2.getRectSubPix(heat_map, size, ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2))
            threshold = min(_MASK_THRESHOLD, _MASK_PEAK_RATIO * crop.max())
            added["mask"] = mask_to_polygons(crop >= threshold, box)
        if "centre_width" in detail:
            centre_width = detail["centre_width"] * layout.scale_to_source[:2]
            added["centre_width"] = centre_width.round(1).tolist()
        details.append(added)
    return detections.with_details(details)
