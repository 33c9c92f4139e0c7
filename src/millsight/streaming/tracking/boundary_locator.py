"""Converting the arrival times of coil ids to rows of the strip."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from millsight.core.coils import CoilHold
from millsight.streaming.config import LineConfig
from millsight.streaming.events import CoilIdReceived
from millsight.streaming.messages import WindowResult
from millsight.streaming.tracking.row_timeline import RowTimeline


class CoilBoundary(NamedTuple):
    """A coil reaches the first camera when `camera_name` is `row_offset` rows further on."""

    coil_id: CoilIdReceived
    camera_name: str
    row_offset: int
    is_uncertain: bool
    is_late: bool
    """Whether rows that arrived after the id had already been assigned to a coil."""
    holds: list[CoilHold]


class _PendingId(NamedTuple):
    coil_id: CoilIdReceived
    is_late: bool
    holds: list[CoilHold]


class BoundaryLocator:
    """Keeps each coil id until a camera's results have reached its time."""

    def __init__(self, config: LineConfig, live: bool) -> None:
        self._timelines = {camera.name: RowTimeline(config, live) for camera in config.camera}
        self._rows_ahead = round(config.coils.signal_ahead_m / config.m_per_row)
        self._pending_ids: deque[_PendingId] = deque()

    @property
    def has_pending_ids(self) -> bool:
        return bool(self._pending_ids)

    def add_coil_id(self, coil_id: CoilIdReceived) -> list[CoilBoundary]:
        """Add `coil_id`. If the results have passed its time, return the boundaries up to it."""
        timestamps = [timeline.latest_timestamp for timeline in self._timelines.values()]
        is_late = max(timestamps) > coil_id.received_at
        self._pending_ids.append(_PendingId(coil_id, is_late, []))
        return self.flush(coil_id.received_at) if is_late else []

    def add_hold(self, hold: CoilHold) -> None:
        """Attach `hold` to the latest pending id."""
        self._pending_ids[-1].holds.append(hold)

    def add_result(self, camera_name: str, result: WindowResult) -> list[CoilBoundary]:
        """Return the boundaries that `result` of `camera_name` reaches, from its first row."""
        timeline = self._timelines[camera_name]
        first_row = timeline.row_count
        timeline.add_result(result)
        return list(self._pop_boundaries(camera_name, first_row, timeline.latest_timestamp))

    def flush(self, max_timestamp: float = math.inf) -> list[CoilBoundary]:
        """Return the boundaries of the ids up to `max_timestamp`, without waiting for results."""
        camera_name = max(self._timelines, key=lambda name: self._timelines[name].latest_timestamp)
        row_count = self._timelines[camera_name].row_count
        return list(self._pop_boundaries(camera_name, row_count, max_timestamp))

    def _pop_boundaries(
        self, camera_name: str, origin_row: int, max_timestamp: float
    ) -> Iterator[CoilBoundary]:
        while self._pending_ids and self._pending_ids[0].coil_id.received_at <= max_timestamp:
            coil_id, is_late, holds = self._pending_ids.popleft()
            row, is_exact = self._timelines[camera_name].get_row_count_at(coil_id.received_at)
            row_offset = row - origin_row + self._rows_ahead
            is_uncertain = coil_id.uncertain or not is_exact
            yield CoilBoundary(coil_id, camera_name, row_offset, is_uncertain, is_late, holds)
