"""Retraining in a child process of the lowest priority, so that the line keeps its CPU."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from millsight.core.child_process import ChildProcess
from millsight.core.errors import MillsightError, OutputError
from millsight.core.resources import count_allowed_cores
from millsight.station.model_registry import ModelRegistry
from millsight.station.retraining_messages import (
    BUNDLE_DIRECTORY_NAME,
    RetrainingJob,
    RetrainingUpdate,
)
from millsight.store.database import Store
from millsight.store.queries import list_line_states
from millsight.store.request_errors import ConflictError
from millsight.store.reviews import count_reviewed

logger = logging.getLogger(__name__)

MIN_REVIEW_COUNT = 5
STATUS_FILE_NAME = "retraining.json"
_NICENESS = 19
_WORKER_MODULE = "millsight.station.retraining_worker"
_WORK_DIRECTORY_PREFIX = ".training-"


class RetrainingState(StrEnum):
    """The values are stored, and are `state` in the HTTP API."""

    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class RetrainingStatus:
    """The latest retraining. The field names are keys of the status file."""

    state: RetrainingState
    start_time: datetime
    message: str
    progress: float = 0
    model_id: str | None = None
    is_interrupted: bool = False
    """Whether it is `STOPPED` because the station was."""

    def mark_stopped(self, is_interrupted: bool) -> "RetrainingStatus":
        """Return this status once a user, or if `is_interrupted` the station's end, stops it."""
        message = "the station stopped" if is_interrupted else "stopped on request"
        state = RetrainingState.STOPPED
        return replace(self, state=state, message=message, is_interrupted=is_interrupted)


_STATUS_ADAPTER = TypeAdapter(RetrainingStatus)


class RetrainingProcess:
    """Runs one retraining at a time. `status` outlives the station, in the models' directory."""

    def __init__(self, store: Store, registry: ModelRegistry, replay_paths: Sequence[Path]) -> None:
        self._store = store
        self._registry = registry
        self.replay_paths = replay_paths
        self._status_path = registry.directory / STATUS_FILE_NAME
        self._lock = threading.Lock()
        self._child: ChildProcess | None = None
        self._monitor_thread: threading.Thread | None = None
        self._is_stop_requested = self._is_shutdown = False
        self.status = self._load_status()

    @property
    def is_running(self) -> bool:
        return self.status is not None and self.status.state is RetrainingState.RUNNING

    def start(self, minutes: float) -> RetrainingStatus:
        """Start to retrain the active model for `minutes`, or raise `ConflictError`."""
        with self._lock:
            if self.is_running:
                raise ConflictError("a training is already running")
            with self._store.read() as connection:
                review_count = count_reviewed(connection)
                is_line_running = any(line.is_inspecting for line in list_line_states(connection))
            if review_count < MIN_REVIEW_COUNT:
                raise ConflictError(
                    f"review at least {MIN_REVIEW_COUNT} images first; {review_count} are reviewed"
                )
            job = RetrainingJob(
                store_location=self._store.location,
                base_model_directory=self._registry.active_model.bundle.directory,
                replay_paths=list(self.replay_paths),
                minutes=minutes,
                work_directory=self._create_work_directory(),
            )
            self._child = launch_low_priority_process(_WORKER_MODULE, is_line_running)
            self._child.send_message(job.model_dump_json())
            self._is_stop_requested = False
            status = RetrainingStatus(RetrainingState.RUNNING, datetime.now(UTC), "starting")
            self._save_status(status)
            self._monitor_thread = threading.Thread(
                target=self._monitor,
                args=(self._child, job, self._registry.active_model.id, status),
            )
            self._monitor_thread.start()
            return status

    def stop(self, is_shutdown: bool = False) -> None:
        """Kill a running retraining. `is_shutdown` says that the station is stopping too."""
        with self._lock:
            if self._child and self._monitor_thread and self.is_running:
                self._is_stop_requested, self._is_shutdown = True, is_shutdown
                self._child.kill()
                self._monitor_thread.join()

    def _create_work_directory(self) -> Path:
        parent = self._registry.directory
        for abandoned_directory in parent.glob(f"{_WORK_DIRECTORY_PREFIX}*"):
            shutil.rmtree(abandoned_directory, ignore_errors=True)
        try:
            return Path(tempfile.mkdtemp(prefix=_WORK_DIRECTORY_PREFIX, dir=parent))
        except OSError as error:
            raise OutputError(f"{parent}: cannot write to it ({error.strerror})") from error

    def _monitor(
        self, child: ChildProcess, job: RetrainingJob, base_model_id: str, status: RetrainingStatus
    ) -> None:
        update = RetrainingUpdate()
        for message in child.read_messages():
            update = RetrainingUpdate.model_validate_json(message)
            if update.progress is not None:
                status = replace(status, progress=update.progress, message=update.status)
                self.status = status
        exit_code = child.wait_for_exit()
        if update.comparison:
            bundle_directory = job.work_directory / BUNDLE_DIRECTORY_NAME
            try:
                model_id = self._registry.add_retrained_model(
                    bundle_directory, base_model_id, update.comparison
                )
            except (MillsightError, OSError) as error:
                cause = f"the model in {bundle_directory} could not be registered: {error}"
                self._save_status(replace(status, state=RetrainingState.FAILED, message=cause))
                return
            status = replace(status, state=RetrainingState.DONE, message="done", model_id=model_id)
        elif self._is_stop_requested:
            status = status.mark_stopped(self._is_shutdown)
        else:
            cause = update.error or f"its process exited with code {exit_code}"
            status = replace(status, state=RetrainingState.FAILED, message=cause)
        shutil.rmtree(job.work_directory, ignore_errors=True)
        self._save_status(status)

    def _save_status(self, status: RetrainingStatus) -> None:
        level = logging.WARNING if status.state is RetrainingState.FAILED else logging.INFO
        logger.log(level, "retraining %s: %s", status.state, status.message)
        try:
            self._status_path.write_bytes(_STATUS_ADAPTER.dump_json(status))
        except OSError as error:
            logger.warning("%s: cannot write to it (%s)", self._status_path, error.strerror)
        self.status = status

    def _load_status(self) -> RetrainingStatus | None:
        try:
            status = _STATUS_ADAPTER.validate_json(self._status_path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError) as error:
            logger.warning("%s is ignored: %s", self._status_path, error)
            return None
        if status.state is RetrainingState.RUNNING:  # The previous station was killed.
            return status.mark_stopped(is_interrupted=True)
        return status


def launch_low_priority_process(module: str, is_line_running: bool) -> ChildProcess:
    """Run `module` at the lowest priority, and on half the cores if `is_line_running`."""
    environment = {}
    if is_line_running:
        # PyTorch's threads wait for each other, so one that is kept from its core stalls them all.
        environment["OMP_NUM_THREADS"] = str(max(1, count_allowed_cores() // 2))
    child = ChildProcess(
        module,
        default_environment=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
    )
    if sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
        # Linux divides the CPU among sessions first, and applies priorities only within one.
        with suppress(OSError):
            Path(f"/proc/{child.pid}/autogroup").write_text(str(_NICENESS))
    return child
