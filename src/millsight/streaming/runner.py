"""The line's main loop: poll the supervisor, apply each event to the tracker, store the changes."""

import logging
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from millsight.core.coils import format_length
from millsight.core.line_records import (
    AlarmKind,
    LineState,
    LineStatus,
    LineSummary,
)
from millsight.core.memory import MallocTrimmer
from millsight.core.output import open_output_directory, replace_file
from millsight.core.progress import Progress
from millsight.core.text import escape_surrogates
from millsight.runtime.bundle import Bundle
from millsight.store.database import Store
from millsight.store.line_results import get_attempt_key
from millsight.store.models import get_latest_promotion, register_model
from millsight.store.outbox import OutboxRoute
from millsight.store.runs import register_run, require_unused_line_name
from millsight.streaming.coil_finalizer import (
    RUN_ID_FILE,
    CoilFinalizer,
)
from millsight.streaming.coil_id_reader import CoilIdReader
from millsight.streaming.config_loader import load_catalog
from millsight.streaming.events import CatalogChanged, LineEvent
from millsight.streaming.live_updates import LiveUpdater
from millsight.streaming.plc.connections import connect_plc
from millsight.streaming.publishers.dispatcher import OutboxDispatcher
from millsight.streaming.publishers.registry import open_publisher
from millsight.streaming.result_writer import ResultWriter, SourceDescription
from millsight.streaming.resume import restore_tracker
from millsight.streaming.run_settings import RunSettings
from millsight.streaming.sources.registry import is_resumable, is_simulated_source
from millsight.streaming.status import HealthMonitor, ThroughputMeter
from millsight.streaming.store_retry import StoreRetrier
from millsight.streaming.summary import build_line_summary
from millsight.streaming.workers.supervisor import CameraSupervisor
from millsight.streaming.workers.window_inference import get_line_preprocessing

logger = logging.getLogger(__name__)

_SIMULATED_NOTICE = (
    "This coil is simulated strip, not real steel. It shows how Millsight works, "
    "not how accurate it is."
)
_STATUS_INTERVAL_SECONDS = 0.5
_POLL_TIMEOUT_SECONDS = 0.05
# Defects that come in quick succession share a transaction, which costs more than inspecting them.
_COMMIT_INTERVAL_SECONDS = 0.2
_PUBLISHING_COMMIT_INTERVAL_SECONDS = 0.025
_FLUSH_TIMEOUT_SECONDS = 10


def run_line(
    settings: RunSettings, supervisor: CameraSupervisor, stop: threading.Event, progress: Progress
) -> LineSummary:
    """Run the line in `settings` until the sources of `supervisor` end or `stop` is set.

    `progress` receives alarms, grades and the line's position.
    """
    with (
        open_output_directory(settings.output_directory, "line") as output,
        Store(settings.store_location) as store,
    ):
        require_unused_line_name(store, settings.config.name)
        run_id = _get_run_id(output.state_directory)
        runner = LineRunner(settings, store, run_id, supervisor, stop, progress)
        with settings.open_maintenance(store):
            return runner.run()


def _get_run_id(state_directory: Path) -> str:
    """The id is kept in the output directory, so that an empty directory means a new run."""
    path = state_directory / RUN_ID_FILE
    if not path.exists():
        replace_file(path, uuid.uuid4().hex.encode())
    return path.read_text("ascii")


