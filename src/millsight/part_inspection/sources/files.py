"""Frames that a camera writes to a directory.

The line's `DirectorySource` waits a quarter of a second for each file to settle, and reads the
files that exist already. A part needs the file of this moment.
"""

import logging
import os
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache

from millsight.core.errors import ImageError, SourceError
from millsight.core.part_records import PartCode
from millsight.imaging.files import is_image_file
from millsight.part_inspection.config import PART_FIELD, ViewConfig
from millsight.part_inspection.sources.base import (
    MAX_FILE_BYTES,
    Failure,
    FrameRequest,
    PartFrame,
    ViewSource,
)
from millsight.part_inspection.sources.matching import ArrivalSource
from millsight.part_inspection.triggers import Trigger
from millsight.store.filesystems import is_network_path
from millsight.streaming.sources.base import resolve_existing_path
from millsight.streaming.sources.frame_files import get_change_time

logger = logging.getLogger(__name__)

_POLL_MS = 2
_NETWORK_POLL_MS = 20
_DIRECTORY_CHECK_MS = 100
# File times come from a clock that advances in steps of up to 16 ms.
_FILE_CLOCK_SECONDS = 0.02
_MAX_REWRITE_AGE_SECONDS = 5
_REMEMBERED_FILE_COUNT = 10_000


def _resolve_directory(config: ViewConfig) -> Path:
    directory = resolve_existing_path(Path(str(config.source)))
    if not directory.is_dir():
        raise SourceError(f"{config.source}: not a directory or a GenTL producer (.cti)")
    return directory


def _read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ImageError(f"the file exceeds the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return path.read_bytes()


def _describe_read_error(path: Path, error: Exception) -> Failure:
    return Failure(PartCode.UNREADABLE, f"{path.name}: {getattr(error, 'strerror', None) or error}")


def _estimate_arrival_time(file_time: float) -> float:
    """Convert the Unix time `file_time` to the latest monotonic time that it may stand for."""
    return time.monotonic() - max(time.time() - file_time - _FILE_CLOCK_SECONDS, 0)


class NamedFileSource(ViewSource):
    """Each part's file has the part id in its name."""

    def __init__(self, config: ViewConfig, needs_colour: Callable[[], bool]) -> None:
        super().__init__(config, needs_colour)
        self.directory = _resolve_directory(config)

    def request_frame(self, trigger: Trigger, deadline: float) -> FrameRequest:
        return _NamedFileRequest(self, trigger, deadline)

    def get_problem(self) -> str | None:
        return None if os.path.isdir(self.directory) else f"{self.directory} cannot be read"


class _NamedFileRequest(FrameRequest):
    def __init__(self, source: NamedFileSource, trigger: Trigger, deadline: float) -> None:
        self._source, self._trigger, self._deadline = source, trigger, deadline
        name = str(source.config.file).replace(PART_FIELD, trigger.part)
        self._path = source.directory / name
        self.failure = Failure(PartCode.MISSING_VIEW, f"{name} did not appear before the deadline")

    def wait_for_frame(self) -> PartFrame | None:
        part = self._trigger.part
        if set(part) & set("/\\") or not part.strip(". ") or Path(part).drive:
            self.failure = Failure(PartCode.INVALID_TRIGGER, f"{part!r} cannot be in a file name")
            return None
        previous_version = None
        while time.monotonic() < self._deadline:
            try:
                status = self._path.stat()
                version = status.st_mtime_ns, status.st_ctime_ns, status.st_size
                if version != previous_version:
                    previous_version = version
                    if frame := self._read_frame():
                        return frame
            except FileNotFoundError:
                pass
            except ImageError as error:  # The camera may still be writing.
                self.failure = _describe_read_error(self._path, error)
            except OSError as error:  # On Windows, the writer's lock.
                self.failure, previous_version = _describe_read_error(self._path, error), None
            time.sleep(_POLL_MS / 1000)
        return None

    def _read_frame(self) -> PartFrame | None:
        age = self._trigger.arrival_time - _estimate_arrival_time(get_change_time(self._path))
        if age > self._source.config.max_age_seconds:
            reason = f"{self._path.name} is {1000 * age:,.0f} ms old, above max_age_ms"
            self.failure = Failure(PartCode.STALE_FRAME, reason)
            return None
        self.failure = None
        return self._source.decode_file(_read_file(self._path))


class NewFileSource(ArrivalSource):
    """Each file that appears in the directory, or is rewritten, is a frame."""

    def __init__(self, config: ViewConfig, needs_colour: Callable[[], bool]) -> None:
        super().__init__(config, needs_colour)
        self._directory = _resolve_directory(config)
        self._problem: str | None = None
        self._arrival_times: LRUCache[Path, float] = LRUCache(_REMEMBERED_FILE_COUNT)
        """Of the files that are not yet complete."""
        self._checksums: LRUCache[Path, int] = LRUCache(_REMEMBERED_FILE_COUNT)
        self._is_started, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_watcher, daemon=True)
        self._thread.start()
        self._is_started.wait()

    def get_problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()

    def _run_watcher(self) -> None:
        while not self._is_closed.is_set():
            try:
                self._watch_directory()
            except Exception as error:  # The watcher must outlive any failure.
                logger.debug("cannot watch %s", self._directory, exc_info=True)
                cause = getattr(error, "strerror", None) or error
                self._problem = f"{self._directory} cannot be watched: {cause}"
                self._is_started.set()
                self._is_closed.wait(_DIRECTORY_CHECK_MS / 1000)

    def _watch_directory(self) -> None:
        """Return when the directory is replaced, which ends its notifications."""
        import watchfiles

        inode = self._directory.stat().st_ino
        for changes in watchfiles.watch(
            self._directory,
            watch_filter=None,
            debounce=_POLL_MS,
            step=_POLL_MS,
            stop_event=self._is_closed,
            rust_timeout=_DIRECTORY_CHECK_MS,
            yield_on_timeout=True,
            force_polling=is_network_path(self._directory) or None,
            poll_delay_ms=_NETWORK_POLL_MS,
        ):
            self._problem = None
            self._is_started.set()
            is_deleted = (watchfiles.Change.deleted, str(self._directory)) in changes
            if is_deleted or self._directory.stat().st_ino != inode:
                return
            paths = {
                Path(name)
                for change, name in changes
                if self._note_change(Path(name), is_new=change is watchfiles.Change.added)
            }
            for path in sorted(paths, key=self._arrival_times.__getitem__):
                self._read_frame(path)

    def _note_change(self, path: Path, is_new: bool) -> bool:
        """Record when `path` first changed, and return whether it may hold a new frame."""
        if path.name.startswith(".") or not is_image_file(path.name):
            return False
        with suppress(OSError):
            status = path.stat()
            # A change of an old file's attributes is reported as a modification too.
            if is_new or time.time() - status.st_mtime < _MAX_REWRITE_AGE_SECONDS:
                file_time = get_change_time(path) if is_new else status.st_mtime
                self._arrival_times.setdefault(path, _estimate_arrival_time(file_time))
        return path in self._arrival_times

    def _read_frame(self, path: Path) -> None:
        try:
            content = _read_file(path)
            checksum = zlib.crc32(content)
            # One write can give several notifications.
            is_known = self._checksums.get(path) == checksum
            frame = None if is_known else self.decode_file(content)
        except FileNotFoundError:
            frame = None
        except (OSError, ImageError) as error:  # The camera may still be writing.
            self.report_failure(_describe_read_error(path, error))
            return
        arrival_time = self._arrival_times.pop(path)
        if frame:
            self._checksums[path] = checksum
            self.add_frame(frame, arrival_time)
