"""Bounding work by the number of pixels that it reads."""

from collections.abc import Sequence

import numpy as np

from millsight.datasets.types import Sample


def count_to_reach_pixels(areas: Sequence[float], max_pixels: float) -> int:
    """Return the length of the shortest prefix of `areas` that reaches `max_pixels`, or of all."""
    return min(int(np.searchsorted(np.cumsum(areas), max_pixels)) + 1, len(areas))


def count_samples_to_reach_pixels(
    samples: Sequence[Sample], max_pixels: float, scale: float = 1.0
) -> int:
    """Return how many of the first `samples`, resized by `scale`, reach `max_pixels`."""
    areas = [sample.width * sample.height * scale**2 for sample in samples]
    return count_to_reach_pixels(areas, max_pixels)
