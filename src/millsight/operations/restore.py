"""Restoring a backup into a new store. Nothing that exists is replaced."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from millsight.core.output import compute_file_checksum, flush_to_disk
from millsight.core.text import escape_surrogates
from millsight.operations.backup_manifest import (
    DUMP_FILE,
    MODELS_DIRECTORY,
    PRIVATE_DIRECTORY_MODE,
    PRIVATE_FILE_MODE,
    SETTINGS_DIRECTORY,
    TLS_DIRECTORY,
    BackupError,
    BackupManifest,
    verify_backup,
)
from millsight.store.database import (
    Store,
    StoreConnection,
    get_sibling_directory,
    resolve_sqlite_path,
)
from millsight.store.dumps import load_dump
from millsight.store.maintenance import MaintenanceKind, log_maintenance_event, save_model_path

# SQLite would apply what is left in these files to the restored database, and corrupt it.
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


@dataclass
class RestoreResult:
    manifest: BackupManifest
    store: str | None = None
    """The new store's path, or its URL without the password. None after a check alone."""
    models: dict[str, Path] = field(default_factory=dict)
    """The directory of each model, by id."""
    settings: dict[Path, str] = field(default_factory=dict)
    """The original path of each settings file, by its restored path."""
    skipped: list[Path] = field(default_factory=list)
    """Settings and TLS files that exist with other content, and were left as they are."""


class RestoreJob:
    def __init__(
        self,
        directory: Path,
        location: str | Path | None,
        models_directory: Path | None,
        settings_directory: Path | None,
        username: str,
    ) -> None:
        """Verify the backup in `directory`, and prepare to restore it as the store `location`.

        `models_directory` and `settings_directory` default to directories beside the store.
        `username` is the name in the store's log.
        """
        self._directory, self._location, self._username = directory, location, username
        self._sqlite_path = sqlite_path = resolve_sqlite_path(location)
        roots = {MODELS_DIRECTORY: models_directory, SETTINGS_DIRECTORY: settings_directory}
        self._roots = {
            name: (roots.get(name) or get_sibling_directory(sqlite_path, name)).resolve()
            for name in (MODELS_DIRECTORY, SETTINGS_DIRECTORY, TLS_DIRECTORY)
        }
        self._result = RestoreResult(verify_backup(directory))

    def run(self) -> RestoreResult:
        """Restore the files, and the store last. After a failure, nothing has changed."""
        result, manifest = self._result, self._result.manifest
        if self._sqlite_path:
            _require_absent(self._sqlite_path)
        result.models = {
            model_id: self._roots[MODELS_DIRECTORY] / model_id for model_id in manifest.model_ids
        }
        result.settings = {
            self._get_destination(name): original for name, original in manifest.settings.items()
        }
        with ExitStack() as rollback:
            for name in manifest.files.keys() - {DUMP_FILE}:
                self._restore_file(name, rollback)
            if self._sqlite_path:
                self._restore_sqlite(self._sqlite_path, rollback)
            else:
                self._restore_postgresql()
            rollback.pop_all()
        result.skipped.sort()
        return result

    def _get_destination(self, name: str) -> Path:
        kind, _, relative_name = name.partition("/")
        if kind not in self._roots:
            raise BackupError(f"{self._directory}: the backup has an unknown file, {name}")
        return self._roots[kind] / relative_name

    def _restore_file(self, name: str, rollback: ExitStack) -> None:
        destination = self._get_destination(name)
        if not destination.exists():
            with _stage_file(self._directory / name, destination, rollback):
                pass
        elif compute_file_checksum(destination) != self._result.manifest.files[name].sha256:
            if name.startswith(MODELS_DIRECTORY):
                raise BackupError(
                    f"{destination} differs from the backup's, and a restore never overwrites: "
                    "move it away, or give another directory with --models"
                )
            self._result.skipped.append(destination)

    def _restore_sqlite(self, path: Path, rollback: ExitStack) -> None:
        _create_directory(path.parent, rollback, mode=0o777)
        with _stage_file(self._directory / DUMP_FILE, path, rollback) as staged_path:
            with Store(staged_path) as store, store.write() as connection:
                self._record_restore(connection)
            _require_absent(path)
        self._result.store = str(path)

    def _restore_postgresql(self) -> None:
        with Store(self._location, migrate=False) as store, store.write() as connection:
            load_dump(store, connection, self._directory / DUMP_FILE)
            self._record_restore(connection)
        self._result.store = store.name

    def _record_restore(self, connection: StoreConnection) -> None:
        for model_id, path in self._result.models.items():
            save_model_path(connection, model_id, escape_surrogates(str(path)))
        details = {
            "directory": escape_surrogates(str(self._directory.resolve())),
            "backup_time": self._result.manifest.time.isoformat(),
        }
        log_maintenance_event(connection, MaintenanceKind.RESTORE, self._username, details)


def _require_absent(sqlite_path: Path) -> None:
    for suffix in _SQLITE_SUFFIXES:
        if (path := sqlite_path.with_name(sqlite_path.name + suffix)).exists():
            raise BackupError(
                f"{path} exists, and a restore never overwrites: give a new --store, or move "
                f"{sqlite_path.name} away together with its -wal and -shm files"
            )


def _create_directory(path: Path, rollback: ExitStack, mode: int = PRIVATE_DIRECTORY_MODE) -> None:
    if not path.exists():
        _create_directory(path.parent, rollback, mode)
        path.mkdir(mode)
        rollback.callback(path.rmdir)


@contextmanager
def _stage_file(source: Path, destination: Path, rollback: ExitStack) -> Iterator[Path]:
    """Yield a copy of `source`, and then move it to `destination`, which must not exist.

    A restore that is killed thus leaves no partial file, which its repetition would keep.
    """
    _create_directory(destination.parent, rollback)
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=destination.parent) as directory:
        staged_path = Path(directory, destination.name)
        staged_path.touch(PRIVATE_FILE_MODE)
        shutil.copyfile(source, staged_path)
        flush_to_disk(staged_path)
        yield staged_path
        # This fails if another process has just created the file.
        destination.touch(PRIVATE_FILE_MODE, exist_ok=False)
        rollback.callback(destination.unlink)
        staged_path.replace(destination)
