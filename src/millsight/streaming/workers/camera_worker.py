"""One camera's work: read frames, cut windows, inspect them on all cores, send results in order."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from queue import Queue

import numpy as np

from millsight.core.errors import MillsightError
from millsight.core.line_records import AlarmKind
from millsight.core.parallel import THREAD_COUNT, WORKER_COUNT
from millsight.core.reasons import ReasonCode
from millsight.core.text import escape_surrogates
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import ImageModel
from millsight.streaming.config import LineConfig
from millsight.streaming.messages import (
    InspectionGap,
    JsonModel,
    ModelReference,
    ReadCursor,
    WindowResult,
    WorkerCommand,
    WorkerCommandKind,
    WorkerEvent,
    WorkerEventKind,
    WorkerMessage,
)
from millsight.streaming.sources.base import (
    CameraDisconnected,
    FrameArrays,
    SourceItem,
    SourceItems,
    SourceSpec,
    SourceTimeoutError,
)
from millsight.streaming.sources.registry import open_source
from millsight.streaming.workers.coil_schedule import (
    CoilSchedule,
    PendingInspector,
    inspect_by_coil,
)
from millsight.streaming.workers.exposures import ExposureBatch
from millsight.streaming.workers.row_resampler import RowResampler, StandstillFilter
from millsight.streaming.workers.speed_history import ItemDelay, SpeedHistory
from millsight.streaming.workers.surface_sample import SAMPLE_INTERVAL_ROWS, measure_surface
from millsight.streaming.workers.window_buffer import StripWindow, WindowBuffer
from millsight.streaming.workers.window_inference import WindowInspector, get_line_preprocessing

logger = logging.getLogger(__name__)

# Results are sent in order, so other threads need work while a window with defects takes longer.
_MAX_QUEUED_TASKS = 3 * THREAD_COUNT
_MAX_QUEUED_LIVE_TASKS = 4 * WORKER_COUNT + 16
_MAX_WARM_UP_SIDE = 1280
_MAX_ROW_WAIT_SECONDS = 0.1
_PREVIEW_INTERVAL_SECONDS = 0.5


class CameraWorkerConfig(JsonModel):
    line_config: LineConfig
    camera_index: int
    source_spec: SourceSpec
    model_path: str
    cursor: ReadCursor
    started_at: float
    """A directory that changes after this time is still being written."""
    device: str = "cpu"
    product_models: dict[str, ModelReference] = {}
    """By normalised product name."""


class CameraWorker:
    def __init__(
        self,
        config: CameraWorkerConfig,
        send_message: Callable[[WorkerMessage], None],
        model: ImageModel | None = None,
        arrays: FrameArrays = (),
    ) -> None:
        """Prepare the worker that `config` describes.

        Several threads may call `send_message`. `model` is `config.model_path`, if that is
        already loaded. `arrays` are the frames of a source that is in memory.
        """
        self._config, self._send_message = config, send_message
        self._loaded_model, self._arrays = model, arrays
        self._camera = config.line_config.camera[config.camera_index]
        self._is_live = config.source_spec.live
        self._started = threading.Event()
        self._is_stop_requested = False
        self._has_source_activity = False
        self._outgoing: Queue[Future[WindowResult] | WorkerMessage] = Queue(
            _MAX_QUEUED_LIVE_TASKS if self._is_live else _MAX_QUEUED_TASKS
        )
        self._model_loader, self._product_loader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._dropped_result: WindowResult | None = None
        """The rows that were dropped for overload, until the queue has room to report them."""
        self._open_batch: ExposureBatch | None = None
        self._next_preview_time = 0.0
        self._rows_until_sample = 0 if config.line_config.alarms.drift else math.inf
        self._speeds = SpeedHistory(config.line_config.plc.update_seconds)
        self._schedule = CoilSchedule(config.line_config, self._camera, self._start_loading)
        self._needs_product_colour = False
        self._latest_inspector: WindowInspector | None = None
        """The one that inspected the latest rows, if products have models."""

    def handle_command(self, command: WorkerCommand) -> None:
        """Carry out `command`. Any thread may call this."""
        if command.speed:
            self._speeds.add_sample(command.speed)
        elif command.announcement:
            self._schedule.announce_coil(command.announcement)
        elif command.kind is WorkerCommandKind.CHANGE_MODEL:
            self._model_loader.submit(self._change_model, command.model_path)
        elif command.kind is WorkerCommandKind.SET_PRODUCT_MODELS:
            self._schedule.set_models(command.product_models)
        else:
            self._is_stop_requested |= command.kind is WorkerCommandKind.STOP
            self._started.set()

    def take_source_activity(self) -> bool:
        """Return whether the source has yielded since the previous call, and so has not hung."""
        has_activity, self._has_source_activity = self._has_source_activity, False
        return has_activity

    def run(self) -> None:
        """Inspect the source until it ends, fails or is stopped. The last message says which."""
        sender = threading.Thread(target=self._send_in_order, daemon=True)
        sender.start()
        try:
            final_event = WorkerEvent(self._inspect_source())
        except Exception as error:
            final_event = self._make_failure_event(error)
        self._report_dropped_rows(block=True)
        self._outgoing.put(final_event)
        sender.join()

    def _prepare_inspector(self, model: ImageModel, warm_up: bool) -> WindowInspector:
        inspector = WindowInspector(model, self._config.line_config, self._camera, self._is_live)
        if warm_up:  # A model's first run is slow, and must not delay a frame.
            preprocessing = get_line_preprocessing(model.bundle)
            side = min(3 * round(preprocessing.tile / preprocessing.scale), _MAX_WARM_UP_SIDE)
            noise = np.random.default_rng(0).integers(100, 140, (side, side), np.uint8)
            model.pipeline.run_chunk([noise], model.pipeline.thresholds)
        return inspector

    def _load_model(self, path: str) -> ImageModel:
        return ImageModel(Bundle.open(path), device=self._config.device)

    def _start_loading(self, path: str) -> PendingInspector:
        return self._product_loader.submit(self._load_product_model, path)

    def _load_product_model(self, path: str) -> WindowInspector | None:
        try:
            inspector = self._prepare_inspector(self._load_model(path), warm_up=self._is_live)
        except Exception as error:
            self._send_message(self._make_failure_event(error, WorkerEventKind.MODEL_FAILED))
            return None
        self._needs_product_colour |= inspector.preprocessing.colour
        return inspector

    def _change_model(self, path: str) -> None:
        self._started.wait()
        try:
            model = self._load_model(path)
            self._inspector = self._prepare_inspector(model, warm_up=True)
        except Exception as error:
            self._send_message(self._make_failure_event(error, WorkerEventKind.MODEL_FAILED))
        else:
            self._windows.colour = (
                self._inspector.preprocessing.colour or self._needs_product_colour
            )
            kind = WorkerEventKind.MODEL_CHANGED
            self._send_message(WorkerEvent(kind, model_id=model.id, model_path=path))

    def _inspect_source(self) -> WorkerEventKind:
        config = self._config
        model = self._loaded_model or self._load_model(config.model_path)
        logger.info("camera %s: loaded model %s", self._camera.name, model.id)
        self._loaded_model = None  # A promotion must be able to free it.
        self._inspector = self._prepare_inspector(model, warm_up=self._is_live)
        wait(self._schedule.set_models(config.product_models))
        self._windows = WindowBuffer(
            self._camera, self._inspector.preprocessing, config.cursor, self._create_resampler()
        )
        self._windows.colour |= self._needs_product_colour
        self._executor = ThreadPoolExecutor(model.pipeline.thread_count)
        del model
        items = open_source(
            config.source_spec,
            config.line_config,
            config.camera_index,
            config.cursor.position,
            lambda: self._windows.colour,
            self._arrays,
            config.started_at,
        )
        try:
            with closing(items):
                next(items)
                self._send_message(WorkerEvent(WorkerEventKind.READY))
                self._started.wait()
                is_delayed = config.line_config.follows_plc_motion
                outcome = self._read_frames(self._delay_items(items) if is_delayed else items)
            # A file source that is stopped reads its remaining rows again when it resumes.
            if outcome is not WorkerEventKind.STOPPED or self._is_live:
                self._submit_windows(self._windows.flush(final=True))
            return outcome
        finally:
            self._executor.shutdown(wait=False)

    def _create_resampler(self) -> RowResampler | StandstillFilter | None:
        if not self._config.line_config.follows_plc_motion:
            return None
        if self._camera.kind == "area":
            return StandstillFilter(self._speeds)
        return RowResampler(self._config.line_config, self._speeds)

    def _delay_items(self, items: SourceItems) -> Iterator[SourceItem]:
        """Yield `items` once the speed is known."""
        delay = ItemDelay(self._speeds)
        try:
            for item in items:
                yield from delay.add_item(item)
                yield None
        except SourceTimeoutError:
            yield from delay.flush()
            raise
        yield from delay.flush()

    def _read_frames(self, items: Iterator[SourceItem]) -> WorkerEventKind:
        windows = self._windows
        try:
            for item in items:
                self._has_source_activity = True
                if isinstance(item, CameraDisconnected):
                    self._submit_windows(windows.flush(final=True))
                    self._report_dropped_rows(block=True)
                    reason = escape_surrogates(item.reason)
                    self._outgoing.put(WorkerEvent(WorkerEventKind.DISCONNECTED, reason))
                elif item is not None:
                    self._submit_windows(windows.add_item(item))
                if (self._is_live or item is None) and self._has_overdue_rows():
                    self._submit_windows(windows.flush(final=False))
                self._report_dropped_rows()
                if self._is_stop_requested:
                    return WorkerEventKind.STOPPED
        except SourceTimeoutError:
            return WorkerEventKind.TIMED_OUT
        return WorkerEventKind.ENDED

    def _has_overdue_rows(self) -> bool:
        """Whether rows of a slow line have waited for a full window while the cores are idle."""
        waiting_since = self._windows.waiting_since
        if waiting_since is None or self._outgoing.unfinished_tasks:
            return False
        return time.time() - waiting_since > _MAX_ROW_WAIT_SECONDS

    def _submit_windows(self, windows: Iterable[StripWindow]) -> None:
        for window in windows:
            cursor = window.result.cursor
            if self._schedule.is_in_use or (cursor and cursor.position.metadata):
                self._follow_products(window)
            is_batchable = window.parts and not window.result.gaps
            if is_batchable and self._open_batch and self._open_batch.try_append(window):
                continue
            self._open_batch = None
            self._report_dropped_rows()
            if self._is_live and (self._dropped_result or self._outgoing.full()):
                self._drop_rows(window.result)
            elif window.parts:
                self._outgoing.put(self._start_task(window))
            else:
                self._outgoing.put(window.result)

    def _follow_products(self, window: StripWindow) -> None:
        self._schedule.add_window(window.result)
        self._windows.colour |= self._needs_product_colour
        if self._latest_inspector and self._schedule.has_product_models:
            self._windows.set_preprocessing(self._latest_inspector.preprocessing)

    def _start_task(self, window: StripWindow) -> Future[WindowResult]:
        inspector = self._inspector
        if with_preview := time.monotonic() >= self._next_preview_time:
            self._next_preview_time = time.monotonic() + _PREVIEW_INTERVAL_SECONDS
        if with_sample := self._rows_until_sample <= 0:
            self._rows_until_sample = SAMPLE_INTERVAL_ROWS
        self._rows_until_sample -= window.result.row_count
        if self._camera.kind == "line":
            return self._executor.submit(
                self._inspect, inspector, [window], with_preview, with_sample
            )
        batch = ExposureBatch(window)
        # A batch reports only its last window's gaps, so a window with gaps stays alone.
        self._open_batch = None if window.result.gaps else batch
        return self._executor.submit(
            lambda: self._inspect(inspector, batch.close(), with_preview, with_sample)
        )

    def _inspect(
        self,
        line_inspector: WindowInspector,
        windows: Sequence[StripWindow],
        with_preview: bool,
        with_sample: bool,
    ) -> WindowResult:
        if self._schedule.is_in_use:
            result, self._latest_inspector = inspect_by_coil(
                self._schedule, line_inspector, windows, with_preview
            )
        else:
            result = line_inspector.inspect(windows, with_preview)
        if with_sample and result.edges and not result.gaps:
            result.surface = measure_surface(windows[-1].parts[-1], result.edges)
        return result

    def _drop_rows(self, result: WindowResult) -> None:
        row_count = result.row_count
        if self._dropped_result:
            row_count += self._dropped_result.row_count
        gap = InspectionGap.from_code(AlarmKind.OVERLOAD, ReasonCode.OVERLOAD, (0, row_count))
        self._dropped_result = WindowResult(row_count, result.timestamp, gaps=[gap])

    def _report_dropped_rows(self, block: bool = False) -> None:
        if not self._dropped_result:
            return
        # There must be room for a window as well, or gaps would fill every slot that is freed.
        if block or self._outgoing.qsize() < self._outgoing.maxsize - 1:
            self._outgoing.put(self._dropped_result)
            self._dropped_result = None

    def _send_in_order(self) -> None:
        has_failed = False
        while True:
            entry = self._outgoing.get()
            try:
                message = entry.result() if isinstance(entry, Future) else entry
                if not has_failed:
                    self._send_message(message)
            except Exception as error:
                self._is_stop_requested = True
                if not has_failed:
                    self._send_message(self._make_failure_event(error))
                has_failed = True
            self._outgoing.task_done()
            if isinstance(entry, WorkerEvent) and entry.is_final:
                return

    def _make_failure_event(
        self, error: Exception, kind: WorkerEventKind = WorkerEventKind.FAILED
    ) -> WorkerEvent:
        """Log `error` with its traceback. The supervisor shows the user only its text."""
        is_expected = isinstance(error, MillsightError | OSError)
        level = logging.INFO if is_expected else logging.ERROR
        logger.log(level, "camera %s: %s", self._camera.name, kind, exc_info=error)
        text = str(error)
        if not isinstance(error, MillsightError):
            text = f"{type(error).__name__}: {text}"
        return WorkerEvent(kind, escape_surrogates(text))
