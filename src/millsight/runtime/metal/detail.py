"""Measuring the texture that a sharp image of metal has above the sensor's noise.

The variance of the second difference across the strip is taken at lags of 1, 2 and 4 pixels. White
noise adds the same amount at every lag, so the rise from lag 1 to lag 2 is free of it. Blurred
structure rises much more from lag 2 to lag 4, so a fraction of that rise is subtracted.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels

MIN_WIDTH = 24

LAGS = (1, 2, 4)
_MAX_LAG = max(LAGS)
COARSE_WEIGHT = 0.15
REFERENCE_LEVEL, MAX_GAIN = 128, 2.0
VARIANCE_SCALE = math.pi / 12
"""From the squared mean absolute second difference to the variance of a pixel."""
NOISE_FACTOR, SAMPLING_MARGIN, MAX_SAMPLING_MARGIN = 1.015, 7.0, 0.2
# A zone is two neighbouring cells of columns, so zones overlap by half.
_MIN_CELL_WIDTH = 96
_MAX_CELL_COUNT = 16
_MIN_ZONED_CELL_COUNT = 4
# A darker or brighter zone has lost its texture to clipping, which other checks report.
_MIN_ZONE_LEVEL, _MAX_ZONE_LEVEL = 40, 215
# A small sample comes first. A large one decides wherever that shows little detail.
_QUICK_PIXELS_PER_CELL = 600
_MIN_QUICK_PIXEL_COUNT = 3000
OVERALL_PIXEL_COUNT = 40_000
_ZONE_PIXEL_COUNT = 12_000
_QUICK_MARGIN = 1.3
# 16-bit sums are faster, and hold the second differences of this many rows.
_MAX_INT16_ROW_COUNT = 64


class Detail(NamedTuple):
    """Texture amplitudes in grey levels, scaled up where the metal is darker than mid-grey."""

    overall: float
    zones: list[float]
    """For each zone; infinite if it is too dark or bright to measure."""
    cell_width: int
    """Zone `i` has the columns from `i * cell_width` to `(i + 2) * cell_width`."""


def measure_detail(metal: Pixels, min_overall: float, min_zone: float) -> Detail:
    """Measure the grey `metal` (H, W), at least `MIN_WIDTH` wide, as a whole and in zones.

    A value is precise only if it may be below its limit, `min_overall` or `min_zone`.
    """
    inner_width = metal.shape[1] - 2 * _MAX_LAG
    cell_count = min(inner_width // _MIN_CELL_WIDTH, _MAX_CELL_COUNT)
    if cell_count < _MIN_ZONED_CELL_COUNT:
        cell_count = 1
    cell_width = inner_width // cell_count
    quick_count = max(_QUICK_PIXELS_PER_CELL * cell_count, _MIN_QUICK_PIXEL_COUNT)
    overall, *zones = _measure_cells(metal, cell_count, cell_width, quick_count)
    if overall <= _QUICK_MARGIN * min_overall:
        overall = _measure_cells(metal, 1, inner_width, OVERALL_PIXEL_COUNT)[0]
    for index, amplitude in enumerate(zones):
        if amplitude < min_zone and overall >= min_overall:
            zone = metal[:, index * cell_width : (index + 2) * cell_width + 2 * _MAX_LAG]
            zones[index] = _measure_cells(zone, 1, 2 * cell_width, _ZONE_PIXEL_COUNT)[0]
    return Detail(overall, zones, cell_width)


def _measure_cells(
    metal: Pixels, cell_count: int, cell_width: int, pixel_count: int
) -> list[float]:
    """Return the overall amplitude and each zone's, from rows with about `pixel_count` pixels."""
    row_step = min(metal.size // pixel_count, len(metal) // 4) or 1
    sample = metal[row_step // 2 :: row_step].astype(np.int16, order="C")
    # Flat arrays are several times faster. The columns that mix two rows are dropped below.
    levels = sample.ravel()
    responses = np.zeros((len(LAGS) + 1, sample.size), np.int16)
    doubled = np.add(levels, levels, out=responses[-1])
    for response, lag in zip(responses, LAGS, strict=False):
        np.add(levels[: -2 * lag], levels[2 * lag :], out=response[lag:-lag])
    responses[:-1] -= doubled
    # The mean absolute value, so that a few sharp specks on a blurred image hardly count.
    np.abs(responses, out=responses)
    sum_type = np.int16 if len(sample) <= _MAX_INT16_ROW_COUNT else np.int32
    column_sums = np.add.reduce(responses.reshape(-1, *sample.shape), 1, sum_type)
    cell_bounds = np.arange(cell_count + 1) * cell_width + _MAX_LAG
    sums = np.add.reduceat(column_sums, cell_bounds, 1, np.int32)[:, :-1]
    weights, noise_factors = _build_zone_weights(cell_count, len(sample) * cell_width)
    means = sums @ weights
    fine, medium, coarse = means[:-1] ** 2
    variances = medium - fine * noise_factors - COARSE_WEIGHT * np.maximum(coarse - medium, 0)
    amplitudes: list[float] = []
    for variance, doubled_level in zip(variances.tolist(), means[-1].tolist(), strict=True):
        level = doubled_level / 2
        if amplitudes and not _MIN_ZONE_LEVEL <= level <= _MAX_ZONE_LEVEL:
            amplitudes.append(math.inf)
        elif variance <= 0:
            amplitudes.append(0.0)
        else:
            gain = 1 if level >= REFERENCE_LEVEL else min(REFERENCE_LEVEL / (level + 1), MAX_GAIN)
            amplitudes.append(gain * (variance * VARIANCE_SCALE) ** 0.5)
    return amplitudes


@lru_cache(maxsize=256)
def _build_zone_weights(cell_count: int, pixels_per_cell: int) -> tuple[Array, Array]:
    """Return the matrix from cell sums to means, overall and for each zone, and noise factors.

    A noise factor raises the noise estimate of its column by three sampling errors.
    """
    is_in_zone = np.eye(cell_count, cell_count - 1) + np.eye(cell_count, cell_count - 1, -1)
    membership = np.hstack([np.ones((cell_count, 1)), is_in_zone])
    pixel_counts = membership.sum(axis=0) * pixels_per_cell
    margins = np.minimum(SAMPLING_MARGIN / np.sqrt(pixel_counts), MAX_SAMPLING_MARGIN)
    return membership / pixel_counts, NOISE_FACTOR + margins
