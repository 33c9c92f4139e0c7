"""What an administrator does at the station: backups, retention, checks and removing a line."""

import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import millsight
from millsight.core.errors import ConfigError, MillsightError
from millsight.core.resources import count_allowed_cores, get_available_memory
from millsight.core.retention import RetentionConfig
from millsight.core.text import escape_surrogates
from millsight.operations.backup import TIME_FIELD, create_backup
from millsight.operations.checks import CheckResult
from millsight.operations.health import HealthReport, build_health_report
from millsight.operations.retention import PruneResult, RetentionJob, list_output_directories
from millsight.store import maintenance
from millsight.store.database import Store
from millsight.store.health import measure_size
from millsight.store.maintenance import LineHost, MaintenanceEvent, MaintenanceKind
from millsight.store.request_errors import ConflictError, NotFoundError

logger = logging.getLogger(__name__)

_MAX_EVENT_COUNT = 20


@dataclass(frozen=True)
class MaintenanceJob:
    """The station's latest backup or deletion."""

    kind: MaintenanceKind
    state: Literal["running", "done", "failed"]
    started: datetime
    error: str | None = None


@dataclass(frozen=True)
class SystemSummary:
    health: HealthReport
    version: str
    host: str
    core_count: int
    available_memory_bytes: int
    store: str
    """Its path, or its URL without the password."""
    store_bytes: int
    backup_directory: str
    line_hosts: list[LineHost]
    events: list[MaintenanceEvent]
    """Newest first."""
    job: MaintenanceJob | None


class AdministrationService:
    """Runs one backup or deletion at a time, on a thread of its own."""

    def __init__(self, store: Store, models_directory: Path, backup_directory: Path) -> None:
        """Back up `store` with `models_directory`, into new directories in `backup_directory`."""
        self._store = store
        self._models_directory, self._backup_directory = models_directory, backup_directory
        self._job: MaintenanceJob | None = None
        self._job_lock = threading.Lock()
        self._stop_event = threading.Event()

    def close(self) -> None:
        """End a deletion early. A backup that the exit interrupts has no manifest."""
        self._stop_event.set()

    def build_health_report(self) -> HealthReport:
        return build_health_report(self._store, self._models_directory)

    def build_summary(self) -> SystemSummary:
        job = self._job  # First, so that the event of a finished one is listed.
        with self._store.read() as connection:
            store_bytes, hosts = measure_size(connection), maintenance.list_line_hosts(connection)
            events = maintenance.list_maintenance_events(connection, _MAX_EVENT_COUNT)
        return SystemSummary(
            health=self.build_health_report(),
            version=millsight.__version__,
            host=socket.gethostname(),
            core_count=count_allowed_cores(),
            available_memory_bytes=get_available_memory(),
            store=escape_surrogates(self._store.name),
            store_bytes=store_bytes,
            backup_directory=escape_surrogates(str(self._backup_directory)),
            line_hosts=hosts,
            events=events,
            job=job,
        )

    def start_backup(self, username: str) -> MaintenanceJob:
        """Start a backup in the name of `username`."""

        def run_backup() -> None:
            directory = self._backup_directory / TIME_FIELD
            result = create_backup(self._store, directory, (), self._models_directory, username)
            if not result.manifest.is_complete:
                raise MillsightError("; ".join(result.manifest.warnings))

        return self._start_job(MaintenanceKind.BACKUP, run_backup)

    def preview_pruning(self, limits: RetentionConfig) -> PruneResult:
        """Count what `limits` would delete."""
        job = RetentionJob(self._store, limits, dry_run=True)
        return job.run(self._list_pruned_directories(limits), "")

    def start_pruning(self, limits: RetentionConfig, username: str) -> MaintenanceJob:
        """Start deleting what is past `limits`, in the name of `username`."""
        directories = self._list_pruned_directories(limits)

        def run_pruning() -> None:
            job = RetentionJob(self._store, limits, stop=self._stop_event)
            if errors := job.run(directories, username).errors:
                raise MillsightError(errors[0])

        return self._start_job(MaintenanceKind.PRUNE, run_pruning)

    def run_checks(self) -> list[CheckResult]:
        """Run `doctor` for each line of this PC, without opening a camera or measuring a rate."""
        with self._store.read() as connection:
            hosts = maintenance.list_line_hosts(connection)
        setups: list[tuple[str | None, str | None]] = [
            (host.config_path, host.output_directory)
            for host in hosts
            if host.host == socket.gethostname()
        ]
        results: dict[CheckResult, None] = {}
        for config_path, output_directory in setups or [(None, None)]:
            report = millsight.doctor(
                config=config_path, store=self._store.location, out=output_directory, seconds=0
            )
            # The station knows neither the source nor the `--model` of a line.
            checks = [check for check in report.checks if check.subject not in ("cameras", "model")]
            results |= dict.fromkeys(checks)
        return [replace(check, text=escape_surrogates(check.text)) for check in results]

    def remove_line(self, name: str, username: str) -> None:
        """Stop monitoring the line `name`, which must not be running, in the name of `username`."""
        lines = [line for line in self.build_health_report().lines if line.name == name]
        if not lines:
            raise NotFoundError(f"there is no line {name!r}")
        if any(line.is_active for line in lines):
            raise ConflictError(f"the line {name!r} is running")
        with self._store.write() as connection:
            maintenance.delete_line_status(connection, name)
            kind = MaintenanceKind.LINE_REMOVAL
            maintenance.log_maintenance_event(connection, kind, username, {"line": name})

    def _list_pruned_directories(self, limits: RetentionConfig) -> list[Path]:
        if not limits.is_enabled:
            raise ConfigError("give record_days or output_days")
        return list_output_directories(self._store, None) if limits.output_days else []

    def _start_job(self, kind: MaintenanceKind, task: Callable[[], None]) -> MaintenanceJob:
        with self._job_lock:
            if self._job and self._job.state == "running":
                raise ConflictError(f"a {self._job.kind.value} is still running")
            self._job = job = MaintenanceJob(kind, "running", datetime.now(UTC))

        def run_job() -> None:
            try:
                task()
                self._job = replace(job, state="done")
            except Exception as error:  # The page shows every failure.
                is_unexpected = not isinstance(error, MillsightError | OSError)
                logger.warning("the %s failed: %s", kind.value, error, exc_info=is_unexpected)
                self._job = replace(job, state="failed", error=escape_surrogates(str(error)))

        threading.Thread(target=run_job, daemon=True).start()
        return job
