"""Area cameras: batching their frames, and telling whether one frame continues another."""

import threading

import cv2
import numpy as np

from millsight.core.arrays import Pixels
from millsight.streaming.workers.window_buffer import StripWindow

_MAX_BATCH_FRAMES = 16
_MAX_BATCH_PIXELS = 7_000_000
# Across a true seam, rows differ by little more than they do within either frame.
_MAX_SEAM_RATIO = 1.5
_MAX_SEAM_EXCESS = 0.5


class ExposureBatch:
    """Consecutive frames that share one task. It grows only while it waits for a free thread."""

    def __init__(self, window: StripWindow) -> None:
        self._windows, self._pixel_count = [window], window.parts[0].size
        self._is_open, self._lock = True, threading.Lock()

    def try_append(self, window: StripWindow) -> bool:
        """Add `window`, unless the batch is full, closed or of another coil."""
        with self._lock:
            self._pixel_count += window.parts[0].size
            self._is_open &= (
                len(self._windows) < _MAX_BATCH_FRAMES
                and self._pixel_count <= _MAX_BATCH_PIXELS
                and window.preceding_rows is not None
            )
            if self._is_open:
                self._windows.append(window)
            return self._is_open

    def close(self) -> list[StripWindow]:
        """Accept no more frames, and return those of the batch."""
        with self._lock:
            self._is_open = False
            return self._windows


def is_continuous(preceding_rows: Pixels, frame: Pixels) -> bool:
    """Whether the top of `frame` shows the metal that follows `preceding_rows`, of the last frame.

    Each frame may have an exposure of its own.
    """
    if min(len(preceding_rows), len(frame)) < 2:
        return False
    rows = np.concatenate([preceding_rows[-2:], frame[:2]], dtype=np.float32).reshape(4, -1)
    upper_level, lower_level = cv2.mean(rows[:2])[0] + 1, cv2.mean(rows[2:])[0] + 1
    rows[:2] *= (upper_level + lower_level) / (2 * upper_level)
    rows[2:] *= (upper_level + lower_level) / (2 * lower_level)
    # Smoothing along the rows removes sensor noise, which would hide a change of surface.
    smoothed = cv2.blur(rows, (9, 1))
    above, seam, below = (
        cv2.norm(smoothed[index], smoothed[index + 1], cv2.NORM_L1) / rows.shape[1]
        for index in range(3)
    )
    return seam <= _MAX_SEAM_RATIO * max(above, below) + _MAX_SEAM_EXCESS
