"""Finding the row at which the strip's width changes from one coil to the next."""

import cv2
import numpy as np

from millsight.core.arrays import Pixels

_BIN_COLUMNS = 4
_MIN_CHANGED_BIN_COUNT = 2
_MIN_LOG_RATIO = 0.4
# Added to each grey level, so that noise on a black background is no change.
_DARK_LEVEL = 10


def find_width_step(pixels: Pixels) -> int | None:
    """Return the first row of `pixels` whose outline is that of the last row, not of the first.

    Return None if these two show strip in the same columns.
    """
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    size = max(grey.shape[1] // _BIN_COLUMNS, 1), len(grey)
    binned = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    levels = np.log(binned.astype(np.float32) + _DARK_LEVEL)
    is_changed = abs(levels[-1] - levels[0]) > _MIN_LOG_RATIO
    if np.count_nonzero(is_changed) < _MIN_CHANGED_BIN_COUNT:
        return None
    changed = levels[:, is_changed]
    preference = (abs(changed - changed[0]) - abs(changed - changed[-1])).sum(axis=1)
    return int(preference.cumsum().argmin()) + 1
