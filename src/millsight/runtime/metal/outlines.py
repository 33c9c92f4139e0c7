"""Connected dark areas, and how abruptly the metal begins around them."""

from collections.abc import Callable
from math import floor, hypot
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels

PointTest = Callable[[int, int], bool]

_POINT_COUNT = 16
ABRUPT_RIM_DISTANCES = (1, 4)
_MIN_RIM_RATIO = 0.6
_MIN_RECTANGLE_FILL = 0.7
_MAX_ASPECT_RATIO = 4
_MIN_SOLIDITY = 0.93


class ConnectedArea(NamedTuple):
    contour: Array
    x: int
    y: int
    width: int
    height: int
    pixel_count: float


def find_areas(
    mask: Array, min_pixel_count: float, columns: tuple[int, int] | None = None
) -> list[ConnectedArea]:
    """The connected areas of `mask`, within `columns`, that enclose more than `min_pixel_count`."""
    start, end = columns or (0, mask.shape[1])
    contours, _ = cv2.findContours(
        mask[:, start:end], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(start, 0)
    )
    min_length = (8 * min_pixel_count) ** 0.5
    areas = []
    for contour in [contour for contour in contours if contour.size > 2 * min_length]:
        # Pick's theorem: the contour runs through the centres of the outermost pixels.
        pixel_count = cv2.contourArea(contour) + len(contour) / 2 + 1
        if pixel_count > min_pixel_count:
            x, y, width, height = cv2.boundingRect(contour)
            areas.append(ConnectedArea(contour, x, y, width, height, pixel_count))
    return areas


def is_compact(area: ConnectedArea) -> bool:
    """Whether the area resembles a disc, an ellipse or a rectangle."""
    short_side, long_side = sorted(side + 1 for side in cv2.minAreaRect(area.contour)[1])
    return (
        long_side <= _MAX_ASPECT_RATIO * short_side
        and area.pixel_count >= _MIN_RECTANGLE_FILL * short_side * long_side
    )


def is_convex(area: ConnectedArea) -> bool:
    """Whether the area nearly fills its convex hull."""
    hull_area = cv2.contourArea(cv2.convexHull(area.contour))
    return cv2.contourArea(area.contour) >= _MIN_SOLIDITY * hull_area


def has_rim(
    pixels: Pixels,
    area: ConnectedArea,
    min_level: float,
    distances: tuple[int, int] = ABRUPT_RIM_DISTANCES,
    min_fraction: float = 0.8,
    is_metal: PointTest | None = None,
) -> bool:
    """Return whether `pixels` are at full brightness just outside the outline of `area`.

    The level at the first of `distances` from it must exceed `min_level`, and approach the level at
    the second, along `min_fraction` of the outline. Points that fail `is_metal` are skipped.
    """
    near_distance, far_distance = distances
    height, width = pixels.shape
    contour = area.contour
    step = min(len(contour) // _POINT_COUNT, max(len(contour) // (3 * _POINT_COUNT), 10)) or 1
    previous_points, points = contour[::step, 0].tolist(), contour[2::step, 0].tolist()
    next_points = contour[4::step, 0].tolist()
    max_failure_count = (1 - min_fraction) * len(next_points)
    failure_count = success_count = 0
    for (x0, y0), (x, y), (x1, y1) in zip(previous_points, points, next_points, strict=False):
        length = hypot(x1 - x0, y1 - y0) or 1
        normal_x, normal_y = (y0 - y1) / length, (x1 - x0) / length
        far_x = floor(x + 0.5 + far_distance * normal_x)
        far_y = floor(y + 0.5 + far_distance * normal_y)
        if not (0 <= far_x < width and 0 <= far_y < height):
            continue
        near_x = floor(x + 0.5 + near_distance * normal_x)
        near = pixels.item(floor(y + 0.5 + near_distance * normal_y), near_x)
        if near > min_level and near > _MIN_RIM_RATIO * pixels.item(far_y, far_x):
            success_count += 1
        elif is_metal and not is_metal(far_x, far_y):
            continue
        elif (failure_count := failure_count + 1) > max_failure_count:
            return False
    return success_count > max(3, min_fraction * (success_count + failure_count))


def fill_area(area: ConnectedArea) -> Array:
    """The area as a mask of its bounding rectangle."""
    filled = np.zeros((area.height, area.width), np.uint8)
    cv2.drawContours(filled, [area.contour], 0, (1,), cv2.FILLED, offset=(-area.x, -area.y))
    return filled
