"""Deleting expired records and coil directories. Held coils are never deleted."""

import json
import logging
import shutil
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from millsight.core.errors import ConfigError, OutputError
from millsight.core.output import STATE_DIRECTORY, open_output_directory
from millsight.core.retention import RetentionConfig
from millsight.report.coil_files import COIL_FILES
from millsight.store import retention
from millsight.store.database import Store
from millsight.store.maintenance import MaintenanceKind, list_line_hosts, log_maintenance_event
from millsight.store.parts import count_parts_before, delete_parts_before
from millsight.streaming.coil_finalizer import RUN_ID_FILE, build_directory_names

logger = logging.getLogger(__name__)

_ROW_BATCH_SIZE = 200
# SQLite has one writer and no queue, so a line gets the lock only if it is free when it retries.
_SQLITE_PAUSE_SECONDS = 0.01


@dataclass
class PruneResult:
    """What `prune` deleted, or would delete in a dry run."""

    dry_run: bool
    records: dict[str, int] = field(default_factory=dict)
    """The number of rows, by table. A coil's defects and images go with it."""
    directory_count: int = 0
    """The number of coil directories."""
    held_count: int = 0
    """Coils past `record_days` that stay because they are held, or have no grade."""
    protected_count: int = 0
    """Those that stay for a reviewed defect, a recent decision, or a run that may extend them."""
    errors: list[str] = field(default_factory=list)
    """Why directories could not be deleted."""


