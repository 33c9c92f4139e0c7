"""Finding the rows of a line-scan window that show no strip: a dark lamp, or none in view."""

from collections.abc import Iterator

import cv2
import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.reasons import ReasonCode

_SAMPLE_STEP = 16
_DARK_LEVEL, _BRIGHT_LEVEL = 20, 250
_MIN_LIT_FRACTION = 0.02


def split_lit_rows(pixels: Pixels) -> Iterator[tuple[int, int, ReasonCode | None]]:
    """Yield the runs of rows in `pixels`: start, end, and why the run shows no strip, or None."""
    height = len(pixels)
    sample = np.concatenate([pixels[::_SAMPLE_STEP, ::_SAMPLE_STEP], pixels[-1:, ::_SAMPLE_STEP]])
    grey = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY) if sample.ndim == 3 else sample
    is_lit = ((grey >= _DARK_LEVEL) & (grey < _BRIGHT_LEVEL)).mean(axis=1) > _MIN_LIT_FRACTION
    if is_lit.all():
        yield 0, height, None
        return
    code = ReasonCode.SATURATED_ROWS if grey[~is_lit].mean() > 128 else ReasonCode.DARK_ROWS
    is_lit_between = is_lit[:-1] & is_lit[1:]
    bounds = [0, *(np.flatnonzero(np.diff(is_lit_between)) + 1).tolist(), len(is_lit_between)]
    for first, last in zip(bounds, bounds[1:], strict=False):
        yield (
            first * _SAMPLE_STEP,
            min(last * _SAMPLE_STEP, height),
            None if is_lit_between[first] else code,
        )
