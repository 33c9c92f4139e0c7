"""Measuring the appearance of a few rows of strip, for the alarms on drift."""

import cv2
import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.coils import Span
from millsight.streaming.messages import SurfaceSample

SAMPLE_INTERVAL_ROWS = 1024
_ROW_COUNT = 16
_EDGE_FRACTION = 0.05
_COARSE_STEP = 4
_MIN_WIDTH = 32
# In grey levels. It keeps the ratios of a nearly flat or black image finite.
_FLOOR = 0.1


def measure_surface(pixels: Pixels, edges: Span) -> SurfaceSample | None:
    """Measure the last rows of `pixels` between the strip's `edges`, unless they are too close."""
    margin = _EDGE_FRACTION * (edges[1] - edges[0])
    rows = pixels[-_ROW_COUNT:, int(edges[0] + margin) : int(edges[1] - margin)]
    if (width := rows.shape[1]) < _MIN_WIDTH:
        return None
    if rows.ndim == 3:
        rows = np.asarray(cv2.cvtColor(rows, cv2.COLOR_RGB2GRAY))
    left, right = (
        cv2.mean(half)[0] + _FLOOR for half in (rows[:, : width // 2], rows[:, width // 2 :])
    )
    fine, coarse = (
        cv2.norm(rows[:, step:], rows[:, :-step], cv2.NORM_L1) / rows.size + _FLOOR
        for step in (1, _COARSE_STEP)
    )
    brightness = (left + right) / 2
    return SurfaceSample(brightness, left / right, fine / coarse, coarse / brightness)
