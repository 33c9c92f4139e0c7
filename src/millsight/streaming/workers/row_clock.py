"""The time at which a free-running camera took each row."""

import math
from collections import deque

import numpy as np

from millsight.core.arrays import Array

_WINDOW_SECONDS = 1
_MAX_LEAD_SECONDS = 2
# The camera's clock may differ from `line_rate_hz` by this fraction.
_RATE_TOLERANCE = 0.01


class RowClock:
    """Frames arrive late but never early, so it counts rows from the least delayed recent one."""

    def __init__(self, line_rate_hz: float) -> None:
        self._row_seconds = 1 / line_rate_hz
        self._camera_seconds = self._offset = self._lead_seconds = 0.0
        self._arrivals: deque[tuple[float, float]] = deque()
        """Recent arrival times, each with its offset from the camera's seconds. Both ascend."""

    @property
    def time(self) -> float:
        """The end of the latest row, as `time.time()`."""
        return self._offset + self._camera_seconds

    @property
    def is_too_fast(self) -> bool:
        """Whether frames come faster than the camera could take them, as a recording's do."""
        return self._lead_seconds >= _MAX_LEAD_SECONDS

    def add_frame(self, row_count: int, arrival_time: float) -> Array:
        """Return the times of the next `row_count` rows, which arrived at `arrival_time`."""
        duration, arrivals = row_count * self._row_seconds, self._arrivals
        self._camera_seconds += duration
        offset, is_first = arrival_time - self._camera_seconds, not arrivals
        while arrivals and arrivals[-1][1] >= offset:
            arrivals.pop()
        arrivals.append((arrival_time, offset))
        while arrivals[0][0] < arrival_time - _WINDOW_SECONDS:
            arrivals.popleft()
        if not is_first:
            lead = self._lead_seconds + self._offset - arrivals[0][1]
            lead -= math.copysign(min(abs(lead), _RATE_TOLERANCE * duration), lead)
            self._lead_seconds = min(lead, _MAX_LEAD_SECONDS)
        self._offset = arrivals[0][1]
        return np.asarray(self.time - duration + (np.arange(row_count) + 0.5) * self._row_seconds)

    def skip_rows(self, row_count: int) -> None:
        """Advance by `row_count` rows that were lost."""
        self._camera_seconds += row_count * self._row_seconds
