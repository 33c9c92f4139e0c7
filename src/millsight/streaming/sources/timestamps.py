"""Detection of lost frames from the timestamps in file names that have no frame counter.

Each interval between two frames is compared with the period of its neighbours, so the strip's
speed may change gradually. An interval that does not fit is a gap, of known length or not.
"""

import re
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from itertools import pairwise
from statistics import fmean, median_low
from typing import NamedTuple

from millsight.streaming.sources.base import DroppedFrames

MAX_MISSING_FRAMES = 10_000
_NANOSECONDS = 10**9
_DAY_NANOSECONDS = 86_400 * _NANOSECONDS
_TIMESTAMP = re.compile(
    r"""(?<!\d)
    (?: (?: (?P<year>(?:19|20)\d\d) [-_.]? (?P<month>0[1-9]|1[0-2]) [-_.]? (?P<day>[0-2]\d|3[01])
            [-_t/\ ]? )?
        (?P<hour>[01]\d|2[0-3]) (?P<separator>(?(year)[-:._h]|[-:.h]))?
        (?P<minute>[0-5]\d) (?(separator)[-:._m]) (?P<second>[0-5]\d)
        (?P<joined_fraction>(?(year)\d{1,9}|\d{3}))?
      | (?P<ticks>[1-9]\d{9,})
    ) (?!\d) (?: [-_.,] (?P<fraction>(?<=[.,])\d{1,9}|(?:\d{3}){1,3}) (?!\d) )?""",
    re.VERBOSE,
)
_NEIGHBOUR_COUNT = 8
# The range of an interval without a lost frame, in periods.
_MIN_RATIO, _MAX_RATIO = 0.6, 1.5
_MAX_PERIOD_ERROR = 0.25


class _Timestamp(NamedTuple):
    value: int
    """In nanoseconds; or for a plain number, such as Unix time, in billionths of its unit."""
    is_time_of_day: bool


class _AcceptedInterval(NamedTuple):
    file: str
    length: int
    is_verified: bool


@lru_cache(maxsize=4 * _NEIGHBOUR_COUNT)
def _parse_timestamps(file: str) -> list[_Timestamp]:
    timestamps = []
    for match in _TIMESTAMP.finditer(file.lower()):
        if match["ticks"]:
            seconds = int(match["ticks"])
        else:
            seconds = 3600 * int(match["hour"]) + 60 * int(match["minute"]) + int(match["second"])
        if match["year"]:
            month_start = date(int(match["year"]), int(match["month"]), 1)
            seconds += 86_400 * (month_start.toordinal() + int(match["day"]))
        fraction = match["joined_fraction"] or match["fraction"] or ""
        value = seconds * _NANOSECONDS + int(fraction.ljust(9, "0"))
        timestamps.append(_Timestamp(value, not match["ticks"] and not match["year"]))
    return timestamps


@lru_cache(maxsize=4 * _NEIGHBOUR_COUNT)
def _compute_interval(previous_file: str, file: str) -> int | None:
    """Return the change of the last timestamp that differs, or None if there is no timestamp."""
    earlier, later = _parse_timestamps(previous_file), _parse_timestamps(file)
    if not earlier or len(earlier) != len(later):
        return None
    for start, end in zip(reversed(earlier), reversed(later), strict=True):
        if interval := end.value - start.value:
            return interval % _DAY_NANOSECONDS if end.is_time_of_day else interval
    return 0


def _estimate_period(intervals: Sequence[int]) -> float:
    """Average the intervals near the median, since a clock's resolution may be coarse."""
    positive = [interval for interval in intervals if interval > 0]
    if not positive:
        return 0
    median = median_low(positive)
    return fmean([interval for interval in positive if _MIN_RATIO < interval / median < 1.7])


def _check_interval(interval: int, period: float, file: str) -> DroppedFrames | None:
    ratio = interval / period
    if ratio >= _MAX_RATIO:
        return DroppedFrames(
            f"frames are missing before {file}",
            frame_count=min(round(ratio) - 1, MAX_MISSING_FRAMES),
            length_known=abs(ratio - round(ratio)) <= _MAX_PERIOD_ERROR,
        )
    return _make_unverifiable_gap(file) if ratio <= _MIN_RATIO else None


def _make_unverifiable_gap(file: str) -> DroppedFrames:
    reason = f"frames may be missing before {file}: the times in the names have no regular period"
    return DroppedFrames(reason, row_count=1, length_known=False)


class TimestampGapDetector:
    """`is_same_coil` tells whether two files belong to one coil."""

    def __init__(self, is_same_coil: Callable[[str, str], bool]) -> None:
        self._is_same_coil = is_same_coil
        self._files: Sequence[str] = ()
        self._indices: dict[str, int] | None = None
        self._accepted: _AcceptedInterval | None = None

    def set_files(self, files: Sequence[str]) -> None:
        """Use `files`, the current directory listing, to estimate periods."""
        self._files, self._indices = files, None

    def find_gap(self, previous_file: str, file: str) -> DroppedFrames | None:
        """Return what is missing between `previous_file` and `file`. The call may be repeated."""
        interval, accepted = _compute_interval(previous_file, file), self._accepted
        if interval is None or not self._files or (accepted and accepted.file == file):
            return None
        if accepted and accepted.file != previous_file:
            accepted = None
        neighbours = self._list_neighbour_intervals(file)
        if not neighbours and accepted:
            neighbours = [accepted.length]  # The files that were read have been deleted.
        period = _estimate_period(neighbours)
        if not self._is_same_coil(previous_file, file):
            return _check_interval(interval, period, file) if 0 < period < interval else None
        if period:
            if gap := _check_interval(interval, period, file):
                return gap
            # In a growing directory, the previous interval was accepted with fewer neighbours.
            if accepted and accepted.length > _MAX_RATIO * max(period, interval):
                return _make_unverifiable_gap(file)
        self._accepted = _AcceptedInterval(file, interval, is_verified=bool(period) or not interval)
        return None

    def find_final_gap(self) -> DroppedFrames | None:
        """At the end of the source, report a last interval that no other could be compared with."""
        if self._accepted and not self._accepted.is_verified:
            return _make_unverifiable_gap(self._accepted.file)
        return None

    def _list_neighbour_intervals(self, file: str) -> list[int]:
        """Return the intervals around `file`: those of its own coil, if there are any."""
        if self._indices is None:
            self._indices = {name: index for index, name in enumerate(self._files)}
        if (index := self._indices.get(file)) is None:
            return []
        files = self._files[max(index - _NEIGHBOUR_COUNT - 1, 0) : index + _NEIGHBOUR_COUNT + 1]
        coil_intervals: list[int] = []
        other_intervals: list[int] = []
        for earlier, later in pairwise(files):
            interval = _compute_interval(earlier, later)
            if interval is not None and later != file and self._is_same_coil(earlier, later):
                is_same_coil = self._is_same_coil(later, file)
                (coil_intervals if is_same_coil else other_intervals).append(interval)
        return coil_intervals or other_intervals
