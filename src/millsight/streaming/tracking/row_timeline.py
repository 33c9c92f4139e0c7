"""The number of rows that had passed a camera at a given time."""

from bisect import bisect_right
from collections import deque
from operator import attrgetter
from typing import NamedTuple

from millsight.streaming.config import LineConfig
from millsight.streaming.messages import WindowResult

_MAX_SAMPLE_COUNT = 20_000


class _Sample(NamedTuple):
    timestamp: float
    row_count: int
    is_frame: bool
    """False for the end of a gap, within which no arrival time is known."""


class RowTimeline:
    def __init__(self, config: LineConfig, live: bool) -> None:
        """For a camera of the line in `config`. A `live` one's frames arrive as they are taken."""
        self.row_count, self._is_live = 0, live
        self._rows_per_second = config.rows_per_second if live else None
        self._is_triggered = live and (bool(config.encoder) or config.follows_plc_motion)
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLE_COUNT)

    @property
    def latest_timestamp(self) -> float:
        return self._samples[-1].timestamp if self._samples else 0

    def add_result(self, result: WindowResult) -> None:
        """Add the rows of the camera's next `result`."""
        self.row_count += result.row_count
        self._samples.extend(
            _Sample(timestamp, self.row_count + row_offset, True)
            for timestamp, row_offset in result.arrivals
        )
        if result.row_count and not result.model_id:
            # A file source finds a gap when it reads it, which may be long after it was recorded.
            timestamp = max(result.timestamp if self._is_live else 0, self.latest_timestamp)
            self._samples.append(_Sample(timestamp, self.row_count, False))

    def get_row_count_at(self, timestamp: float) -> tuple[int, bool]:
        """Return the row count at `timestamp`, and whether it is accurate to one frame."""
        samples = self._samples
        index = bisect_right(samples, timestamp, key=attrgetter("timestamp"))
        if not index:
            return 0, False
        before = samples[index - 1]
        if index == len(samples):
            return before.row_count, before.is_frame
        after, elapsed = samples[index], timestamp - before.timestamp
        interval_rows = max(after.row_count - before.row_count, 0)
        rate = self._rows_per_second or 0
        if self._is_triggered:
            rate = interval_rows / (after.timestamp - before.timestamp)
        is_exact = after.is_frame and (self._is_live or before.is_frame)
        return before.row_count + min(round(rate * elapsed), interval_rows), is_exact
