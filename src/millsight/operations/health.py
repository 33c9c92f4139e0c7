"""The health of each line, of the outbox and of the disks, as the store shows it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from millsight.core.line_records import WorkerState
from millsight.store import health, maintenance
from millsight.store.database import Store, StoreConnection
from millsight.store.health import OutboxBacklog, compute_age_seconds
from millsight.store.maintenance import LineHost, MaintenanceKind
from millsight.store.part_cells import CellState, list_cells
from millsight.store.queries import list_line_states

_SILENT, _STOPPED = "silent", "stopped"
_LOW_FREE_BYTES, _MIN_FREE_BYTES = 2e9, 1e8
_LATE_MESSAGE_SECONDS, _MAX_MESSAGE_SECONDS = 30, 300


class HealthLevel(StrEnum):
    """In order of severity."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class HealthProblem:
    level: HealthLevel
    code: str
    line: str | None
    text: str


@dataclass(frozen=True)
class LineHealth:
    name: str
    kind: Literal["strip", "parts"]
    state: str
    """`running`, `starting`, `stopped`, `not_ready`, or `silent` if it has died or hangs."""
    heartbeat_age_seconds: float
    """Since it last stored its status."""
    coverage: float
    """Of the current coil; 0 unless the line is running."""
    megapixels_per_second: float
    alarm_count: int
    lost_cameras: list[str]

    @property
    def is_active(self) -> bool:
        return self.state not in (_STOPPED, _SILENT)


@dataclass(frozen=True)
class DiskSpace:
    purpose: str
    """`store`, `station`, or `output` for the output directory of `line`."""
    line: str | None
    free_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class HealthReport:
    status: HealthLevel
    """The worst level among `problems`."""
    problems: list[HealthProblem]
    lines: list[LineHealth]
    outbox: list[OutboxBacklog]
    disks: list[DiskSpace]
    backup_age_seconds: float | None
    """Since the last backup of the store. None if there has been none."""


def get_worst_level(levels: list[HealthLevel]) -> HealthLevel:
    """Return the most severe of `levels`, or OK if there are none."""
    return max(levels, key=list(HealthLevel).index, default=HealthLevel.OK)


def measure_disks(paths_by_purpose: Mapping[str, Path]) -> list[DiskSpace]:
    """Return the space on the disk of each of `paths_by_purpose`, which need not exist yet."""
    disks = []
    for purpose, path in paths_by_purpose.items():
        with suppress(OSError):
            path = path.resolve()
            existing = next((entry for entry in (path, *path.parents) if entry.exists()), path)
            usage = shutil.disk_usage(existing)
            disks.append(DiskSpace(purpose, None, usage.free, usage.total))
    return disks


def get_disk_level(disk: DiskSpace) -> HealthLevel:
    """Return how severe the lack of space on `disk` is."""
    if disk.free_bytes < _MIN_FREE_BYTES:
        return HealthLevel.FAILED
    return HealthLevel.WARNING if disk.free_bytes < _LOW_FREE_BYTES else HealthLevel.OK


def describe_disk(disk: DiskSpace) -> str:
    """Return a sentence that gives the free space on `disk`."""
    subject = f"the {disk.purpose} disk" + (f" of the line {disk.line}" if disk.line else "")
    return f"{subject} has {disk.free_bytes / 1e9:,.2f} of {disk.total_bytes / 1e9:,.0f} GB free"


