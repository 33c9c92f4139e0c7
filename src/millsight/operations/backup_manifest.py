"""A backup's manifest, which lists its files with their checksums."""

import hashlib
import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from millsight.core.errors import MillsightError
from millsight.core.output import compute_file_checksum, replace_file
from millsight.store.database import get_head_revision

BACKUP_FORMAT = 1
MANIFEST_FILE = "backup.json"
DUMP_FILE = "store.db"
MODELS_DIRECTORY, SETTINGS_DIRECTORY, TLS_DIRECTORY = "models", "settings", "tls"
PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE = 0o700, 0o600
_MAX_MANIFEST_BYTES = 64 * 2**20


class BackupError(MillsightError):
    """A backup cannot be written, is damaged, or cannot be restored without overwriting."""


def _validate_relative_name(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")) or set(name) & set("\\:\0"):
        raise ValueError(f"{name!r} is not a relative path")
    return name


RelativeName = Annotated[str, AfterValidator(_validate_relative_name)]


class BackupFile(BaseModel):
    byte_count: int
    sha256: str


class BackupManifest(BaseModel):
    """The content of `backup.json`."""

    format: int = BACKUP_FORMAT
    time: datetime
    """The start of the backup, which has all that was stored by then."""
    version: str
    """Of Millsight."""
    store: str
    """Its path, or its URL without the password."""
    revision: str
    """Of the store's schema."""
    row_counts: dict[str, int]
    """By table."""
    model_ids: list[RelativeName]
    settings: dict[RelativeName, str]
    """The original path of each settings file, and of each file or model that one names."""
    warnings: list[str]
    """What could not be included."""
    is_complete: bool
    """False if a model that is in use could not be included."""
    files: dict[RelativeName, BackupFile]

    @property
    def byte_count(self) -> int:
        return sum(file.byte_count for file in self.files.values())


def _compute_content_checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_manifest(directory: Path, manifest: BackupManifest) -> None:
    """Write `manifest` into `directory`, which completes the backup there."""
    content = manifest.model_dump(mode="json")
    content["checksum"] = _compute_content_checksum(content)
    replace_file(directory / MANIFEST_FILE, json.dumps(content, indent=1).encode())
    (directory / MANIFEST_FILE).chmod(PRIVATE_FILE_MODE)


def verify_backup(directory: Path) -> BackupManifest:
    """Return the manifest of the backup in `directory`, or raise `BackupError` if it is damaged."""
    manifest = _read_manifest(directory)
    for name, expected in manifest.files.items():
        path = directory / name
        if not path.is_file():
            cause = "is missing"
        elif (byte_count := path.stat().st_size) != expected.byte_count:
            cause = f"has {byte_count:,} bytes, not {expected.byte_count:,}"
        elif compute_file_checksum(path) != expected.sha256:
            cause = "does not match its checksum"
        else:
            continue
        raise BackupError(f"{directory}: the backup is damaged: {name} {cause}")
    return manifest


def _read_manifest(directory: Path) -> BackupManifest:
    path = directory / MANIFEST_FILE
    if not directory.is_dir():
        raise BackupError(f"{directory}: no such directory")
    if not path.is_file():
        raise BackupError(
            f"{directory}: not a backup, or one that was interrupted: there is no {MANIFEST_FILE}"
        )
    damage = f"{directory}: the backup is damaged: {MANIFEST_FILE}"
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MAX_MANIFEST_BYTES))
        if content.pop("checksum") != _compute_content_checksum(content):
            raise BackupError(f"{damage} does not match its checksum")
        if content["format"] > BACKUP_FORMAT or content["revision"] > get_head_revision():
            raise BackupError(
                f"{directory}: the backup was written by a newer Millsight: upgrade Millsight"
            )
        manifest = BackupManifest.model_validate(content)
    except (ValidationError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BackupError(f"{damage} cannot be read") from None
    if DUMP_FILE not in manifest.files:
        raise BackupError(f"{damage} does not list {DUMP_FILE}")
    return manifest
