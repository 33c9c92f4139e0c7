"""Rows that repeat the previous row exactly, which sensor noise rules out for a working camera."""

from collections.abc import Iterator

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region

ROW_STEP = 4
"""Only every fourth row is compared at first, which finds any repeat of 8 rows or more."""
STUCK_REASON = "the camera repeated one row"
_MIN_STUCK_ROWS = 4
_MIN_WIDTH, _SAMPLE_COLUMN_COUNT = 64, 12
_MIN_PEAK_COUNT, _MIN_PEAK_FRACTION = 4, 0.01


def find_stuck_rows(pixels: Pixels) -> list[tuple[int, int]]:
    """Return the first row and the end row of each run of repeats in `pixels`."""
    if pixels.shape[1] < _MIN_WIDTH:
        return []
    samples = pixels[::ROW_STEP, :: pixels.shape[1] // _SAMPLE_COLUMN_COUNT]
    samples = samples.reshape(len(samples), -1)
    is_candidate = (samples[1:] == samples[:-1]).all(axis=1)
    return list(confirm_stuck_rows(is_candidate, pixels)) if is_candidate.any() else []


def find_stuck_regions(pixels: Pixels, width: int) -> tuple[Region, ...]:
    """Return a region of `width` columns for each run of repeats in `pixels`."""
    return tuple(
        Region((0, top, width, bottom), STUCK_REASON, ReasonCode.REPEATED_ROWS)
        for top, bottom in find_stuck_rows(pixels)
    )


def confirm_stuck_rows(is_candidate: Array, pixels: Pixels) -> Iterator[tuple[int, int]]:
    """Yield the runs of repeats in `pixels`, except featureless ones.

    `is_candidate` has, for each sampled row, whether the next sampled row may equal it.
    """
    for start, end in find_true_runs(is_candidate, 1):
        if _has_noise(pixels[end * ROW_STEP]):
            top, bottom = expand_to_rows(start, end + 1, len(pixels))
            rows = pixels[top:bottom].reshape(bottom - top, -1)
            for first, last in find_true_runs((rows[1:] == rows[:-1]).all(axis=1), _MIN_STUCK_ROWS):
                yield top + first + 1, top + last + 1


def find_true_runs(mask: Array, min_length: int) -> list[tuple[int, int]]:
    """Return the start and the end of each run of at least `min_length` true values in `mask`."""
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in bounds.tolist() if end - start >= min_length]


def expand_to_rows(start: int, end: int, row_count: int) -> tuple[int, int]:
    """Return the rows of the samples `start` to `end`, with the unsampled rows on both sides."""
    return max((start - 1) * ROW_STEP + 1, 0), min(end * ROW_STEP, row_count)


def _has_noise(row: Pixels) -> bool:
    """Whether `row` has one-pixel peaks, which smooth or clipped rows lack."""
    values = row[:, row.shape[1] // 3] if row.ndim == 2 else row  # Green, if it has colour.
    peak_count = np.count_nonzero((values[1:-1] > values[:-2]) & (values[1:-1] > values[2:]))
    return bool(peak_count >= max(_MIN_PEAK_COUNT, _MIN_PEAK_FRACTION * len(values)))
