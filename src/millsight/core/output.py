"""Atomic output to a user's directory.

Files are written to a staging directory and moved into place once all are complete. An index keeps
the checksum of each, so a file that another program wrote or edited is never replaced.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from millsight.core.errors import OutputError

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".millsight"
CHECKPOINT_DIRECTORY = Path(STATE_DIRECTORY, "checkpoints")
"""Of a training, relative to its output directory."""
PRELABEL_PREFIX = "prelabels-"


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_prelabel_directory(directory: Path) -> bool:
    """Whether `directory` is a pre-label export, whose image copies are not implicit inputs."""
    return (
        directory.name.startswith(PRELABEL_PREFIX) and (directory.parent / STATE_DIRECTORY).is_dir()
    )


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    partial_path = path.with_name(f"{path.name}.partial")
    partial_path.write_bytes(content)
    flush_to_disk(partial_path)
    partial_path.replace(path)


def flush_to_disk(path: Path) -> None:
    """Return once the content of the file at `path` is on its disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


class OutputDirectory:
    """The files of the command `job` in `root`. Get one from `open_output_directory`."""

    def __init__(self, root: Path, job: str) -> None:
        self.root = root
        self.state_directory = root / STATE_DIRECTORY
        self.staging_directory = self.state_directory / "staging" / job
        self._index_path = self.state_directory / f"{job}.json"
        self._checksum_index: dict[str, list[str]] = {}
        # Without a readable index no file is owned, so none is replaced.
        with suppress(FileNotFoundError, ValueError):
            self._checksum_index = json.loads(self._index_path.read_bytes())

    def create_sibling(self, job: str) -> "OutputDirectory":
        """Return the files of another `job` under the same lock. Each job commits separately."""
        return OutputDirectory(self.root, job)

    def get_staging_path(self, name: str) -> Path:
        """Return where to write the file that `commit` moves to the relative path `name`."""
        path = self.staging_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise `OutputError` if one of the relative paths `names` exists and is not this job's."""
        for name in names:
            if (self.root / name).exists() and not self._is_owned_file(name):
                raise OutputError(
                    f"{self.root / name} was not written by this command, or was edited since. "
                    "Move it away or choose another output directory."
                )

    def commit(self, last: str) -> None:
        """Move the staged files into place, `last` after all others, and drop outdated ones.

        If one cannot be replaced or deleted, all are restored.
        """
        staged = {
            path.relative_to(self.staging_directory).as_posix(): compute_file_checksum(path)
            for path in self.staging_directory.rglob("*")
            if path.is_file()
        }
        self.check_writable(staged)
        for name in staged:
            flush_to_disk(self.staging_directory / name)
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        # Both versions are owned until the move is complete, in case it is interrupted.
        transitional_index = {
            name: [*self._checksum_index.get(name, []), digest] for name, digest in staged.items()
        }
        self._write_checksum_index(self._checksum_index | transitional_index)
        outdated = [
            name
            for name in self._checksum_index.keys() - staged.keys()
            if self._is_owned_file(name)
        ]
        self._apply_changes([*sorted(staged, key=lambda name: name == last), *outdated])
        self._write_checksum_index({name: [digest] for name, digest in staged.items()})
        logger.debug("wrote %d files to %s and deleted %d", len(staged), self.root, len(outdated))

    def delete_files(self, last: str) -> None:
        """Delete this job's files, `last` after all others. A file that was edited stays."""
        for name in sorted(self._checksum_index, key=lambda name: name == last):
            if self._is_owned_file(name):
                (self.root / name).unlink()

    def _apply_changes(self, names: list[str]) -> None:
        """Replace each of `names` by its staged file, or delete it if it has none."""
        backup_directory = self.staging_directory.with_name(f"{self.staging_directory.name}.backup")
        backups = {
            name: backup_directory / str(index)
            for index, name in enumerate(names)
            if (self.root / name).exists()
        }
        backup_directory.mkdir(parents=True, exist_ok=True)
        for name, backup in backups.items():
            shutil.copy2(self.root / name, backup)
        for index, name in enumerate(names):
            try:
                if (self.staging_directory / name).exists():
                    (self.staging_directory / name).replace(self.root / name)
                else:
                    (self.root / name).unlink()
            except OSError as error:
                for changed in reversed(names[:index]):
                    if changed in backups:
                        backups[changed].replace(self.root / changed)
                    else:
                        (self.root / changed).unlink()
                raise OutputError(
                    f"cannot write {self.root / name}: {error.strerror or error}. Close it if "
                    "another program has it open. The earlier results are unchanged."
                ) from error

    def _is_owned_file(self, name: str) -> bool:
        path = self.root / name
        is_inside = path.resolve().is_relative_to(self.root.resolve())
        return (
            is_inside
            and path.is_file()
            and compute_file_checksum(path) in self._checksum_index.get(name, [])
        )

    def _write_checksum_index(self, checksum_index: dict[str, list[str]]) -> None:
        replace_file(self._index_path, json.dumps(checksum_index).encode())
        self._checksum_index = checksum_index


@contextmanager
def open_output_directory(
    root: Path, job: str, names: Iterable[str] = ()
) -> Iterator[OutputDirectory]:
    """Lock `root` for `job`. Raise `OutputError` at once if one of `names` is not writable."""
    try:
        (root / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        with FileLock(root / STATE_DIRECTORY / "lock", timeout=0):
            directory = OutputDirectory(root, job)
            directory.check_writable(names)
            shutil.rmtree(directory.staging_directory.parent, ignore_errors=True)
            try:
                yield directory
            finally:
                shutil.rmtree(directory.staging_directory.parent, ignore_errors=True)
    except Timeout as error:
        raise OutputError(f"{root}: another Millsight command is writing here") from error
    except OSError as error:
        path = error.filename or root
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
