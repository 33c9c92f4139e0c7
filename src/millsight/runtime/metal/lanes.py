"""Columns that get too little light although they are not black: dirt shadows and failing lamps."""

from collections.abc import Iterator

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.reasons import ReasonCode
from millsight.runtime.metal.config import SurfaceLimits
from millsight.runtime.metal.findings import LimitViolation

_BAND_ROWS = 256
_COLUMN_STEP = 8
_CELL_WEIGHTS = np.full(_COLUMN_STEP, 1 / _COLUMN_STEP)
_MIN_SIDE_RATIO = 0.2
_MAX_LIT_RATIO = 1.3
_MIN_SIDE_WIDTH = 32


def find_dim_lanes(
    metal: Pixels, left: int, level: float, min_level: float, limits: SurfaceLimits
) -> Iterator[LimitViolation]:
    """Yield the columns of the grey `metal` (H, W) that have less light than `limits` allow.

    `left` is its first column in the frame. `level` and `min_level` are its mean and its minimum.
    """
    height, width = metal.shape
    cell_count = width // _COLUMN_STEP
    dim_ratio = max(1 - limits.max_lane_light_loss, _MIN_SIDE_RATIO)
    if cell_count < 3 or min_level >= dim_ratio * _MAX_LIT_RATIO * level:
        return
    band_count = height // _BAND_ROWS or 1
    for index in range(band_count):
        top, bottom = index * height // band_count, (index + 1) * height // band_count
        sample = metal[top : bottom : (bottom - top) // 8 or 1, : cell_count * _COLUMN_STEP]
        sums: Array = cv2.reduce(sample, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
        darkest, brightest, _, _ = cv2.minMaxLoc(sums)
        if darkest >= dim_ratio * min(brightest, _MAX_LIT_RATIO * level * len(sample)):
            continue
        profile = sums.reshape(-1, _COLUMN_STEP) @ _CELL_WEIGHTS / len(sample) + 1
        for limit_name, value, reason, start, end in _find_dim_cells(sample, profile, limits):
            box = (left + start * _COLUMN_STEP, top, left + end * _COLUMN_STEP, bottom)
            yield LimitViolation(limit_name, value, reason, box)


def _find_dim_cells(
    sample: Pixels, profile: Array, limits: SurfaceLimits
) -> Iterator[tuple[str, float, ReasonCode, int, int]]:
    count = len(profile)
    ordered = np.sort(profile)
    lit_level = ordered[3 * count // 4]
    if ordered[0] < _MIN_SIDE_RATIO * lit_level:
        lit_cells = np.flatnonzero(profile >= _MIN_SIDE_RATIO * lit_level)
        for start, end in ((0, int(lit_cells[0])), (int(lit_cells[-1]) + 1, count)):
            fraction = (end - start) / count
            is_wide = (end - start) * _COLUMN_STEP >= _MIN_SIDE_WIDTH
            if is_wide and fraction > limits.max_dark_side_fraction:
                yield "max_dark_side_fraction", fraction, ReasonCode.TOO_DARK, start, end
    if ordered[0] >= (1 - limits.max_lane_light_loss) * lit_level:
        return
    losses = _compute_losses(profile, lit_level)
    if losses.max() > limits.max_lane_light_loss:
        # Each column's maximum ignores shadows that do not run through the whole band.
        maxima = np.maximum.reduce(sample).reshape(-1, _COLUMN_STEP) @ _CELL_WEIGHTS + 1
        losses = np.minimum(losses, _compute_losses(maxima, np.sort(maxima)[3 * count // 4]))
        # It extends to where half of the light is back. The outermost cells have no loss.
        is_dim = losses > min(limits.max_lane_light_loss, 0.5)
        for start, end in (np.flatnonzero(np.diff(is_dim)) + 1).reshape(-1, 2).tolist():
            loss = float(losses[start:end].max())
            if loss > limits.max_lane_light_loss:
                yield "max_lane_light_loss", loss, ReasonCode.DARK_LANE, start, end


def _compute_losses(profile: Array, lit_level: float) -> Array:
    """The loss of light relative to the darker side. Glare counts as `lit_level`."""
    lit = np.minimum(profile, lit_level)
    sides = np.minimum(np.maximum.accumulate(lit), np.maximum.accumulate(lit[::-1])[::-1])
    return np.asarray(1 - profile / sides)
