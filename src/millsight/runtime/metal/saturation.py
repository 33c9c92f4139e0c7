"""Saturated areas within the strip: holes with a light behind them, and glare."""

from collections.abc import Iterator

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.reasons import ReasonCode
from millsight.runtime.metal.config import SurfaceLimits
from millsight.runtime.metal.crop import MetalCrop
from millsight.runtime.metal.findings import HOLE, LimitViolation
from millsight.runtime.metal.outlines import fill_area, find_areas, has_rim, is_compact

SATURATED_LEVEL = 248

_GRID_KERNEL = np.ones((3, 3), np.uint8)
_MAX_GRID_STEP = 16
_MIN_RIM_LEVEL = 16
_MAX_METAL_LEVEL = 215
_NOISE_MARGIN = 6
_SOFT_RIM = (4, 9)


def find_saturated_areas(view: MetalCrop, limits: SurfaceLimits) -> Iterator[LimitViolation]:
    """Yield the glare and the backlit holes in `view` that exceed `limits`."""
    pixels = view.pixels
    # Three grid steps fit into the square within a circle of the limit's diameter.
    step = min(int(limits.max_backlit_diameter / 4.25), _MAX_GRID_STEP)
    levels = pixels[::step, ::step].copy()
    grid = (levels >= SATURATED_LEVEL).view(np.uint8)
    if np.count_nonzero(grid) < 6 or not np.count_nonzero(cores := cv2.erode(grid, _GRID_KERNEL)):
        return
    fraction = cv2.countNonZero(grid) / grid.size
    if fraction > limits.max_saturated_fraction:
        x, y, width, height = (step * value for value in cv2.boundingRect(grid))
        right, bottom = min(x + width, pixels.shape[1]), min(y + height, len(pixels))
        box = (view.left + x, y, view.left + right, bottom)
        yield LimitViolation("max_saturated_fraction", fraction, ReasonCode.SATURATED, box)

    # Glare fades gradually, so the grid points next to it are nearly saturated.
    has_contrast = cv2.erode(levels, _GRID_KERNEL) < _MAX_METAL_LEVEL
    side = int(0.32 * limits.max_backlit_diameter) * 2 + 1
    square = np.ones((side, side), np.uint8)
    violations = {}
    for contour in cv2.findContours(grid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        if len(contour) < 6:
            continue
        x, y, width, height = cv2.boundingRect(contour)
        if not np.count_nonzero(cores[y : y + height, x : x + width]):
            continue
        points: Array = contour[:, 0]
        if np.count_nonzero(has_contrast[points[:, 1], points[:, 0]]) < 0.55 * len(contour):
            continue
        left, top = max((x - 1) * step - 10, 0), max((y - 1) * step - 10, 0)
        crop = pixels[top : (y + height) * step + 10, left : (x + width) * step + 10]
        if cv2.norm(cv2.erode(crop, square), cv2.NORM_INF) >= SATURATED_LEVEL - _NOISE_MARGIN:
            for violation in _find_backlit_holes(~crop, view.left + left, top, square, limits):
                violations[violation.box] = violation
    yield from violations.values()


def _find_backlit_holes(
    inverse: Pixels, left: int, top: int, square: Array, limits: SurfaceLimits
) -> Iterator[LimitViolation]:
    """Glare fades towards its outline, and painted markings are thin or ragged."""
    mask = cv2.threshold(inverse, 255 - SATURATED_LEVEL, 1, cv2.THRESH_BINARY_INV)[1]
    min_area = limits.max_backlit_diameter**2 / 2
    areas = [area for area in find_areas(mask, min_area) if has_rim(inverse, area, _MIN_RIM_LEVEL)]
    if not areas:
        # The hole may have a soft rim, or adjoin a marking, which the opening removes.
        opened = cv2.morphologyEx(cv2.medianBlur(mask, 3), cv2.MORPH_OPEN, square)
        areas = [
            area
            for area in find_areas(opened, min_area)
            if is_compact(area) and has_rim(inverse, area, 2 * _MIN_RIM_LEVEL, _SOFT_RIM, 0.6)
        ]
    for area in areas:
        _, x, y, width, height, _ = area
        filled = fill_area(area) & mask[y : y + height, x : x + width]
        radius = cv2.distanceTransform(np.pad(filled, 1), cv2.DIST_L2, 5).max()
        # Of a hole that the frame cuts, the other half may be in the next frame.
        is_cut = y == 0 or y + height == len(mask)
        diameter = min(float(radius) * (3 if is_cut else 2), max(width, height))
        if diameter > limits.max_backlit_diameter:
            box = (left + x, top + y, left + x + width, top + y + height)
            yield LimitViolation("max_backlit_diameter", diameter, HOLE, box, filled)
