"""Detecting cameras that hang, stall or disconnect, and reporting the strip that they miss."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from millsight.core.errors import SourceError
from millsight.core.line_records import AlarmKind, WorkerState
from millsight.core.reasons import ReasonCode
from millsight.streaming.events import AlarmChanged, LineEvent
from millsight.streaming.messages import InspectionGap, WindowResult
from millsight.streaming.sources.base import START_TIMEOUT_SECONDS
from millsight.streaming.workers.supervised_worker import SupervisedWorker, filter_by_state

logger = logging.getLogger(__name__)

_HANG_TIMEOUT_SECONDS = 10
_MIN_MISSED_ROWS = 256


class CameraWatchdog:
    def __init__(
        self,
        workers: Sequence[SupervisedWorker],
        emit_event: Callable[[LineEvent], None],
        rows_per_second: float | None,
        is_live: bool,
        uses_processes: bool,
    ) -> None:
        """Create the watchdog.

        Args:
            workers: The supervisor's list, which may be filled later.
            emit_event: Receives the gaps and the alarms.
            rows_per_second: The strip's speed, if it is constant and known.
            is_live: Whether the sources run in real time.
            uses_processes: Whether the workers are processes, and not threads.
        """
        self._workers, self._emit_event = workers, emit_event
        self._rows_per_second, self._is_live = rows_per_second, is_live
        self._expects_keepalives = is_live and uses_processes

    def check_worker(self, worker: SupervisedWorker, watermark: float) -> None:
        """Handle a `worker` that does not start, hangs, stalls the others or is disconnected.

        Missed strip is reported up to `watermark`, a `time.time()`, at most.
        """
        if not worker.connection.peek_message():
            self._check_timeouts(worker)
        if not self._is_live and len(self._workers) > 1:
            self._update_stall_alarm(worker)
        if worker.state is WorkerState.DISCONNECTED and not worker.connection.peek_message():
            self._report_missed_rows(worker, until=min(time.time(), watermark))

    def report_reconnection(self, worker: SupervisedWorker, result: WindowResult) -> None:
        """End the gap of the disconnected `worker`, before its first new `result`."""
        logger.info("camera %s has reconnected", worker.camera.name)
        duration = result.row_count / (self._rows_per_second or math.inf)
        self._report_missed_rows(worker, until=result.timestamp - duration)
        if not worker.is_missed_length_known:  # A new coil may have begun in the meantime.
            self._emit_gap(worker, 1, result.timestamp)

    def _check_timeouts(self, worker: SupervisedWorker) -> None:
        silent_seconds = time.monotonic() - worker.last_message_time
        if worker.state is WorkerState.STARTING and silent_seconds > START_TIMEOUT_SECONDS:
            raise SourceError(
                f"camera {worker.camera.name} did not start within {START_TIMEOUT_SECONDS:g} s: "
                "check its driver and its source"
            )
        # In the next two cases, the FAILED event of the killed process schedules its restart.
        if worker.state is WorkerState.DISCONNECTED and silent_seconds > START_TIMEOUT_SECONDS:
            worker.last_message_time = time.monotonic()
            worker.connection.kill_process()
        is_running = worker.state is WorkerState.RUNNING
        if self._expects_keepalives and is_running and silent_seconds > _HANG_TIMEOUT_SECONDS:
            self.mark_disconnected(worker, "its process hung")
            worker.connection.kill_process()

    def _update_stall_alarm(self, worker: SupervisedWorker) -> None:
        """File sources wait for each other, so one without frames stops them all."""
        messages = [other.connection.peek_message() for other in self._workers]
        is_stalled = (
            worker.state is WorkerState.RUNNING
            and not worker.connection.peek_message()
            and time.monotonic() - worker.last_result_time > _HANG_TIMEOUT_SECONDS
            and any(
                time.time() - message.timestamp > _HANG_TIMEOUT_SECONDS
                for message in messages
                if isinstance(message, WindowResult)
            )
        )
        if is_stalled != worker.is_stalled:
            worker.is_stalled, name = is_stalled, worker.camera.name
            text = f"{name}: no frames come, and the other cameras wait for it"
            alarm = AlarmChanged(AlarmKind.CAMERA, f"{name}/stall", text if is_stalled else None)
            self._emit_event(alarm)

    def mark_disconnected(self, worker: SupervisedWorker, cause: str) -> None:
        """Begin a gap in the strip of `worker`, with `cause` as its reason."""
        logger.info("camera %s is disconnected: %s", worker.camera.name, cause)
        if worker.state is WorkerState.DISCONNECTED:
            return
        worker.state = WorkerState.DISCONNECTED
        worker.disconnect_reason = f"the camera was lost ({cause})"
        has_speed = bool(self._rows_per_second)
        worker.is_missed_length_known = has_speed or bool(
            filter_by_state(self._workers, WorkerState.RUNNING)
        )
        self._emit_gap(worker, 1 if has_speed else _MIN_MISSED_ROWS, worker.reported_until)

    def _report_missed_rows(self, worker: SupervisedWorker, until: float) -> None:
        """Report what a disconnected camera missed, by the clock or by the other cameras."""
        if rate := self._rows_per_second:
            row_count = max(int((until - worker.reported_until) * rate), 0)
            worker.reported_until += row_count / rate
        else:
            row_count = max(other.row_count for other in self._workers) - worker.row_count
        if row_count:
            self._emit_gap(worker, row_count, until)

    def _emit_gap(self, worker: SupervisedWorker, row_count: int, timestamp: float) -> None:
        gap = InspectionGap(AlarmKind.CAMERA, worker.disconnect_reason, (0, row_count))
        gap.code = ReasonCode.CAMERA_LOST
        gap.length_known = worker.is_missed_length_known
        self._emit_event(worker.record_result(WindowResult(row_count, timestamp, gaps=[gap])))
