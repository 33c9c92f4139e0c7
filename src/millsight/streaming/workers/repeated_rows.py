"""Detection of rows that a camera delivered before: frozen frames, stale buffers, stuck rows.

Sensor noise makes every real row unique, so an exact repeat is a fault. Every fourth row is
reduced to a signature of 64 bytes, which finds any repeat of 8 rows or more. Featureless rows,
such as black or saturated ones, are exempt.
"""

from collections.abc import Iterator

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import ReasonCode
from millsight.imaging.stuck_rows import (
    ROW_STEP,
    STUCK_REASON,
    confirm_stuck_rows,
    expand_to_rows,
    find_true_runs,
)
from millsight.streaming.messages import InspectionGap, WindowResult

HISTORY_FRAME_COUNT = 64
_WORD_COUNT = _WORD_BYTES = 8
_MIN_STALE_SAMPLES = 2
# Differences between adjacent sampled bytes, per required sample, that rule out a chance match.
_MIN_CHANGE_COUNT = 24
_WEIGHTS = np.random.default_rng(0).integers(0, 2**63, _WORD_COUNT, np.uint64) * np.uint64(2) + 1
_STALE_REASON = "the camera repeated an earlier frame"

RepeatedRun = tuple[int, int, str]
"""Its first row, its end row, and the reason to report."""


class RepeatedRowDetector:
    def __init__(self) -> None:
        self._history = np.zeros((HISTORY_FRAME_COUNT, 0), np.uint64)
        self._frame_count = 0
        self._runs: list[RepeatedRun] = []

    def add_frame(
        self, pixels: Pixels, first_row: int, runs: list[RepeatedRun] | None = None
    ) -> None:
        """Add the frame `pixels`, at `first_row` of the source, with its `runs` if known."""
        for start, end, reason in self.find_runs(pixels) if runs is None else runs:
            self._runs.append((first_row + start, first_row + end, reason))

    def find_runs(self, pixels: Pixels) -> list[RepeatedRun]:
        """Return the repeats in the next frame, whose `pixels` are C-contiguous."""
        row_bytes = pixels.size // len(pixels)
        if row_bytes < _WORD_COUNT * _WORD_BYTES:
            return []
        sample_count, step = -(-len(pixels) // ROW_STEP), row_bytes // _WORD_COUNT
        offset, strides = (step - _WORD_BYTES) // 2, (ROW_STEP * row_bytes, step)
        words: Array = np.ndarray((sample_count, _WORD_COUNT), np.uint64, pixels, offset, strides)
        signatures = words @ _WEIGHTS
        if (growth := sample_count - self._history.shape[1]) > 0:
            self._history = np.pad(self._history, ((0, 0), (0, growth)))
        is_stale = self._history[:, :sample_count] == signatures
        is_stuck = signatures[1:] == signatures[:-1]
        self._history[self._frame_count % HISTORY_FRAME_COUNT, :sample_count] = signatures
        self._frame_count += 1
        runs: list[RepeatedRun] = []
        if np.count_nonzero(is_stale):
            runs += _find_stale_runs(is_stale.any(axis=0), words, signatures, len(pixels))
        if np.count_nonzero(is_stuck):
            runs += [(*rows, STUCK_REASON) for rows in confirm_stuck_rows(is_stuck, pixels)]
        return runs

    def take_gaps(self, first_row: int, end_row: int, window_row: int) -> list[InspectionGap]:
        """Return repeats in rows `window_row` to `end_row`, counted from `first_row`."""
        self._runs = [run for run in self._runs if run[1] > window_row]
        return [
            InspectionGap(
                fault=AlarmKind.FROZEN,
                code=ReasonCode.REPEATED_ROWS,
                reason=reason,
                rows=(start - first_row, min(end, end_row) - first_row),
            )
            for start, end, reason in self._runs
            if start < end_row
        ]


def discard_repeated_fragments(result: WindowResult) -> None:
    """Remove the fragments of `result` within repeated rows, which are not on the strip there."""
    spans: list[tuple[float, float]] = []
    for start, end in sorted(gap.rows for gap in result.gaps if gap.fault is AlarmKind.FROZEN):
        if spans and start <= spans[-1][1]:
            previous_start, previous_end = spans.pop()
            start, end = previous_start, max(end, previous_end)
        spans.append((start, end))
    for start, end in spans:
        result.fragments = [
            fragment
            for fragment in result.fragments
            if fragment.box[1] < start or fragment.box[3] > end
        ]
    if spans and result.exposures:
        (exposure,) = result.exposures  # A frame with repeated rows is not batched.
        result.exposures = [exposure._replace(fragment_count=len(result.fragments))]


def _find_stale_runs(
    is_stale: Array, words: Array, signatures: Array, row_count: int
) -> Iterator[RepeatedRun]:
    min_sample_count = min(_MIN_STALE_SAMPLES, len(words))
    for start, end in find_true_runs(is_stale, min_sample_count):
        distinct_indices = start + np.unique(signatures[start:end], return_index=True)[1]
        samples = np.ascontiguousarray(words[distinct_indices]).view(np.uint8)
        change_count = np.count_nonzero(np.diff(samples.reshape(-1, _WORD_BYTES)))
        if change_count >= _MIN_CHANGE_COUNT * min_sample_count:
            yield *expand_to_rows(start, end, row_count), _STALE_REASON
