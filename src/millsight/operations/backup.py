"""Writing a backup: a dump of the store, its models, the settings and the TLS key."""

import logging
import os
import re
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import millsight
from millsight.core.errors import BundleError, ConfigError, MillsightError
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
    BackupFile,
    BackupManifest,
    write_manifest,
)
from millsight.operations.settings_files import list_referenced_paths
from millsight.runtime.bundle import Bundle, copy_bundle_files
from millsight.store import maintenance
from millsight.store.database import Store, StoreError, read_revision
from millsight.store.dumps import count_rows, open_dump, write_dump
from millsight.store.maintenance import LineHost, MaintenanceKind, ModelLocation

logger = logging.getLogger(__name__)

TIME_FIELD = "{time}"


@dataclass(frozen=True)
class BackupResult:
    directory: Path
    manifest: BackupManifest


def create_backup(
    store: Store,
    directory: Path,
    config_paths: Sequence[Path],
    models_directory: Path,
    username: str,
) -> BackupResult:
    """Back up `store` into `directory`, which must be new or empty, and log that in the store.

    Args:
        store: It is only read, until the backup is complete.
        directory: `{time}` in it stands for the time in UTC.
        config_paths: Settings files, besides those of the lines that have run on this PC.
        models_directory: The station's copies of the models.
        username: The name in the log.
    """
    start_time = datetime.now(UTC)
    directory = Path(str(directory).replace(TIME_FIELD, f"{start_time:%Y%m%dT%H%M%SZ}")).resolve()
    if store.read_revision() is None:
        raise StoreError(f"{store.name}: there is no store here")
    for path in config_paths:
        if not path.is_file():
            raise ConfigError(f"{path}: no such file")
    with _reserve_directory(directory):
        writer = _BackupWriter(directory)
        manifest = writer.write_backup(store, start_time, config_paths, models_directory)
    details = {"directory": escape_surrogates(str(directory)), "host": socket.gethostname()}
    summary = {"byte_count": manifest.byte_count, "warnings": manifest.warnings}
    try:
        with store.write() as connection:
            maintenance.log_maintenance_event(
                connection, MaintenanceKind.BACKUP, username, details | summary
            )
    except StoreError as error:  # A store that is read-only or full needs its backup most.
        logger.warning("the backup is complete, but the store has no record of it: %s", error)
    return BackupResult(directory, manifest)


@contextmanager
def _reserve_directory(directory: Path) -> Iterator[None]:
    """Create `directory` with an empty dump, and remove what was written if the block fails."""
    is_new = not directory.exists()
    if not is_new and (not directory.is_dir() or any(directory.iterdir())):
        raise BackupError(
            f"{directory} exists and is not an empty directory, and a backup never overwrites: "
            f"give a new one, or put {TIME_FIELD} in its name"
        )
    directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    directory.chmod(PRIVATE_DIRECTORY_MODE)
    (directory / DUMP_FILE).touch(PRIVATE_FILE_MODE, exist_ok=False)
    try:
        yield
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        if not is_new:
            directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
        raise


