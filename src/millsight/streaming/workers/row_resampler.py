"""A software encoder: selecting a free-running camera's rows by the distance that the strip moved.

Everything after it sees rows of one length, as from a camera that an encoder triggers. While the
strip stands still, it yields no rows.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.streaming.config import LineConfig
from millsight.streaming.workers.repeated_rows import RepeatedRowDetector, RepeatedRun
from millsight.streaming.workers.row_clock import RowClock
from millsight.streaming.workers.speed_history import SpeedHistory

_MAX_STRETCH = 4
_MAX_GAP_SAMPLE_COUNT = 10_000
_MIN_REPEATED_ROWS = 8
_RUN_ADJACENCY_ROWS = 4
_STANDSTILL_MARGIN_SECONDS = 0.25
_MIN_MOTION_SECONDS, _MIN_MOTION_FRAMES = 0.5, 3
_BLOCK_SIDES = 2, 16
_MIN_STRUCTURE_RATIO = 2.2
_MIN_STRUCTURE_LEVEL = 0.3


class ResampledFrame(NamedTuple):
    pixels: Pixels
    """It may have no rows."""
    repeated_runs: list[RepeatedRun] | None
    """The rows of `pixels` that a frozen camera delivered. None if they were not checked."""
    speed_error: str = ""
    """Why the length of its rows is not known."""


def shows_motion(previous: Pixels | None, pixels: Pixels) -> bool:
    """Whether `pixels` differ from the frame `previous` by more than noise and flicker."""
    if previous is None or previous.shape[1:] != pixels.shape[1:]:
        return True
    row_count = min(len(previous), len(pixels))
    first, second = (
        frame[:row_count].reshape(row_count, -1).astype(np.float32) + 1
        for frame in (previous, pixels)
    )
    difference = second - first * (second.mean(axis=1) / first.mean(axis=1))[:, None]
    # Noise averages out over a block, and a change of surface does not. The noise is measured on
    # small blocks, since demosaicing correlates adjacent pixels.
    height, width = difference.shape
    small, large = (
        cv2.resize(
            difference,
            (max(width // side, 1), max(height // side, 1)),
            interpolation=cv2.INTER_AREA,
        )
        for side in _BLOCK_SIDES
    )
    noise_variance = small.var() * large.size / small.size
    return bool(large.var() > max(_MIN_STRUCTURE_RATIO * noise_variance, _MIN_STRUCTURE_LEVEL**2))


class StandstillFilter:
    """For an area camera: drops the frames that show a stopped strip again."""

    def __init__(self, history: SpeedHistory) -> None:
        self._history = history
        self._last_kept: Pixels | None = None

    def resample_frame(self, pixels: Pixels, timestamp: float) -> ResampledFrame:
        """Return all or none of the rows of `pixels`, which arrived at `timestamp`."""
        is_stopped = self._history.compute_speeds(np.array([timestamp]))[0] == 0
        if is_stopped and not shows_motion(self._last_kept, pixels):
            return ResampledFrame(pixels[:0], None)
        self._last_kept = pixels
        return ResampledFrame(pixels, None)

    def skip_rows(self, row_count: int) -> tuple[int, str]:
        """Return the length of `row_count` lost rows, and no error."""
        return row_count, ""


class RowResampler:
    """For a line-scan camera at `line_rate_hz`. Without a speed, every row is passed on."""

    def __init__(self, config: LineConfig, history: SpeedHistory) -> None:
        assert config.line_rate_hz
        self._history, self._row_seconds = history, 1 / config.line_rate_hz
        self._nominal_speed = 60 * config.m_per_row * config.line_rate_hz
        self._clock = RowClock(config.line_rate_hz)
        self._remainder = 0.0
        """The distance, in rows, by which the strip is ahead of the rows that were returned."""
        self._repeat_detector = RepeatedRowDetector()
        self._repeated_length = 0.0
        self._stopped_frame: Pixels | None = None
        self._motion_frame_count = 0

    def resample_frame(self, pixels: Pixels, timestamp: float) -> ResampledFrame:
        """Return the strip in `pixels`, whose last row arrived at `timestamp`."""
        steps, error = self._compute_steps(self._clock.add_frame(len(pixels), timestamp))
        if self._is_stop_contradicted(pixels, is_stopped=not steps.any()):
            steps, error = np.ones(len(pixels)), "the PLC reports a stop, but the image moves"
        if self._clock.is_too_fast:
            steps, error = np.ones(len(pixels)), "frames arrive faster than line_rate_hz"
        positions = self._advance_position(steps)
        indices = positions[1:].searchsorted(np.arange(_round_half_up(positions[-1])) + 0.5)
        runs = self._find_repeated_runs(pixels, positions)
        return ResampledFrame(pixels[np.minimum(indices, len(pixels) - 1)], runs, error)

    def skip_rows(self, row_count: int) -> tuple[int, str]:
        """Return the length of `row_count` lost rows in output rows, and why it is not known."""
        start_time, sample_count = self._clock.time, min(row_count, _MAX_GAP_SAMPLE_COUNT)
        self._clock.skip_rows(row_count)
        steps, error = self._compute_steps(np.linspace(start_time, self._clock.time, sample_count))
        length = self._advance_position(steps * row_count / sample_count)[-1]
        return max(_round_half_up(length), int(steps.any())), error

    def _compute_steps(self, timestamps: Array) -> tuple[Array, str]:
        """Return the strip's advance in output rows during each row at `timestamps`."""
        steps = self._history.compute_speeds(timestamps) / self._nominal_speed
        if np.isnan(steps).any():
            return np.nan_to_num(steps, nan=1), "the PLC gave no speed"
        if steps.max() > _MAX_STRETCH:
            limit = _MAX_STRETCH * self._nominal_speed
            error = (
                f"the speed exceeds {limit:,.4g} m/min: set speed_m_per_min to the highest speed"
            )
            return np.ones(len(steps)), error
        return steps, ""

    def _advance_position(self, steps: Array) -> Array:
        """Return the position of each border between rows, from the next output row."""
        positions: Array = self._remainder + np.concatenate([[0], steps.cumsum()])
        self._remainder = positions[-1] - _round_half_up(positions[-1])
        return positions

    def _is_stop_contradicted(self, pixels: Pixels, is_stopped: bool) -> bool:
        """A speed that is stuck at zero would otherwise discard the strip without a trace."""
        previous, self._stopped_frame = self._stopped_frame, pixels if is_stopped else None
        if is_stopped and shows_motion(previous, pixels):
            self._motion_frame_count += 1
        else:  # On a smooth surface, a single frame may show no motion.
            self._motion_frame_count = self._motion_frame_count // 2 if is_stopped else 0
        return (
            self._motion_frame_count >= _MIN_MOTION_FRAMES
            and self._motion_frame_count * len(pixels) * self._row_seconds >= _MIN_MOTION_SECONDS
        )

    def _find_repeated_runs(self, pixels: Pixels, positions: Array) -> list[RepeatedRun]:
        """Rows repeat without a fault where the strip barely moves, or is about to stop."""
        runs = self._repeat_detector.find_runs(pixels)
        carried_length, self._repeated_length = self._repeated_length, 0.0
        if not runs:
            return []
        start_time = self._clock.time - len(pixels) * self._row_seconds - _STANDSTILL_MARGIN_SECONDS
        times = np.linspace(start_time, self._clock.time + _STANDSTILL_MARGIN_SECONDS, 64)
        if (self._history.compute_speeds(times) == 0).any():
            return []
        faults = []
        for start, end, reason in runs:
            length = positions[end] - positions[start]
            if start <= _RUN_ADJACENCY_ROWS:
                length += carried_length
            if end >= len(pixels) - _RUN_ADJACENCY_ROWS:
                self._repeated_length = max(self._repeated_length, length)
            rows = _round_half_up(positions[start]), _round_half_up(positions[end])
            if length >= _MIN_REPEATED_ROWS and rows[1] > rows[0]:
                faults.append((*rows, reason))
        return faults


def _round_half_up(position: float) -> int:
    return math.floor(position + 0.5)