class LineRunner:
    def __init__(
        self,
        settings: RunSettings,
        store: Store,
        run_id: str,
        supervisor: CameraSupervisor,
        stop: threading.Event,
        progress: Progress,
    ) -> None:
        """Register the run `run_id` in `store`. The other parameters are those of `run_line`."""
        self._settings, self._config = settings, settings.config
        self._store, self._run_id, self._supervisor = store, run_id, supervisor
        self._stop, self._progress = stop, progress
        self._is_live = settings.source_specs[0].live
        self._is_simulated = is_simulated_source(settings.source_specs[0])
        self._bundle, promotion_id = self._register_run()
        config, named_bundle = settings.config, settings.named_bundle
        notice = _SIMULATED_NOTICE if self._is_simulated else None
        source = SourceDescription(settings.source_name, notice)
        self._catalog = load_catalog(store, config, self._bundle)
        model_ids = settings.list_named_model_ids(self._catalog)
        self._tracker = restore_tracker(
            store, run_id, config, settings.source_specs, source, model_ids, progress
        )
        self._tracker.apply_event(CatalogChanged(self._catalog))
        # A rollback can bring the starter back at any time, whichever model the run starts with.
        starter_id = None if named_bundle or self._is_simulated else Bundle.open(None).id
        self._writer = ResultWriter(store, run_id, config, source, starter_id)
        self._routes = [OutboxRoute(config.name, run_id, name) for name in config.publisher_configs]
        self._dispatchers: list[OutboxDispatcher] = []
        self._health = HealthMonitor(config.name, self._bundle.id, self._is_simulated)
        self._throughput = ThroughputMeter()
        self._retrier = StoreRetrier(
            config.store.patience_seconds,
            lambda: self._is_live and not (stop.is_set() or supervisor.is_done),
            self._report_outage,
        )
        self._updater = LiveUpdater(
            settings, store, self._retrier, supervisor, self._tracker, promotion_id, progress
        )

    def run(self) -> LineSummary:
        settings, supervisor, tracker = self._settings, self._supervisor, self._tracker
        with ExitStack() as stack:
            feed = supervisor.plant_feed
            self._coil_ids = CoilIdReader(
                self._store, self._config, self._is_simulated, feed.announce_coil
            )
            stack.callback(self._coil_ids.close)
            self._plc = stack.enter_context(
                connect_plc(self._config, self._coil_ids.queue, feed.send_speed)
            )
            self._writer.clear_stale_alarms()
            for route in self._routes:
                self._dispatchers.append(self._open_dispatcher(route))
                stack.callback(self._dispatchers[-1].close, _FLUSH_TIMEOUT_SECONDS)
            stack.callback(self._health.mark_stopped)
            self._finalizer = CoilFinalizer(
                self._store,
                self._run_id,
                settings.output_directory,
                self._progress,
                on_graded=self._wake_dispatchers,
            )
            stack.callback(self._finalizer.close)
            stack.callback(supervisor.close)
            logger.info("line %s starts with model %s", self._config.name, self._bundle.id)
            model_path = str(self._bundle.directory.resolve())
            supervisor.start(
                tracker.get_camera_starts(), model_path, self._bundle.id, self._catalog.models
            )
            seconds = self._run_main_loop()
            tracker.stop(resumable=is_resumable(settings.source_specs[0]))
            self._commit_writes(self._update_status(LineState.STOPPED))
            self._finalizer.close()
            self._retrier.run_operation(self._finalizer.finalize_pending_coils)
            self._retrier.run_operation(self._finalizer.prune_crops)
        return build_line_summary(
            self._store,
            get_attempt_key(self._run_id, tracker.attempt_id),
            self._routes,
            settings.output_directory,
            restores_files=not self._is_live,
            megapixels=supervisor.pixel_count / 1e6,
            seconds=seconds,
        )

    def _register_run(self) -> tuple[Bundle, int | None]:
        """Return the model to start with, and the id of the latest promotion."""
        config = self._config
        with self._store.write() as connection:
            promotion = get_latest_promotion(connection)
            bundle = self._settings.open_line_bundle(promotion and promotion.path)
            get_line_preprocessing(bundle)
            register_model(connection, bundle)
            destinations = {
                name: table.get_destination() for name, table in config.publisher_configs.items()
            }
            crop_limits = config.store.crop_days, config.store.crop_megabytes
            directory = escape_surrogates(str(self._settings.output_directory.resolve()))
            register_run(
                connection, self._run_id, config.name, *crop_limits, destinations, directory
            )
        return bundle, promotion.id if promotion else None

    def _open_dispatcher(self, route: OutboxRoute) -> OutboxDispatcher:
        config, coil_id_queue = self._config, self._coil_ids.queue
        publisher = open_publisher(route.receiver, config, coil_id_queue, self._is_simulated)
        return OutboxDispatcher(self._store, config, route, publisher, self._health.build_heartbeat)

    def _run_main_loop(self) -> float:
        """Return the seconds from the cameras' start to their last result."""
        supervisor, tracker, trimmer = self._supervisor, self._tracker, MallocTrimmer()
        commit_interval = _COMMIT_INTERVAL_SECONDS
        if self._routes:
            commit_interval = _PUBLISHING_COMMIT_INTERVAL_SECONDS
        start_time, next_status_time, next_commit_time = None, 0.0, 0.0
        self._apply_events(self._coil_ids.poll_events())
        while not supervisor.is_done:
            timeout = _POLL_TIMEOUT_SECONDS
            if tracker.has_urgent_writes:
                timeout = min(max(next_commit_time - time.monotonic(), 0), timeout)
            self._apply_events(supervisor.poll_events(timeout))
            if self._stop.is_set() and not supervisor.is_stopping:
                supervisor.stop()
            self._apply_events(self._coil_ids.poll_events())
            self._updater.reload_edited_settings()
            now = time.monotonic()
            if start_time is None and supervisor.has_started:
                start_time = now
            if now >= next_status_time:
                next_status_time = now + _STATUS_INTERVAL_SECONDS
                next_commit_time = now + commit_interval
                self._update_component_alarms()
                self._updater.follow_promotion()
                self._updater.follow_acknowledgements()
                self._commit_writes(self._update_status(LineState.RUNNING))
                trimmer.trim_if_due()
            elif now >= next_commit_time and tracker.has_urgent_writes:
                next_commit_time = now + commit_interval
                self._commit_writes(None)
        return 0.0 if start_time is None else time.monotonic() - start_time

    def _apply_events(self, events: Iterable[LineEvent]) -> None:
        for event in events:
            self._tracker.apply_event(event)

    def _update_component_alarms(self) -> None:
        set_alarm = self._tracker.set_error_alarm
        set_alarm(AlarmKind.FILES, self._finalizer.get_error(), "cannot finish a coil: ")
        set_alarm(AlarmKind.PLC, self._plc.get_error(), "cannot read the PLC: ")
        for dispatcher in self._dispatchers:
            name = dispatcher.name
            set_alarm(AlarmKind.RECEIVER, dispatcher.error, f"{name} is not receiving: ", name)
            prefix = f"{name} rejected a message, which is set aside: "
            set_alarm(AlarmKind.REJECTED, dispatcher.rejection, prefix, name)

    def _update_status(self, state: LineState) -> LineStatus:
        supervisor, coil = self._supervisor, self._tracker.get_current_coil()
        rate = self._throughput.update_rate(supervisor.pixel_count)
        cameras = supervisor.list_camera_statuses()
        status = LineStatus(
            state,
            supervisor.model_id,
            rate,
            coil,
            cameras,
            supervisor.preview,
            self._plc.get_speed(),
        )
        alarms = self._tracker.list_active_alarms()
        self._health.update_status(status, alarms, supervisor.has_started)
        if coil:
            length = format_length(coil.length, bool(self._config.pixel_mm))
            self._progress.advance(
                0, f"{coil.name}: {length}, {coil.defect_count:,} defects, {rate:,.0f} megapixels/s"
            )
        return status

    def _commit_writes(self, status: LineStatus | None) -> None:
        writes = self._tracker.drain_writes()
        outage = self._retrier.run_operation(lambda: self._writer.commit_writes(writes, status))
        if writes.alarms or any(update.new_defects for update in writes.coils):
            self._wake_dispatchers()
        if any(update.summary.state != "running" for update in writes.coils):
            self._finalizer.wake()
        for alarm in writes.alarms:
            if not alarm.cleared_at:
                self._progress.say(f"alarm: {alarm.message}")
        if outage:  # The alarm can be stored only now that its cause has gone.
            self._tracker.set_error_alarm(AlarmKind.STORE, outage)
            self._tracker.set_error_alarm(AlarmKind.STORE, None)

    def _report_outage(self, error: str) -> None:
        self._progress.say(f"{error}; trying again")
        self._health.report_outage(error)

    def _wake_dispatchers(self) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.wake()