def read_run_id(output_directory: Path) -> str | None:
    """Return the id of the line's run that writes to `output_directory`, if there is one."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return (output_directory / STATE_DIRECTORY / RUN_ID_FILE).read_text("ascii", "replace")
    return None


def list_output_directories(store: Store, line: str | None) -> list[Path]:
    """Return the output directory that `line`, or each line of `store`, last used on this PC."""
    with store.read() as connection:
        hosts = [host for host in list_line_hosts(connection) if line in (None, host.line)]
    paths = [Path(host.output_directory) for host in hosts if host.host == socket.gethostname()]
    if directories := [path for path in dict.fromkeys(paths) if read_run_id(path)]:
        return directories
    raise ConfigError(f"the store {store.name} knows no line's output directory on this PC")


class RetentionJob:
    """One pass over the store and the output directories."""

    def __init__(
        self,
        store: Store,
        limits: RetentionConfig,
        *,
        line: str | None = None,
        active_run_id: str | None = None,
        dry_run: bool = False,
        stop: threading.Event | None = None,
    ) -> None:
        """Prepare to apply `limits` to `store`.

        Args:
            store: Decides which coils are held.
            limits: The ages past which records and directories are deleted.
            line: Restricts the job to this line.
            active_run_id: The run of `line` that starts this job, if one does.
            dry_run: Whether to count only.
            stop: Ends the job early when it is set.
        """
        self._store, self._limits, self._line = store, limits, line
        self._active_run_id = active_run_id
        self._stop = stop or threading.Event()
        self._result = PruneResult(dry_run)

    def run(self, output_directories: Sequence[Path], username: str) -> PruneResult:
        """Prune the store and `output_directories`, and log that in the name of `username`."""
        result, now = self._result, datetime.now(UTC)
        # Directories come first, since a coil's record overrules its files.
        if days := self._limits.output_days:
            for directory in [path for path in output_directories if self._is_selected(path)]:
                self._prune_output_directory(directory, now - timedelta(days))
        if days := self._limits.record_days:
            self._prune_coils(now - timedelta(days))
            if not self._active_run_id:  # A part cell may have the name of a line.
                self._prune_parts(now - timedelta(days))
            self._prune_other_records(now - timedelta(days))
        if not result.dry_run and (result.directory_count or any(result.records.values())):
            details = asdict(result) | self._limits.model_dump() | {"line": self._line}
            logger.info("retention deleted expired results: %s", details)
            with self._store.write() as connection:
                log_maintenance_event(connection, MaintenanceKind.PRUNE, username, details)
        return result

    def _is_selected(self, output_directory: Path) -> bool:
        """Another store cannot tell which coils are held, so its directory is an error."""
        run_id = read_run_id(output_directory)
        if not run_id:
            raise ConfigError(f"{output_directory}: not the output directory of a line")
        with self._store.read() as connection:
            line = retention.find_run_line(connection, run_id)
        if line is None:
            raise ConfigError(
                f"{output_directory}: its line did not write to the store {self._store.name}, "
                "which therefore cannot tell which of its coils are held"
            )
        return self._line in (None, line)

    def _prune_output_directory(self, output_directory: Path, cutoff: datetime) -> None:
        for directory in sorted(output_directory.iterdir()):
            try:
                if not self._is_expired_directory(directory, cutoff):
                    continue
                if not self._result.dry_run:
                    _delete_coil_directory(directory)
                self._result.directory_count += 1
            except (OSError, OutputError) as error:  # It must not block other directories.
                self._result.errors.append(str(error))
            if self._stop.is_set():
                return

    def _is_expired_directory(self, directory: Path, cutoff: datetime) -> bool:
        path = directory / COIL_FILES[0]
        if directory.is_symlink() or not (directory / STATE_DIRECTORY).is_dir():
            return False
        if not path.is_file() or path.stat().st_mtime >= cutoff.timestamp():
            return False
        try:
            coil = json.loads(path.read_bytes())
            key, grade = str(coil["key"]), coil["grade"]
            written_names = build_directory_names(coil["coil"], key)
        except (ValueError, LookupError, TypeError):
            return False
        if directory.name not in written_names:  # A person has copied or renamed it.
            return False
        with self._store.read() as connection:
            is_expired = retention.is_coil_expired(connection, key, cutoff)
        return grade in retention.FINAL_GRADES if is_expired is None else is_expired

    def _prune_coils(self, cutoff: datetime) -> None:
        result, store = self._result, self._store
        with store.read() as connection:
            expired = retention.find_expired_coils(
                connection, cutoff, self._line, self._active_run_id
            )
        result.held_count, result.protected_count = expired.held_count, expired.protected_count
        result.records["coils"] = len(expired.ids) if result.dry_run else 0
        if result.dry_run or not expired.ids:
            return
        with store.write() as connection:
            retention.delete_checkpoints(connection, expired.checkpoint_run_ids)
        for coil_id in expired.ids:
            with store.write() as connection:
                result.records["coils"] += retention.delete_expired_coil(
                    connection, coil_id, cutoff
                )
            if self._pause():
                return

    def _prune_parts(self, cutoff: datetime) -> None:
        records = self._result.records
        if self._result.dry_run:
            with self._store.read() as connection:
                records["parts"] = count_parts_before(connection, cutoff, self._line)
            return
        records["parts"], count = 0, _ROW_BATCH_SIZE
        while count == _ROW_BATCH_SIZE and not self._pause():
            with self._store.write() as connection:
                count = delete_parts_before(connection, cutoff, _ROW_BATCH_SIZE, self._line)
            records["parts"] += count

    def _prune_other_records(self, cutoff: datetime) -> None:
        result = self._result
        with self._store.read() as connection:
            ids_by_table = retention.list_expired_ids(connection, cutoff, self._line)
        for table_name, ids in ids_by_table.items():
            result.records[table_name] = len(ids) if result.dry_run else 0
            for start in range(0, 0 if result.dry_run else len(ids), _ROW_BATCH_SIZE):
                batch = ids[start : start + _ROW_BATCH_SIZE]
                retention.delete_rows(self._store, table_name, batch)
                result.records[table_name] += len(batch)
                if self._pause():
                    break

    def _pause(self) -> bool:
        """Let other writers in. Return whether the job must stop."""
        return self._stop.wait(_SQLITE_PAUSE_SECONDS if self._store.is_sqlite else 0)


def _delete_coil_directory(directory: Path) -> None:
    """Files that a person has added or edited stay, and the directory with them."""
    with open_output_directory(directory, "line") as output:
        output.delete_files(last=COIL_FILES[0])
    if [path.name for path in directory.iterdir()] == [STATE_DIRECTORY]:
        shutil.rmtree(directory)
