"""Starting and restarting the cameras' workers, and ordering their messages into events."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence

from millsight.core.errors import SourceError
from millsight.core.line_records import AlarmKind, CameraStatus, WorkerState
from millsight.runtime.model import ImageModel
from millsight.streaming.config import LineConfig
from millsight.streaming.events import (
    AlarmChanged,
    AllResultsReceived,
    EdgesObserved,
    LineEvent,
    SourceEnded,
)
from millsight.streaming.messages import (
    CameraStart,
    ModelReference,
    ReadCursor,
    WindowResult,
    WorkerCommand,
    WorkerCommandKind,
    WorkerEvent,
    WorkerEventKind,
)
from millsight.streaming.sources.base import FrameArrays, SourceSpec
from millsight.streaming.workers.camera_worker import CameraWorkerConfig
from millsight.streaming.workers.connection import WorkerConnection
from millsight.streaming.workers.plant_feed import PlantFeed
from millsight.streaming.workers.supervised_worker import (
    SupervisedWorker,
    filter_by_state,
    select_next_worker,
)
from millsight.streaming.workers.watchdog import CameraWatchdog

logger = logging.getLogger(__name__)

_RESTART_DELAY_SECONDS = 1
_MAX_MESSAGES_PER_POLL = 200
# Allowance for another thread to queue a coil id after taking its timestamp.
_ID_QUEUE_SECONDS = 0.02


class CameraSupervisor:
    """Call `start`, then `poll_events` until `is_done`, then `close`."""

    def __init__(
        self,
        config: LineConfig,
        source_specs: Sequence[SourceSpec],
        model: ImageModel | None = None,
        arrays: Mapping[str, FrameArrays] | None = None,
        device: str = "cpu",
    ) -> None:
        """Prepare a worker for each camera of `config`, which reads its one of `source_specs`.

        With a loaded `model`, or with `arrays` by camera name, the workers are threads. `device`
        runs the models that they load.
        """
        self.model_id = ""
        self.pixel_count = 0
        self.preview: bytes | None = None
        self.is_stopping = False
        self._config, self._source_specs = config, source_specs
        self._model, self._arrays = model, arrays or {}
        self._is_live = source_specs[0].live
        self._uses_processes = not (model or arrays)
        self._created_at = time.time()
        self._message_available = threading.Condition()
        self._connections = [WorkerConnection(self._message_available) for _ in config.camera]
        self._workers: list[SupervisedWorker] = []
        self._events: list[LineEvent] = []
        self._exhausted_cameras: list[str] = []
        """Their iterators may have ended because of a stop that `stop` has yet to announce."""
        self._device = device
        self.plant_feed = PlantFeed()
        self._has_coil_ids = config.coils.is_signalled
        self._watermark = 0 if self._has_coil_ids else math.inf
        """Newer results are deferred, since a coil id that precedes them may still be queued."""
        self._watchdog = CameraWatchdog(
            self._workers,
            lambda event: self._events.append(event),
            config.rows_per_second,
            self._is_live,
            self._uses_processes,
        )

    @property
    def has_started(self) -> bool:
        waiting_states = WorkerState.STARTING, WorkerState.READY
        return not any(worker.state in waiting_states for worker in self._workers)

    @property
    def is_done(self) -> bool:
        return not (self._exhausted_cameras or any(worker.is_active for worker in self._workers))

    def list_camera_statuses(self) -> list[CameraStatus]:
        return [
            CameraStatus(worker.camera.name, worker.camera.face, worker.state)
            for worker in self._workers
        ]

    def spawn_processes(self, model_path: str | None) -> None:
        """Start the workers' processes, so that they load `model_path` until `start` is called."""
        if self._uses_processes:
            for connection in self._connections:
                connection.spawn_process(model_path, self._device, len(self._connections))

    def start(
        self,
        starts: Mapping[str, CameraStart],
        model_path: str,
        model_id: str,
        product_models: Mapping[str, ModelReference] | None = None,
    ) -> None:
        """Open each camera's source at its entry of `starts`, after `spawn_processes`.

        `model_path` is the directory of the bundle that has `model_id`. `product_models` are as
        for `set_product_models`.
        """
        self.model_id = model_id
        for index, camera in enumerate(self._config.camera):
            start, connection = starts[camera.name], self._connections[index]
            config = CameraWorkerConfig(
                line_config=self._config,
                camera_index=index,
                source_spec=self._source_specs[index],
                model_path=model_path,
                cursor=start.cursor,
                started_at=self._created_at,
                device=self._device,
                product_models=dict(product_models or {}),
            )
            position = start.cursor.position.coil_sort_key, start.row
            self._workers.append(
                SupervisedWorker(
                    camera, config, connection, position, start.coil_start_row, time.monotonic()
                )
            )
            if self._uses_processes:
                connection.configure_process(config)
            else:
                connection.start_thread(config, self._model, self._arrays.get(camera.name, ()))

    def change_model(self, path: str) -> None:
        """Have every worker load the bundle at `path`, and use it once it is ready."""
        logger.info("changing to the model in %s", path)
        command = WorkerCommand(kind=WorkerCommandKind.CHANGE_MODEL, model_path=path)
        for connection in self._connections:
            connection.send_command(command)

    def set_product_models(self, models: dict[str, ModelReference]) -> None:
        """Have every worker use `models`, by normalised product name, from the next coil on."""
        command = WorkerCommand(kind=WorkerCommandKind.SET_PRODUCT_MODELS, product_models=models)
        for worker in self._workers:
            worker.config.product_models = models
            worker.connection.send_command(command)

    def stop(self) -> None:
        """Ask the workers to stop. Their remaining results still come from `poll_events`."""
        self.is_stopping = True
        for worker in self._workers:
            worker.connection.send_command(WorkerCommand(kind=WorkerCommandKind.STOP))
            if worker.restart_time:
                worker.state, worker.restart_time = WorkerState.STOPPED, None

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def poll_events(self, timeout_seconds: float) -> list[LineEvent]:
        """Return the events that are due, waiting up to `timeout_seconds` for a message.

        If coils begin by signal, results that are newer than the previous return are deferred.
        So a caller that reads the coil ids between all calls has each id before later results.
        """
        self._events = [SourceEnded(name, self.is_stopping) for name in self._exhausted_cameras]
        self._exhausted_cameras = []
        if self.is_done:
            return self._events
        if self._has_coil_ids:  # A deferred result becomes due without a notification.
            timeout_seconds = min(timeout_seconds, _ID_QUEUE_SECONDS / 2)
        with self._message_available:
            self._message_available.wait_for(self._select_next_worker, timeout_seconds)
        for _ in range(_MAX_MESSAGES_PER_POLL):
            if not (worker := self._select_next_worker()):
                break
            message = worker.connection.pop_message()
            worker.last_message_time = time.monotonic()
            if isinstance(message, WindowResult):
                self._handle_result(worker, message)
            else:
                self._handle_event(worker, message)
        for worker in self._workers:
            self._watchdog.check_worker(worker, self._watermark)
            self._restart_if_due(worker)
        if self._has_coil_ids:
            self._watermark = time.time() - _ID_QUEUE_SECONDS
        return self._events

    def _select_next_worker(self) -> SupervisedWorker | None:
        return select_next_worker(self._workers, self._is_live, self._watermark)

    def _handle_result(self, worker: SupervisedWorker, result: WindowResult) -> None:
        if worker.state is WorkerState.DISCONNECTED:
            self._watchdog.report_reconnection(worker, result)
        for other in self._workers:
            upcoming = other.connection.peek_message()
            if other is not worker and isinstance(upcoming, WindowResult):
                self._events.append(EdgesObserved(other.camera.name, upcoming))
        worker.state = WorkerState.RUNNING
        worker.reported_until, worker.last_result_time = result.timestamp, worker.last_message_time
        self.pixel_count += result.pixel_count
        if result.preview and worker is filter_by_state(self._workers, WorkerState.RUNNING)[0]:
            self.preview = result.preview
        self._events.append(worker.record_result(result))

    def _handle_event(self, worker: SupervisedWorker, event: WorkerEvent) -> None:
        name = worker.camera.name
        match event.kind:
            case WorkerEventKind.READY:
                self._handle_ready(worker)
            case WorkerEventKind.DISCONNECTED:
                self._watchdog.mark_disconnected(worker, event.error)
            case WorkerEventKind.MODEL_CHANGED:
                self.model_id, worker.config.model_path = event.model_id, event.model_path
                self._events.append(AlarmChanged(AlarmKind.MODEL, name, None))
            case WorkerEventKind.MODEL_FAILED:
                message = f"{name} keeps its model: {event.error}"
                self._events.append(AlarmChanged(AlarmKind.MODEL, name, message))
            case WorkerEventKind.FAILED:
                self._handle_failure(worker, event.error)
            case WorkerEventKind.ENDED | WorkerEventKind.TIMED_OUT | WorkerEventKind.STOPPED:
                self._handle_end(worker, event.kind)

    def _handle_ready(self, worker: SupervisedWorker) -> None:
        """All cameras start together. One that restarts does so at once."""
        start_command = WorkerCommand(kind=WorkerCommandKind.START)
        self.plant_feed.add_connection(worker.connection)
        if worker.state is WorkerState.DISCONNECTED:
            worker.connection.send_command(start_command)
            return
        logger.info("camera %s is ready", worker.camera.name)
        worker.state = WorkerState.READY
        if filter_by_state(self._workers, WorkerState.STARTING):
            return
        for other in filter_by_state(self._workers, WorkerState.READY):
            other.state, other.reported_until = WorkerState.RUNNING, time.time()
            other.last_message_time = worker.last_message_time
            other.connection.send_command(start_command)

    def _handle_end(self, worker: SupervisedWorker, kind: WorkerEventKind) -> None:
        name = worker.camera.name
        logger.info("camera %s: %s after %d rows", name, kind, worker.row_count)
        worker.state = WorkerState.STOPPED if kind is WorkerEventKind.STOPPED else WorkerState.ENDED
        if not any(other.is_active for other in self._workers):
            self._events.append(AllResultsReceived())
        if kind is WorkerEventKind.ENDED and name in self._arrays:
            self._exhausted_cameras.append(name)
        elif kind is not WorkerEventKind.STOPPED:
            self._events.append(SourceEnded(name, interrupted=kind is WorkerEventKind.TIMED_OUT))

    def _handle_failure(self, worker: SupervisedWorker, error: str) -> None:
        is_restartable = self._is_live and self._uses_processes
        if not is_restartable or worker.state is WorkerState.STARTING:
            prefix = f"{worker.camera.name}: " if len(self._workers) > 1 else ""
            raise SourceError(prefix + error)
        self._watchdog.mark_disconnected(worker, error)
        if self.is_stopping:
            worker.state = WorkerState.STOPPED
        else:
            worker.restart_time = time.monotonic() + _RESTART_DELAY_SECONDS

    def _restart_if_due(self, worker: SupervisedWorker) -> None:
        if worker.restart_time and time.monotonic() > worker.restart_time:
            logger.info("restarting the process of camera %s", worker.camera.name)
            worker.restart_time, worker.config.cursor = None, ReadCursor()
            worker.last_message_time = time.monotonic()
            self.plant_feed.remove_connection(worker.connection)
            worker.connection.spawn_process(
                worker.config.model_path, self._device, len(self._connections)
            )
            worker.connection.configure_process(worker.config)
