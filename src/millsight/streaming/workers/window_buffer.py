"""Cutting a stream of frames, of any height, into overlapping windows of one strip."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from millsight.core.arrays import Pixels
from millsight.core.errors import ImageError
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import REASON_TEXTS, ReasonCode
from millsight.core.text import escape_surrogates
from millsight.imaging.bit_depth import (
    MIN_RELIABLE_BITS,
    estimate_bit_depth,
    exceeds_bit_depth,
    has_16_bit_pixels,
)
from millsight.imaging.conversion import convert_to_uint8
from millsight.runtime.manifest import PreprocessingConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import InspectionGap, ReadCursor, SourcePosition, WindowResult
from millsight.streaming.sources.base import DroppedFrames, Frame
from millsight.streaming.workers.repeated_rows import RepeatedRowDetector
from millsight.streaming.workers.row_resampler import RowResampler, StandstillFilter

_DEFAULT_FRAME_ROWS = 256
_MIN_EARLY_WINDOW_ROWS = 128
# For a model that needs no tiles, in network pixels: a short window, the overlap, a full window.
_UNTILED_WINDOW_ROWS = 128, 32, 512


class StripWindow(NamedTuple):
    result: WindowResult
    """With the fields that need no model."""
    parts: list[Pixels]
    """Views of the frames, one below the other. Empty for a gap."""
    preceding_rows: Pixels | None = None
    """For an area camera: the end of the previous frame, if this one directly follows it."""
    step_row: int | None = None
    """For a line camera: the row at which a coil of another width begins."""


class WindowBuffer:
    """Rows count from the start of the source."""

    def __init__(
        self,
        camera: CameraConfig,
        preprocessing: PreprocessingConfig,
        cursor: ReadCursor,
        resampler: RowResampler | StandstillFilter | None = None,
    ) -> None:
        """Cut the frames of `camera` into windows that suit a model's `preprocessing`.

        The source starts at `cursor.position`. Rows that `cursor` counts as reported are skipped.
        `resampler` selects the rows of each frame by the strip's motion.
        """
        self.colour = preprocessing.colour
        self.waiting_since: float | None = None
        """When the oldest unreported rows were read, as `time.time()`."""
        self._camera, self._resampler = camera, resampler
        self._speed_error, self._speed_error_end_row = "", 0
        self.set_preprocessing(preprocessing)
        self._next_unreported_row = cursor.next_unreported_row
        self._min_window_start_row = cursor.min_window_start_row
        self._end_row = cursor.position.row
        self._frame_shape, self._estimated_bits = cursor.position.shape, cursor.position.bits
        self._positions = deque([cursor.position])
        self._frames: deque[tuple[int, Pixels]] = deque()
        """The first row and the pixels of each frame that a window may still show."""
        self._preceding_rows: Pixels | None = None
        self._read_time = time.time()
        self._arrivals: list[tuple[float, int]] = []
        self._repeat_detector = RepeatedRowDetector()

    def set_preprocessing(self, preprocessing: PreprocessingConfig) -> None:
        """Cut the next windows to suit a model's `preprocessing`."""
        self._trained_bits = preprocessing.bits
        self._min_rows, self._overlap_rows, self._window_rows = _compute_window_rows(preprocessing)

    def add_item(self, item: Frame | DroppedFrames | SourcePosition) -> Iterator[StripWindow]:
        """Add the source's next `item`, and yield the windows that it completes."""
        if isinstance(item, Frame):
            return self._add_frame(item)
        if isinstance(item, DroppedFrames):
            return self._add_gap(item, ReasonCode.FRAMES_MISSING)
        return self._add_position(item)

    def flush(self, final: bool) -> Iterator[StripWindow]:
        """Yield the waiting rows as a short window. If `final`, no later window overlaps it."""
        if final:
            self._preceding_rows = None
        elif self._end_row - self._min_window_start_row < min(
            _MIN_EARLY_WINDOW_ROWS, self._min_rows
        ):
            return  # Strip that is just starting to move has too few rows for the model.
        if self._end_row > self._next_unreported_row:
            start_row = min(
                self._next_unreported_row - self._overlap_rows, self._end_row - self._min_rows
            )
            yield self._cut_window(max(start_row, self._min_window_start_row), self._end_row, final)
        elif final and self._end_row == self._next_unreported_row > self._min_window_start_row:
            self._min_window_start_row = self._end_row
            yield StripWindow(self._create_result(0, []), [])

    def _add_position(self, position: SourcePosition) -> Iterator[StripWindow]:
        if position.coil_sort_key != self._positions[-1].coil_sort_key:
            yield from self.flush(final=True)
            # Each coil's directory is a recording of its own.
            self._repeat_detector = RepeatedRowDetector()
        update = {"row": self._end_row, "shape": self._frame_shape, "bits": self._estimated_bits}
        self._positions.append(position.model_copy(update=update))

    def _add_gap(self, dropped: DroppedFrames, code: ReasonCode) -> Iterator[StripWindow]:
        yield from self.flush(final=True)
        frame_rows = self._frame_shape[0] if self._frame_shape else _DEFAULT_FRAME_ROWS
        lost_rows = dropped.row_count or dropped.frame_count * frame_rows
        if self._resampler:
            lost_rows, speed_error = self._resampler.skip_rows(lost_rows)
            lost_rows = max(lost_rows, int(not dropped.length_known))
            self._note_speed_error(speed_error, lost_rows)
        self._end_row += lost_rows
        self._read_time = time.time()
        if (row_count := self._end_row - self._next_unreported_row) > 0:
            self._next_unreported_row = self._min_window_start_row = self._end_row
            gap = InspectionGap(AlarmKind.FRAMES, escape_surrogates(dropped.reason), (0, row_count))
            gap.code, gap.length_known = code, dropped.length_known
            yield StripWindow(self._create_result(row_count, [gap]), [])

    def _add_frame(self, frame: Frame) -> Iterator[StripWindow]:
        previous_bits, bits = self._estimated_bits, frame.bits
        is_deep = has_16_bit_pixels(frame.array)
        try:
            if is_deep:
                bits = self._camera.bits or bits or self._trained_bits
                bits = bits or self._update_estimated_bits(frame)
            pixels = self._convert_frame(frame, bits)
        except ImageError as error:
            dropped = DroppedFrames(f"a frame cannot be used: {error}")
            yield from self._add_gap(dropped, ReasonCode.UNREADABLE)
            return
        if is_deep and not bits:
            code = ReasonCode.UNKNOWN_BIT_DEPTH
            yield from self._add_gap(DroppedFrames(REASON_TEXTS[code], row_count=len(pixels)), code)
            return
        if previous_bits and self._estimated_bits != previous_bits:
            reason = f"earlier frames were read as {previous_bits}-bit: set camera.bits"
            dropped = DroppedFrames(reason, row_count=1, length_known=False)
            yield from self._add_gap(dropped, ReasonCode.UNKNOWN_BIT_DEPTH)
        yield from self._add_pixels(pixels, frame.timestamp)

    def _convert_frame(self, frame: Frame, bits: int | None) -> Pixels:
        array, camera = frame.array, self._camera
        if array.ndim > 1 and camera.head != "top":
            if not frame.is_complete:
                raise ImageError(f'a very long image needs head = "top", not "{camera.head}"')
            if camera.head in ("left", "right"):
                array = array.swapaxes(0, 1)
            if camera.head != "left":
                array = array[::-1]
        if camera.overlap_rows and frame.is_complete and self._end_row:
            array = array[camera.overlap_rows :]
        return convert_to_uint8(array, self.colour, bits)

    def _update_estimated_bits(self, frame: Frame) -> int | None:
        """The first reliable estimate fixes the depth. It rises only if a frame exceeds it."""
        if self._estimated_bits is None or exceeds_bit_depth(frame.array, self._estimated_bits):
            bits = estimate_bit_depth(frame.array)
            if self._estimated_bits or bits >= MIN_RELIABLE_BITS:
                self._estimated_bits = max(bits, self._estimated_bits or 0)
        return self._estimated_bits

    def _add_pixels(self, pixels: Pixels, timestamp: float | None) -> Iterator[StripWindow]:
        if self._frame_shape and pixels.shape[1:] != self._frame_shape[1:]:
            yield from self.flush(final=True)
        self._frame_shape, self._read_time = pixels.shape, time.time()
        repeated_runs = None
        if self._resampler:
            timestamp = timestamp or self._read_time
            pixels, repeated_runs, speed_error = self._resampler.resample_frame(pixels, timestamp)
            self._note_speed_error(speed_error, len(pixels))
            if not len(pixels):
                self._add_standstill(timestamp)
                return
        self.waiting_since = self.waiting_since or self._read_time
        if self._end_row + len(pixels) > self._min_window_start_row:
            self._frames.append((self._end_row, pixels))
        self._repeat_detector.add_frame(pixels, self._end_row, repeated_runs)
        self._end_row += len(pixels)
        self._arrivals.append((timestamp or self._read_time, self._end_row))
        if self._camera.kind == "area":
            preceding_rows, self._preceding_rows = self._preceding_rows, pixels[-2:]
            if self._end_row > self._next_unreported_row:
                window = self._cut_window(self._next_unreported_row, self._end_row, final=True)
                yield StripWindow(window.result, window.parts, preceding_rows)
            return
        while True:
            overlap_start_row = self._next_unreported_row - self._overlap_rows
            start_row = max(overlap_start_row, self._min_window_start_row)
            if start_row + self._window_rows > self._end_row:
                return
            yield self._cut_window(start_row, start_row + self._window_rows, final=False)

    def _note_speed_error(self, error: str, row_count: int) -> None:
        if error:
            self._speed_error, self._speed_error_end_row = error, self._end_row + row_count

    def _add_standstill(self, timestamp: float) -> None:
        """Record when the strip last stood at this row, for a coil id that arrives meanwhile."""
        if [row for _, row in self._arrivals[-2:]] == [self._end_row] * 2:
            self._arrivals.pop()
        self._arrivals.append((timestamp, self._end_row))

    def _cut_window(self, start_row: int, end_row: int, final: bool) -> StripWindow:
        frames = self._frames
        parts = [
            pixels[max(start_row - row, 0) : end_row - row]
            for row, pixels in frames
            if row < end_row and row + len(pixels) > start_row
        ]
        first_new_row, self._next_unreported_row = self._next_unreported_row, end_row
        if final:
            self._min_window_start_row = end_row
        else:
            self._min_window_start_row = max(self._min_window_start_row, end_row - self._min_rows)
        while frames and frames[0][0] + len(frames[0][1]) <= self._min_window_start_row:
            frames.popleft()
        self.waiting_since = self._read_time if self._end_row > end_row else None
        gaps = self._repeat_detector.take_gaps(first_new_row, end_row, start_row)
        result = self._create_result(end_row - first_new_row, gaps)
        result.window_top = start_row - first_new_row
        result.overlap_rows = 0 if final else self._overlap_rows
        return StripWindow(result, parts)

    def _create_result(self, row_count: int, gaps: list[InspectionGap]) -> WindowResult:
        positions, end_row = self._positions, self._next_unreported_row
        while len(positions) > 1 and positions[1].row <= self._min_window_start_row:
            positions.popleft()
        position = positions[0]
        # Resuming must also detect a change to the files that were read after that position.
        change_time = positions[-1].latest_change_time
        if position.latest_change_time != change_time:
            position = position.model_copy(update={"latest_change_time": change_time})
        cursor = ReadCursor(position, end_row, self._min_window_start_row)
        arrivals = [(timestamp, row - end_row) for timestamp, row in self._arrivals]
        self._arrivals.clear()
        result = WindowResult(row_count, self._read_time, arrivals, cursor, gaps=gaps)
        if end_row - row_count < self._speed_error_end_row:
            result.speed_error = self._speed_error
        return result


def _compute_window_rows(preprocessing: PreprocessingConfig) -> tuple[int, ...]:
    """Return the rows of the shortest window, of the overlap, and of a full window."""
    if preprocessing.whole_frames:
        return tuple(round(rows / preprocessing.scale) for rows in _UNTILED_WINDOW_ROWS)
    tile_rows = min(max(round(preprocessing.tile / preprocessing.scale), 200), 1600)
    overlap_rows = round(tile_rows * preprocessing.overlap_pixels / preprocessing.tile)
    return tile_rows, overlap_rows, (3 * tile_rows - 2 * overlap_rows) // 32 * 32  # Three tiles.