class _BackupWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._warnings: list[str] = []
        self._original_paths: dict[str, str] = {}

    def write_backup(
        self,
        store: Store,
        start_time: datetime,
        config_paths: Sequence[Path],
        models_directory: Path,
    ) -> BackupManifest:
        write_dump(store, self._directory / DUMP_FILE)
        with open_dump(self._directory / DUMP_FILE) as connection:
            revision, row_counts = str(read_revision(connection)), count_rows(connection)
            models = maintenance.list_model_locations(connection)
            hosts = maintenance.list_line_hosts(connection)
            cell_paths = maintenance.list_cell_config_paths(connection)
        model_ids = [model.id for model in models if self._copy_model(model, models_directory)]
        for path, name in self._name_settings(hosts, cell_paths, config_paths).items():
            self._copy_settings(path, f"{SETTINGS_DIRECTORY}/{name}")
        for path in store.get_sibling_directory("tls").glob("station.*"):
            self._copy_path(path, f"{TLS_DIRECTORY}/{path.name}")
        manifest = BackupManifest(
            time=start_time,
            version=millsight.__version__,
            store=escape_surrogates(store.name),
            revision=revision,
            row_counts=row_counts,
            model_ids=model_ids,
            settings=self._original_paths,
            warnings=list(map(escape_surrogates, self._warnings)),
            is_complete=all(model.id in model_ids for model in models if model.is_in_use),
            files=self._seal_files(),
        )
        write_manifest(self._directory, manifest)
        return manifest

    def _copy_model(self, model: ModelLocation, models_directory: Path) -> bool:
        destination = self._directory / MODELS_DIRECTORY / model.id
        for path in (models_directory / model.id, Path(model.path)):
            try:
                copy_bundle_files(Bundle.open(path), destination)
                if Bundle.open(destination).id == model.id:
                    return True
                cause = f"{path} now holds another model"
            except BundleError as error:
                cause = str(error)
            shutil.rmtree(destination, ignore_errors=True)
        use = ", which is in use," if model.is_in_use else ""
        self._warnings.append(f"the model {model.id}{use} is not included: {cause}")
        return False

    def _name_settings(
        self, hosts: Sequence[LineHost], cell_paths: Mapping[str, str], paths: Sequence[Path]
    ) -> dict[Path, str]:
        """Return a directory name for each settings file: that of its line, or else its own."""
        names: dict[Path, str] = {}
        for host in hosts:
            if host.config_path and host.host == socket.gethostname():
                names.setdefault(Path(host.config_path), host.line)
            elif host.config_path:
                self._warnings.append(
                    f"the settings of the line {host.line} are not included: "
                    f"they are in {host.config_path} on {host.host}"
                )
        for name, cell_path in cell_paths.items():
            if Path(cell_path).is_file():
                names.setdefault(Path(cell_path), name)
            else:
                self._warnings.append(
                    f"the settings of the cell {name} are not included: this PC has no {cell_path}"
                )
        for path in paths:
            names.setdefault(path.resolve(), path.stem)
        used_names = set()
        for path, name in names.items():
            name = re.sub(r"[^\w-]", "_", name)
            while name.casefold() in used_names:
                name += "_"
            used_names.add(name.casefold())
            names[path] = name
        return names

    def _copy_settings(self, config_path: Path, prefix: str) -> None:
        """What lies below the settings file keeps its relative path, so that the copy works."""
        paths = [config_path]
        try:
            paths += list_referenced_paths(config_path)
        except (ConfigError, OSError) as error:
            self._warnings.append(f"the files that {config_path} names are not included: {error}")
        for index, path in enumerate(dict.fromkeys(Path(os.path.abspath(path)) for path in paths)):
            name = f"external-{index}/{path.name}"
            if path.is_relative_to(config_path.parent):
                name = path.relative_to(config_path.parent).as_posix()
            name = prefix + "/" + re.sub(r"[\\:\ud800-\udfff]", "_", name)
            if self._copy_path(path, name):
                self._original_paths[name] = escape_surrogates(str(path))

    def _copy_path(self, path: Path, name: str) -> bool:
        """Copy a file or a bundle. Failing to read it is a warning, and to write it an error."""
        try:
            content = Bundle.open(path) if path.is_dir() else path.read_bytes()
        except (MillsightError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            self._warnings.append(f"{path} is not included: {cause}")
            return False
        destination = self._directory / name
        if isinstance(content, Bundle):
            copy_bundle_files(content, destination)
        else:
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(content)
        return True

    def _seal_files(self) -> dict[str, BackupFile]:
        """Make each file private and durable, and compute its checksum."""
        files = {}
        for path in sorted(self._directory.rglob("*")):
            path.chmod(PRIVATE_DIRECTORY_MODE if path.is_dir() else PRIVATE_FILE_MODE)
            if path.is_file():
                flush_to_disk(path)
                files[path.relative_to(self._directory).as_posix()] = BackupFile(
                    byte_count=path.stat().st_size, sha256=compute_file_checksum(path)
                )
        return files
