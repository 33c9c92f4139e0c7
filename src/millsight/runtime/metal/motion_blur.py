"""Measuring motion blur, which removes the texture along the strip and keeps that across it."""

import cv2

from millsight.core.arrays import Pixels

MIN_HEIGHT = 24

_MAX_LAG = 2
_QUICK_PIXEL_COUNT = 6000
_PRECISE_PIXEL_COUNT = 40_000
_QUICK_MARGIN = 1.25
# At this ratio of the second differences, noise included, the texture has no direction.
_MIN_ISOTROPIC_RATIO = 0.9
# The smaller difference at lag 1 is mostly sensor noise, which is the same in both directions.
_NOISE_FRACTION = 0.9


def measure_detail_ratio(metal: Pixels, min_ratio: float) -> float:
    """Return the texture's amplitude along the grey `metal` (H, W) over that across it, up to 1.

    The value is precise only if it may be below `min_ratio`.
    """
    ratio = _measure_ratio(metal, _QUICK_PIXEL_COUNT)
    return (
        _measure_ratio(metal, _PRECISE_PIXEL_COUNT) if ratio < _QUICK_MARGIN * min_ratio else ratio
    )


def _measure_ratio(metal: Pixels, pixel_count: int) -> float:
    row_step = min(metal.size // pixel_count, len(metal) // 4) or 1
    along, across = _measure_second_differences(metal, _MAX_LAG, row_step)
    if along >= _MIN_ISOTROPIC_RATIO * across:
        return 1.0
    noise = _NOISE_FRACTION * min(*_measure_second_differences(metal, 1, row_step), along) ** 2
    return float(((along**2 - noise) / (across**2 - noise)) ** 0.5)


def _measure_second_differences(metal: Pixels, lag: int, row_step: int) -> tuple[float, float]:
    """Return the mean absolute second difference at `lag`, along the strip and across it."""
    start, end = _MAX_LAG + row_step // 2, len(metal) - _MAX_LAG
    above, rows, below = (metal[start + shift : end + shift : row_step] for shift in (-lag, 0, lag))
    return (
        _measure_deviation(above, rows, below),
        _measure_deviation(rows[:, : -2 * lag], rows[:, lag:-lag], rows[:, 2 * lag :]),
    )


def _measure_deviation(before: Pixels, centre: Pixels, after: Pixels) -> float:
    return cv2.norm(cv2.addWeighted(before, 0.5, after, 0.5, 0), centre, cv2.NORM_L1) / centre.size
