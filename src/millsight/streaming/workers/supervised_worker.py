"""What the supervisor knows of each camera's worker, and whose message is due next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from millsight.core.line_records import WorkerState
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.events import ResultReceived
from millsight.streaming.messages import WindowResult, WorkerEvent
from millsight.streaming.workers.camera_worker import CameraWorkerConfig
from millsight.streaming.workers.connection import WorkerConnection


@dataclass
class SupervisedWorker:
    camera: CameraConfig
    config: CameraWorkerConfig
    connection: WorkerConnection
    position: tuple[str, int]
    """The sort key of its coil directory, and its next row. Comparable among cameras."""
    coil_start_row: int
    last_message_time: float
    state: WorkerState = WorkerState.STARTING
    last_result_time: float = 0
    row_count: int = 0
    """The rows that it has reported in this run, missed ones included."""
    reported_until: float = 0
    """The `time.time()` up to which its strip has been reported."""
    restart_time: float | None = None
    disconnect_reason: str = ""
    is_missed_length_known: bool = True
    """Whether the speed or another camera measures the strip that passes while it is away."""
    is_stalled: bool = False

    @property
    def is_active(self) -> bool:
        return self.state not in (WorkerState.ENDED, WorkerState.STOPPED)

    def record_result(self, result: WindowResult) -> ResultReceived:
        """Advance `position` past `result`, and return its event."""
        sort_key, row = self.position
        if result.cursor and result.cursor.position.coil_sort_key != sort_key:
            sort_key, row = result.cursor.position.coil_sort_key, self.coil_start_row
        self.position = sort_key, row + result.row_count
        self.row_count += result.row_count
        return ResultReceived(self.camera.name, result)


def filter_by_state(
    workers: Sequence[SupervisedWorker], state: WorkerState
) -> list[SupervisedWorker]:
    """Return those of `workers` that are in `state`."""
    return [worker for worker in workers if worker.state is state]


def select_next_worker(
    workers: Sequence[SupervisedWorker], is_live: bool, watermark: float
) -> SupervisedWorker | None:
    """Return one of `workers` with an event, or else the one furthest behind if it has a result.

    Results that are newer than `watermark`, a `time.time()`, are not due. Unless the source
    `is_live`, workers wait for each other, so that a rerun gives the same results.
    """
    active_workers = [worker for worker in workers if worker.is_active]
    due_workers = []
    for worker in active_workers:
        message = worker.connection.peek_message()
        if isinstance(message, WorkerEvent):
            return worker
        # A timestamp in the future means that the clock was set back.
        if message and not watermark < message.timestamp <= time.time():
            due_workers.append(worker)
    if not due_workers:
        return None
    if is_live:
        return min(due_workers, key=lambda worker: worker.position)
    last_worker = min(active_workers, key=lambda worker: worker.position)
    has_all_first_results = all(
        worker.connection.peek_message() for worker in active_workers if worker.position[1] <= 0
    )
    is_due = any(worker is last_worker for worker in due_workers)
    return last_worker if is_due and has_all_first_results else None
