"""Assigning frames that carry no part id to triggers, by their time of arrival.

A frame that could belong to either of two parts is given to neither.
"""

import math
import threading
import time
from collections.abc import Callable

from millsight.core.part_records import PartCode
from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.sources.base import (
    NO_FRAME,
    Failure,
    FrameRequest,
    PartFrame,
    ViewSource,
)
from millsight.part_inspection.triggers import Trigger

_OVERLAP = Failure(PartCode.MISSING_VIEW, "the next trigger arrived before this part's frame")
_AMBIGUOUS = Failure(PartCode.STALE_FRAME, "the frame may show the previous or the next part")
_LATE = Failure(PartCode.STALE_FRAME, "the frame may show an earlier part, whose frame was missing")


class ArrivalRequest(FrameRequest):
    """A claim to the first frame that arrives from `earliest_time` to `deadline`."""

    def __init__(self, trigger_time: float, earliest_time: float, deadline: float) -> None:
        self.trigger_time, self.earliest_time, self.deadline = trigger_time, earliest_time, deadline
        self.frame: PartFrame | None = None
        self.contested_until = -math.inf
        """Until this time, a new trigger would have an equal claim to `frame`."""
        self._is_resolved = threading.Event()

    def resolve(self, frame: PartFrame | None, failure: Failure | None) -> None:
        """End the wait with either `frame` or `failure`."""
        self.frame, self.failure = frame, failure
        self._is_resolved.set()

    def wait_for_frame(self) -> PartFrame | None:
        if not self._is_resolved.wait(self.deadline - time.monotonic()):
            return None
        if (remaining_seconds := self.contested_until - time.monotonic()) > 0:
            time.sleep(remaining_seconds)
        return self.frame


class ArrivalSource(ViewSource):
    """At most one request is open. A subclass calls `add_frame` from its own thread."""

    def __init__(self, config: ViewConfig, needs_colour: Callable[[], bool]) -> None:
        super().__init__(config, needs_colour)
        self._lock = threading.Lock()
        self._open_request: ArrivalRequest | None = None
        self._previous_request: ArrivalRequest | None = None
        self._unclaimed: tuple[PartFrame, float] | None = None
        # Parts that got no frame may still get one until `_late_until`.
        self._late_count, self._late_until = 0, -math.inf
        self._discard_time = -math.inf

    def request_frame(self, trigger: Trigger, deadline: float) -> ArrivalRequest:
        config, now = self.config, trigger.arrival_time
        earliest_time = now + config.delay_ms / 1000 - config.max_age_seconds
        request = ArrivalRequest(now, earliest_time, deadline)
        with self._lock:
            if (waiting := self._open_request) and waiting.failure is NO_FRAME:
                waiting.failure = _OVERLAP if now < waiting.deadline else NO_FRAME
            self._close_request()
            previous, self._previous_request = self._previous_request, request
            if previous and now < previous.contested_until:
                previous.resolve(None, _AMBIGUOUS)
                request.resolve(None, _AMBIGUOUS)
                return request
            self._open_request = request
            if self._discard_time >= earliest_time:
                request.failure = _LATE
            if unclaimed := self._unclaimed:
                self._unclaimed = None
                self._offer_frame(request, *unclaimed)
        return request

    def add_frame(self, frame: PartFrame, arrival_time: float) -> None:
        """Assign `frame`, which began to arrive at the monotonic `arrival_time`."""
        with self._lock:
            if self._open_request and arrival_time > self._open_request.deadline:
                self._close_request()
            request = self._open_request
            if self._late_count and arrival_time <= self._late_until:
                self._late_count -= 1
                self._discard_time = arrival_time
                if request and arrival_time >= request.earliest_time:
                    request.failure = _LATE
            elif request:
                self._offer_frame(request, frame, arrival_time)
            else:
                self._unclaimed = frame, arrival_time

    def report_failure(self, failure: Failure) -> None:
        """Make `failure` the open request's explanation, in case no frame follows."""
        with self._lock:
            if self._open_request:
                self._open_request.failure = failure

    def _offer_frame(self, request: ArrivalRequest, frame: PartFrame, arrival_time: float) -> None:
        if arrival_time < request.earliest_time:
            early_ms = 1000 * (request.earliest_time - arrival_time)
            reason = f"the latest frame arrived {early_ms:,.0f} ms too early for this trigger"
            request.failure = Failure(PartCode.STALE_FRAME, reason)
            return
        if arrival_time > request.trigger_time:
            request.contested_until = arrival_time + self.config.max_age_seconds
        self._open_request = None
        request.resolve(frame, None)

    def _close_request(self) -> None:
        """End the open request without a frame, and expect that frame to arrive late."""
        request, self._open_request = self._open_request, None
        if request is None:
            return
        request.resolve(None, request.failure)
        self._late_count = 1 + (self._late_count if request.trigger_time <= self._late_until else 0)
        # If a frame was discarded, it was probably this part's. Extending the time for it would
        # make one lost frame reject every later part.
        if self._discard_time < request.earliest_time:
            self._late_until = request.deadline + self.config.late_frame_ms / 1000
