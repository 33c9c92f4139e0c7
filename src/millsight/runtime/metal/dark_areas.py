"""Areas within the strip that show no metal: holes, notches, dark lanes, shadows and strip ends.

An opening has an abrupt outline, or a narrow rim where the lens softens it. The shadows of loose
scale have narrow rims too, but they are irregular and come in numbers. Among them, only
a convex area with such a rim is an opening.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.reasons import ReasonCode
from millsight.runtime.metal.config import SurfaceLimits
from millsight.runtime.metal.crop import MetalCrop
from millsight.runtime.metal.findings import (
    EDGE_NOTCH,
    HOLE,
    LimitViolation,
)
from millsight.runtime.metal.outlines import (
    ABRUPT_RIM_DISTANCES,
    ConnectedArea,
    fill_area,
    find_areas,
    has_rim,
    is_compact,
    is_convex,
)
from millsight.runtime.metal.region import EDGE_MARGIN

_MIN_AREA = 40
_MIN_RIM_CONTRAST = 1.5
_MAX_CRACK_WIDTH = 4
_MAX_CUT_WIDTH = 32
_MAX_EDGE_ROUNDING = 16
_MIN_LANE_FILL = 0.9
_MAX_IRREGULAR_COUNT = 2
_LARGE_AREA = 1500
_MIN_AREA_PER_OUTLINE = 15
_RIM_WIDTH = 6
_CELL_ROWS = 32
_WINDOW_COLUMNS = 19


def find_dark_areas(
    view: MetalCrop, pixels: Pixels, threshold: float, limits: SurfaceLimits
) -> Iterator[LimitViolation]:
    """Yield the areas of `view` that are at most `threshold` in `pixels`, and exceed `limits`.

    `pixels` are those of `view`, or their inverse if the background is bright. Every strip end is
    yielded.
    """
    mask = cv2.threshold(pixels, threshold, 1, cv2.THRESH_BINARY_INV)[1]
    view.clear_background(mask)
    columns = _find_dense_columns(mask)
    if columns is None:
        return
    areas = find_areas(mask, min(limits.max_hole_area, _MIN_AREA), columns)
    has_scale = sum(map(_is_irregular, areas)) > _MAX_IRREGULAR_COUNT
    min_rim_level = _MIN_RIM_CONTRAST * threshold
    for area in areas:
        sides = view.get_touched_sides(area.x, area.y, area.width, area.height)
        min_fraction = _get_min_rim_fraction(view, area, *sides)
        if spanning_violation := _classify_by_extent(view, area, mask, *sides):
            violation = spanning_violation
        elif has_rim(
            pixels, area, min_rim_level, ABRUPT_RIM_DISTANCES, min_fraction, view.get_point_test()
        ) or (all(sides) and area.pixel_count < _MAX_CUT_WIDTH * area.width):
            violation = _measure_opening(view, area, mask, *sides)
        elif (not has_scale or is_convex(area)) and _is_soft_opening(
            view, pixels, area, min_rim_level
        ):
            violation = _measure_soft_opening(view, pixels, area, *sides)
            if has_scale:  # Its own limit, so that relaxing it keeps the check for other holes.
                violation = violation._replace(
                    limit_name="max_soft_hole_area", value=area.pixel_count
                )
        else:
            box = _get_box(view, area)
            violation = LimitViolation(
                "max_shadow_area", area.pixel_count, ReasonCode.TOO_DARK, box
            )
        is_excessive = violation.value > getattr(limits, violation.limit_name)
        if is_excessive or violation.kind is ReasonCode.DARK_ROWS:
            yield violation


def _find_dense_columns(mask: Array) -> tuple[int, int] | None:
    """The range of columns with more than specks, whose contours would take long to trace."""
    height, width = mask.shape
    full_height = height - height % _CELL_ROWS
    counts = np.add.reduce(mask[:full_height].reshape(-1, _CELL_ROWS, width), 1, np.uint8)
    if full_height < height:
        counts = np.vstack([counts, np.add.reduce(mask[-_CELL_ROWS:], 0, np.uint8)])
    # A line of one pixel fills a window's row or column, and a small hole is cut at most once.
    sums = cv2.boxFilter(counts, -1, (_WINDOW_COLUMNS, 1), normalize=False)
    is_dense = (np.maximum.reduce(sums) >= _WINDOW_COLUMNS).tobytes()
    if 1 not in is_dense:
        return None
    margin = 2 * _WINDOW_COLUMNS
    return max(is_dense.find(1) - margin, 0), is_dense.rfind(1) + margin


def _get_min_rim_fraction(
    view: MetalCrop, area: ConnectedArea, at_left: bool, at_right: bool
) -> float:
    """A large opening may have merged with a shadow, and a notch with a dark part of the edge."""
    if area.pixel_count <= _LARGE_AREA:
        return 0.74
    bounded = view.region.bounded
    return 0.4 if (at_left and bounded[0]) or (at_right and bounded[1]) else 0.58


def _is_irregular(area: ConnectedArea) -> bool:
    is_elongated = max(area.width, area.height) > 4 * min(area.width, area.height)
    return is_elongated or area.pixel_count < 0.65 * area.width * area.height


def _is_soft_opening(
    view: MetalCrop, pixels: Pixels, area: ConnectedArea, min_rim_level: float
) -> bool:
    size = area.pixel_count
    distances = (3, 7) if size < 250 else (5, 9) if size < _LARGE_AREA else (9, 12)
    return has_rim(pixels, area, min_rim_level, distances, is_metal=view.get_point_test()) and (
        size > _MIN_AREA_PER_OUTLINE * len(area.contour) or is_compact(area)
    )


def _get_box(view: MetalCrop, area: ConnectedArea) -> tuple[int, int, int, int]:
    left = view.left + area.x
    return left, area.y, left + area.width, area.y + area.height


def _classify_by_extent(
    view: MetalCrop, area: ConnectedArea, mask: Array, at_left: bool, at_right: bool
) -> LimitViolation | None:
    """A strip end, an unlit side or a lane, if the area spans the view."""
    is_flat_corner = (at_left or at_right) and area.height < min(area.width / 4, len(mask))
    if ((at_left and at_right) or is_flat_corner) and (
        strip_end := _measure_strip_end(view, area, mask)
    ):
        return strip_end
    if area.height < len(mask):
        return None
    bounded, box = view.region.bounded, _get_box(view, area)
    if (at_left and not bounded[0]) or (at_right and not bounded[1]):
        return LimitViolation(
            "max_dark_side_fraction", area.pixel_count / mask.size, ReasonCode.TOO_DARK, box
        )
    if (at_left or at_right) and area.width <= _MAX_EDGE_ROUNDING:
        return LimitViolation(
            "max_dark_side_fraction", 0, ReasonCode.TOO_DARK, box
        )  # The edge is rounded.
    if area.pixel_count > _MIN_LANE_FILL * area.width * area.height:
        return LimitViolation("max_lane_width", area.width, ReasonCode.DARK_LANE, box)
    return None


def _measure_strip_end(view: MetalCrop, area: ConnectedArea, mask: Array) -> LimitViolation | None:
    """The area as a strip end, if it covers most of the first or the last row."""
    if 2 * area.width < mask.shape[1] or area.pixel_count <= _MAX_CRACK_WIDTH * area.width:
        return None
    for row in {area.y, area.y + area.height - 1} & {0, len(mask) - 1}:
        if 2 * np.count_nonzero(mask[row, area.x : area.x + area.width]) > mask.shape[1]:
            left, right = view.region.outer_columns
            box = (left, area.y, right, area.y + area.height)
            fraction = min(area.pixel_count / mask.size, 1)
            return LimitViolation("max_dark_end_fraction", fraction, ReasonCode.DARK_ROWS, box)
    return None


def _measure_soft_opening(
    view: MetalCrop, pixels: Pixels, area: ConnectedArea, at_left: bool, at_right: bool
) -> LimitViolation:
    """Measure the opening up to where its rim is half as bright as the metal."""
    left, top = max(area.x - _RIM_WIDTH, 0), max(area.y - _RIM_WIDTH, 0)
    rows = slice(top, area.y + area.height + _RIM_WIDTH)
    columns = slice(left, area.x + area.width + _RIM_WIDTH)
    crop = pixels[rows, columns]
    core = np.zeros(crop.shape, np.uint8)
    cv2.drawContours(core, [area.contour], 0, (1,), cv2.FILLED, offset=(-left, -top))
    distances = cv2.distanceTransform(1 - core, cv2.DIST_L2, 3)
    metal_level = np.percentile(crop[distances > 0], 75)
    half_level = (metal_level + cv2.mean(crop, core)[0]) / 2
    mask = np.zeros(pixels.shape, np.uint8)
    mask[rows, columns] = (crop <= half_level) & (distances <= _RIM_WIDTH) | core
    view.clear_background(mask)
    grown = max(find_areas(mask, 0), key=lambda candidate: candidate.pixel_count)
    return _measure_opening(view, grown, mask, at_left, at_right)


def _measure_opening(
    view: MetalCrop, area: ConnectedArea, mask: Array, at_left: bool, at_right: bool
) -> LimitViolation:
    left, top, right, bottom = _get_box(view, area)
    filled = fill_area(area) & mask[area.y : area.y + area.height, area.x : area.x + area.width]
    # The view omits the columns next to each edge.
    bounded = view.region.bounded
    left_edge, right_edge = map(round, view.region.get_edges((top + bottom) / 2))
    margins = (
        min(max(left - left_edge, 0), 2 * EDGE_MARGIN) if at_left else 0,
        min(max(right_edge - right, 0), 2 * EDGE_MARGIN) if at_right else 0,
    )
    padded: Array = np.pad(filled, ((0, 0), margins))
    for shift in range(sum(margins) + 1):
        padded[:, shift : shift + area.width] |= filled
    box = (left - margins[0], top, right + margins[1], bottom)
    if at_left != at_right and bounded[at_right]:
        return LimitViolation(
            "max_notch_depth", int(padded.sum(axis=1).max()), EDGE_NOTCH, box, padded
        )
    return LimitViolation("max_hole_area", cv2.countNonZero(padded), HOLE, box, padded)
