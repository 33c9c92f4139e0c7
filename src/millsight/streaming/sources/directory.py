"""Frames from a file, or from a directory that may still be growing."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.errors import ConfigError, ImageError, SourceError
from millsight.core.parallel import ordered_map
from millsight.core.text import escape_surrogates
from millsight.imaging.io import read_raw_image
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import (
    DroppedFrames,
    Frame,
    FrameSource,
    LineSource,
    SourceContext,
    SourceItem,
    SourceItems,
    SourceLocation,
    SourceTimeoutError,
    get_url_scheme,
)
from millsight.streaming.sources.coil_directories import FrameLayout, get_camera_path, locate_frames
from millsight.streaming.sources.file_copies import is_file_copy
from millsight.streaming.sources.frame_files import (
    get_change_time,
    get_sort_key,
    is_frame_file,
    is_multi_frame_file,
    read_multi_frame_file,
)
from millsight.streaming.sources.numbering import FrameNumbering, NumberingGap
from millsight.streaming.sources.video import is_video

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_SETTLE_SECONDS = 0.25
_MAX_READ_AHEAD_FRAME_BYTES = 2**24
# Small files are loaded in chunks, since each hand-off between threads has a fixed cost.
_CHUNK_BYTES = 2**22
_MAX_CHUNK_SIZE = 16
# Upper limits on the wait for a skipped number, and for a file that may be partly written.
_MISSING_FILE_TIMEOUT_SECONDS = 2
_PARTIAL_FILE_TIMEOUT_SECONDS = 5


class _LoadedFile(NamedTuple):
    name: str
    change_time: float
    content: Frame | DroppedFrames | None
    """None for a file with several frames, which is decoded later."""


class DirectorySource(FrameSource):
    """Ends once nothing has been written for `wait_seconds`.

    If files were written after the line started, it raises `SourceTimeoutError` instead.
    """

    is_resumable = True
    has_coil_directories = True

    def __init__(self, context: SourceContext) -> None:
        self._context, self._camera = context, context.camera
        self._source = Path(context.address)
        self._layout = FrameLayout(context.address)
        self._base_directory = self._layout.base_directory
        self._metadata: dict[str, ParsedMetadata | None] = {}
        """By coil directory. It is read again after each listing, since it may come late."""
        self._idle_timeout = context.config.wait_seconds
        self._is_split_into_coils = context.config.coils.begin == "folder"
        self._numbering = FrameNumbering(self._is_split_into_coils)
        self._first_file = self._last_file = self._file_before_position = ""
        self._listed_files: set[str] | None = None
        self._listed_at = 0.0
        self._processed_files: set[str] = set()
        self._copies: set[str] = set()
        self._arrival_bounds: dict[str, tuple[float, float]] = {}
        """For each unread file, the times of the two listings between which it appeared."""
        self._latest_change_time = self._timestamp = 0.0
        self._observed_change_time = self._change_observed_at = 0.0
        self._last_multi_frame_file: _LoadedFile | None = None
        self._has_grown = False
        self._chunk_size = 0
        """The number of files that a thread loads at once, or 0 if none are read ahead."""

    @staticmethod
    def accepts_source(source: LineSource) -> bool:
        if not isinstance(source, str | Path) or get_url_scheme(source):
            return False
        return Path(source).is_dir() or is_frame_file(str(source))

    @staticmethod
    def locate_camera(
        source: LineSource, config: BaseLineConfig, camera: CameraConfig
    ) -> SourceLocation:
        relative_path = get_camera_path(config, camera)
        if scheme := get_url_scheme(relative_path):
            raise ConfigError(f"camera {camera.name}: {scheme}:// sources are not supported")
        is_split_into_coils = config.coils.begin == "folder"
        return SourceLocation(locate_frames(Path(str(source)), relative_path, is_split_into_coils))

    @staticmethod
    def can_resume(address: str, position: SourcePosition) -> bool:
        """The oldest files may have been deleted, but none may be changed, added or picked out."""
        if not position.file:
            return True
        layout, last_key = FrameLayout(address), get_sort_key(position.file)
        files = [file for file in layout.list_files() if get_sort_key(file) <= last_key]
        if not files or escape_surrogates(files[-1]) != position.file:
            return False
        base_directory = layout.base_directory
        if any(
            get_change_time(base_directory / file) > position.latest_change_time for file in files
        ):
            return False
        return (
            escape_surrogates(files[0]) != position.first_file
            or len(files) == position.file_index + 1
        )

    def read_items(self, position: SourcePosition) -> SourceItems:
        self._skip_files_before(position)
        yield None
        started_at, self._listed_at = time.monotonic(), time.time()
        while True:
            polled_at, previously_listed_at = time.monotonic(), self._listed_at
            self._listed_at = time.time()
            files = self._layout.list_files()
            self._metadata.clear()
            poll_interval = max(_POLL_SECONDS, 2 * (time.monotonic() - polled_at))
            new_files = self._update_listing(files, previously_listed_at)
            if new_files:
                has_progressed = yield from self._read_files(new_files, latest_file=files[-1])
                if has_progressed:
                    continue
            yield from self._check_last_multi_frame_file()
            if not new_files:
                if not self._last_file:
                    if polled_at - started_at >= self._idle_timeout:
                        raise SourceError(f"no frames found in {self._source}")
                elif self._get_age(self._latest_change_time) >= self._idle_timeout:
                    break
            yield None
            time.sleep(poll_interval)
        if self._has_grown:
            raise SourceTimeoutError(f"{self._source} has been idle for {self._idle_timeout:g} s")
        if gap := self._numbering.find_final_gap():
            yield gap

    def _skip_files_before(self, position: SourcePosition) -> None:
        self._latest_change_time = position.latest_change_time
        if not position.file:
            return
        logger.info("resuming %s at %s", self._source, position.file)
        start_key = get_sort_key(position.file)
        files = [file for file in self._layout.list_files() if get_sort_key(file) < start_key]
        self._processed_files = set(files)
        self._file_before_position = files[-1] if files else ""

    def _update_listing(self, files: list[str], previously_listed_at: float) -> list[str]:
        """Record the directory's current `files`, and return those that are unread."""
        names, previous_names = set(files), self._listed_files
        self._has_grown |= previous_names is not None and not names <= previous_names
        self._processed_files &= names
        new_files = [file for file in files if file not in self._processed_files]
        bounds = previously_listed_at, time.time()
        self._arrival_bounds = {file: self._arrival_bounds.get(file, bounds) for file in new_files}
        self._copies &= self._processed_files
        self._copies.update(
            file
            for file in new_files
            if is_file_copy(self._base_directory, file, names, self._is_split_into_coils)
        )
        if self._camera.numbered and names != previous_names:
            originals = [file for file in files if file not in self._copies]
            self._numbering.add_files(originals, known_files=previous_names or set())
        self._listed_files = names
        self._first_file = escape_surrogates(files[0]) if files else ""
        return new_files

    def _get_age(self, change_time: float) -> float:
        """Return the seconds since `change_time`, even if a file server's clock is ahead."""
        if self._observed_change_time != change_time:
            self._observed_change_time, self._change_observed_at = change_time, time.monotonic()
        return max(time.time() - change_time, time.monotonic() - self._change_observed_at)

    def _load_file(self, name: str) -> _LoadedFile:
        path = self._base_directory / name
        change_time = get_change_time(path)
        if is_multi_frame_file(path):
            return _LoadedFile(name, change_time, None)
        try:
            array, bits = read_raw_image(path, self._context.needs_colour())
        except ImageError as error:
            return _LoadedFile(name, change_time, DroppedFrames(f"{name}: {error}"))
        return _LoadedFile(name, change_time, Frame(array, bits))

    def _load_files(self, files: list[str], chunk_size: int) -> Iterator[_LoadedFile]:
        if not chunk_size:
            return map(self._load_file, files)
        chunks = (files[start : start + chunk_size] for start in range(0, len(files), chunk_size))
        loaded_chunks = ordered_map(lambda chunk: list(map(self._load_file, chunk)), chunks)
        return chain.from_iterable(loaded_chunks)

    def _read_files(self, files: list[str], latest_file: str) -> Generator[SourceItem, None, bool]:
        """Yield the items of `files`. Return False if it has to wait for one of them."""
        chunk_size = self._chunk_size
        for file in self._load_files(files, chunk_size):
            if file.name in self._copies:
                logger.info("skipping %s, which is a copy of another frame", file.name)
                self._mark_processed(file)
                continue
            gap = self._numbering.find_gap(self._last_file or self._file_before_position, file.name)
            timeout = self._get_timeout(file, bool(gap), is_latest=file.name == latest_file)
            if self._get_age(file.change_time) < min(timeout, self._idle_timeout):
                return False
            may_be_stale = gap or not isinstance(file.content, Frame)
            if (
                may_be_stale
                and get_change_time(self._base_directory / file.name) != file.change_time
            ):
                return False
            yield from self._generate_items(file, gap)
            if isinstance(file.content, Frame):
                self._chunk_size = _compute_chunk_size(file.content.array.nbytes)
                # The caller starts again with the new size, unless it is close to the old one.
                if not chunk_size / 4 <= self._chunk_size <= 4 * chunk_size:
                    break
        return True

    def _get_timeout(self, file: _LoadedFile, has_gap: bool, is_latest: bool) -> float:
        """Return how many seconds `file` must be unchanged before it is read."""
        if isinstance(file.content, Frame):
            if has_gap:
                return _MISSING_FILE_TIMEOUT_SECONDS
            return _SETTLE_SECONDS if is_latest else 0
        is_unreadable = isinstance(file.content, DroppedFrames)
        if is_latest and (is_unreadable or math.isfinite(self._idle_timeout)):
            return self._idle_timeout  # No other file is delayed.
        return _PARTIAL_FILE_TIMEOUT_SECONDS

    def _check_last_multi_frame_file(self) -> Iterator[DroppedFrames]:
        """A video or a multi-page TIFF is readable before it is complete."""
        file = self._last_multi_frame_file
        if file and get_change_time(self._base_directory / file.name) > file.change_time:
            self._last_multi_frame_file = None
            reason = f"{file.name} changed after it was read"
            yield DroppedFrames(reason, row_count=1, length_known=False)

    def _mark_processed(self, file: _LoadedFile) -> None:
        self._processed_files.add(file.name)
        self._latest_change_time = max(self._latest_change_time, file.change_time)

    def _generate_items(self, file: _LoadedFile, gap: NumberingGap | None) -> Iterator[SourceItem]:
        self._mark_processed(file)
        self._has_grown |= self._context.started_at < file.change_time <= time.time()
        if self._last_file and get_sort_key(file.name) < get_sort_key(self._last_file):
            yield DroppedFrames(f"{file.name} came after the frames that follow it", row_count=1)
            return
        yield from self._check_last_multi_frame_file()
        self._last_multi_frame_file = file if file.content is None else None
        if gap and gap.before_position and self._last_file:
            yield gap.before_position
        self._last_file = file.name
        yield self._build_position(file.name)
        if gap and gap.after_position:
            yield gap.after_position
        # A coil id must fall between the frames as they were written, however far reading lags.
        # The bounds limit the effect of a file server's clock.
        earliest, latest = self._arrival_bounds[file.name]
        self._timestamp = max(self._timestamp, earliest, min(file.change_time, latest))
        items = self._read_multi_frame_file(file.name) if file.content is None else [file.content]
        for item in items:
            yield item._replace(timestamp=self._timestamp) if isinstance(item, Frame) else item

    def _build_position(self, name: str) -> SourcePosition:
        coil = coil_sort_key = ""
        if self._is_split_into_coils:
            coil = name.partition("/")[0] if "/" in name else Path(name).stem
            coil_sort_key = get_sort_key(name)[0]
        return SourcePosition(
            file=escape_surrogates(name),
            coil=escape_surrogates(coil),
            coil_sort_key=coil_sort_key,
            latest_change_time=self._latest_change_time,
            first_file=self._first_file,
            file_index=len(self._processed_files) - 1,
            metadata=self._get_metadata(name),
        )

    def _get_metadata(self, name: str) -> ParsedMetadata | None:
        directory = name.partition("/")[0] if "/" in name else ""
        if directory not in self._metadata:
            metadata = self._layout.find_metadata(self._context.config, self._camera, directory)
            self._metadata = {directory: metadata}
        return self._metadata[directory]

    def _read_multi_frame_file(self, name: str) -> Iterator[Frame | DroppedFrames]:
        path = self._base_directory / name
        if is_video(name) and "overlap_rows" not in self._camera.model_fields_set:
            raise ConfigError(
                f"{path}: a video needs overlap_rows in [[camera]] of line.toml: the rows that "
                "each frame repeats from the previous one, or 0 if frames do not overlap"
            )
        return read_multi_frame_file(path)


def _compute_chunk_size(frame_bytes: int) -> int:
    if frame_bytes > _MAX_READ_AHEAD_FRAME_BYTES:
        return 0
    return min(max(_CHUNK_BYTES // max(frame_bytes, 1), 1), _MAX_CHUNK_SIZE)