def build_health_report(store: Store, station_directory: Path | None = None) -> HealthReport:
    """Read the health of the lines in `store`. The disk of `station_directory` is included."""
    with store.read() as connection:
        lines = _list_line_health(connection)
        backlogs = health.list_outbox_backlogs(connection)
        cells = list_cells(connection)
        hosts = maintenance.list_line_hosts(connection)
        backups = maintenance.list_maintenance_events(connection, 1, MaintenanceKind.BACKUP)
    paths = {"store": Path(store.name)} if store.is_sqlite else {}
    disks = measure_disks(paths | ({"station": station_directory} if station_directory else {}))
    # A line that is not running no longer updates its figures.
    running_names = {line.name for line in lines if line.is_active}
    hosts = [host for host in hosts if host.line in running_names]
    disks += [
        DiskSpace("output", host.line, host.free_bytes, host.total_bytes)
        for host in hosts
        if host.free_bytes is not None and host.total_bytes is not None
    ]
    lines += map(_build_cell_health, cells)
    problems = [problem for line in lines for problem in _find_line_problems(line)]
    problems += [
        HealthProblem(
            HealthLevel.FAILED, "cell-not-ready", cell.name, f"the cell {cell.name}: {text}"
        )
        for cell in cells
        if cell.state == "not_ready"
        for text in cell.problems
    ]
    problems += [problem for host in hosts for problem in _find_host_problems(host)]
    for backlog in backlogs:
        problems += _find_outbox_problems(backlog, backlog.line in running_names)
    problems += [
        HealthProblem(level, "disk-space", disk.line, describe_disk(disk))
        for disk in disks
        if (level := get_disk_level(disk)) is not HealthLevel.OK
    ]
    problems.sort(key=lambda problem: problem.level is not HealthLevel.FAILED)
    return HealthReport(
        status=get_worst_level([problem.level for problem in problems]),
        problems=problems,
        lines=lines,
        outbox=backlogs,
        disks=disks,
        backup_age_seconds=compute_age_seconds(backups[0].time) if backups else None,
    )


def _list_line_health(connection: StoreConnection) -> list[LineHealth]:
    alarm_counts = health.count_active_alarms(connection)
    return [
        LineHealth(
            name=line.name,
            kind="strip",
            state=_SILENT if line.is_silent else line.state.value,
            heartbeat_age_seconds=compute_age_seconds(line.updated),
            coverage=line.coverage if line.is_inspecting else 0,
            megapixels_per_second=line.rate if line.is_inspecting else 0,
            alarm_count=alarm_counts[line.name],
            lost_cameras=[
                camera["name"]
                for camera in line.cameras
                if line.is_inspecting and camera["state"] == WorkerState.DISCONNECTED
            ],
        )
        for line in list_line_states(connection)
    ]


def _build_cell_health(cell: CellState) -> LineHealth:
    return LineHealth(
        name=cell.name,
        kind="parts",
        state="running" if cell.state == "ready" else cell.state,
        heartbeat_age_seconds=compute_age_seconds(cell.updated),
        coverage=0,
        megapixels_per_second=0,
        alarm_count=0,
        lost_cameras=[],
    )


def _find_line_problems(line: LineHealth) -> Iterator[HealthProblem]:
    subject = f"the {'cell' if line.kind == 'parts' else 'line'} {line.name}"
    if line.state == _SILENT:
        text = f"{subject} has stored no status for {line.heartbeat_age_seconds:,.0f} s"
        yield HealthProblem(HealthLevel.FAILED, "line-silent", line.name, text)
    elif line.state != _STOPPED and line.alarm_count:
        text = f"{subject} has {_format_count(line.alarm_count, 'active alarm')}"
        yield HealthProblem(HealthLevel.WARNING, "alarms", line.name, text)
    for camera in line.lost_cameras:
        text = f"{subject} has lost the camera {camera}"
        yield HealthProblem(HealthLevel.FAILED, "camera-lost", line.name, text)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _find_host_problems(host: LineHost) -> Iterator[HealthProblem]:
    if host.free_bytes is None:
        text = f"the output directory of the line {host.line} cannot be read"
        yield HealthProblem(HealthLevel.FAILED, "output-unreadable", host.line, text)
    if host.retention_error:
        text = f"retention on the line {host.line} failed: {host.retention_error}"
        yield HealthProblem(HealthLevel.WARNING, "retention", host.line, text)


def _find_outbox_problems(backlog: OutboxBacklog, is_running: bool) -> Iterator[HealthProblem]:
    subject, age = f"the {backlog.receiver} receiver of {backlog.line}", backlog.oldest_age_seconds
    if age > _LATE_MESSAGE_SECONDS:
        is_failure = is_running and age > _MAX_MESSAGE_SECONDS
        level = HealthLevel.FAILED if is_failure else HealthLevel.WARNING
        messages = _format_count(backlog.message_count, "message")
        text = f"{subject} has yet to get {messages}, the oldest from {age:,.0f} s ago"
        yield HealthProblem(level, "outbox-late", backlog.line, text)
    if backlog.rejected_count:
        text = f"{subject} has rejected {_format_count(backlog.rejected_count, 'message')}"
        yield HealthProblem(HealthLevel.WARNING, "outbox-rejected", backlog.line, text)
