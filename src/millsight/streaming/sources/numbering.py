"""Finding the frame counter in file names, and the frames that it skips.

Each number in a name is a field, identified by the text before it. The counter is the field that
rises most regularly from file to file. Dates, times and hashes are not counters. Names without a
counter are checked by their timestamps.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from millsight.streaming.sources.base import DroppedFrames
from millsight.streaming.sources.timestamps import MAX_MISSING_FRAMES, TimestampGapDetector

_DATE = r"(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:[0-2]\d|3[01])"
_HOURS, _SIXTY = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
_FRACTION = r"(?:[-_.,](?P<fraction>\d{3}|\d{6})(?!\d))?"
_HASH = re.compile(
    r"""(?<![a-z0-9])
    (?: [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} | (?=[a-f]*\d+[a-f])[0-9a-f]{8,} )
    (?![a-z0-9])""",
    re.VERBOSE,
)
_TIME_IN_DATE_DIRECTORY = re.compile(rf"(?P<date>{_DATE})/\d{{6}}[-_.,](?:\d{{3}}){{1,2}}\.\w+$")
_DIGITS = re.compile(r"\d+")
_TOKEN = re.compile(
    rf"""(?: (?P<date>{_DATE})[-_t\ ]? | )
      (?: {_HOURS}[-:.h]{_SIXTY}[-:.m]{_SIXTY} | (?(date){_HOURS}_{_SIXTY}_{_SIXTY}|(?!))
        | (?P<clock>(?(date)|(?!00)){_HOURS}{_SIXTY}{_SIXTY}(?:\d{{3}})?)
        | [1-9]\d{{9,}}                                                           # Unix time
      ) (?!\d) {_FRACTION}
    | {_DATE}(?!\d)
    | (?P<number>\d+)""",
    re.VERBOSE,
)
# A common divisor from this size is a deliberate step, such as the rows in a frame.
_MIN_DELIBERATE_STEP = 5
# Steps that are all this large are positions or elapsed times, which jitter.
_MIN_JITTERING_STEP = 8
# A recorder may skip the frames between two coils, but not as few as this.
_MAX_LOST_BETWEEN_COILS = 16


class _FieldValue(int):
    may_be_time = False


class _TimeLikeFieldValue(_FieldValue):
    may_be_time = True


_NUMBER_TYPES = {
    "number": _FieldValue,
    "clock": _TimeLikeFieldValue,
    "fraction": _TimeLikeFieldValue,
}


class NumberingGap(NamedTuple):
    """Missing frames in the previous file's coil, and at the head of the next file's."""

    before_position: DroppedFrames | None
    after_position: DroppedFrames | None = None


@lru_cache(maxsize=16)
def _parse_fields(name: str) -> dict[str, _FieldValue]:
    name = _HASH.sub("*", name.lower())
    return {
        _DIGITS.sub("#", name[: token.end(group)]): number_type(token[group])
        for token in _TOKEN.finditer(name)
        for group, number_type in _NUMBER_TYPES.items()
        if token[group]
    }


@dataclass
class _FieldStatistics:
    steps: Counter[int] = field(default_factory=Counter)
    minimum: float = math.inf
    may_be_time: bool = True

    def count_steps(self, low: float, high: float) -> int:
        return sum(count for step, count in self.steps.items() if low <= step <= high)


class _SequenceCounter:
    """The counter within a sequence of names."""

    def __init__(self) -> None:
        self._fields: defaultdict[str, _FieldStatistics] = defaultdict(_FieldStatistics)
        self._pair_count = 0
        self._keys: list[str] = []
        self._units: dict[str, int] = {}

    def add_pairs(self, pairs: Iterable[tuple[str, str]]) -> None:
        for earlier_name, later_name in pairs:
            self._pair_count += 1
            earlier, later = _parse_fields(earlier_name), _parse_fields(later_name)
            for key in earlier.keys() & later.keys():
                statistics = self._fields[key]
                statistics.steps[later[key] - earlier[key]] += 1
                statistics.may_be_time &= earlier[key].may_be_time and later[key].may_be_time
                statistics.minimum = min(statistics.minimum, earlier[key], later[key])
        self._units = {
            key: _estimate_unit(statistics)
            for key, statistics in self._fields.items()
            if self._is_counter(statistics)
        }
        self._keys = sorted(self._units, key=self._rank_field)

    def _is_counter(self, statistics: _FieldStatistics) -> bool:
        rising_count = statistics.count_steps(1, math.inf)
        if not rising_count or rising_count < 3 * statistics.count_steps(-math.inf, -1) - 1:
            return False
        steps = statistics.steps
        if statistics.may_be_time:
            # A clock repeats its value at a high frame rate, and takes large steps at a low one.
            small_count = statistics.count_steps(1, _MIN_DELIBERATE_STEP - 1)
            return bool(steps[1]) and not steps[0] and 2 * small_count >= steps.total()
        return 2 * steps[1] >= steps.total() or 3 * rising_count >= self._pair_count

    def _rank_field(self, key: str) -> tuple[bool, int, int, int]:
        rising_count = self._fields[key].count_steps(1, math.inf)
        return self.may_be_time(key), -rising_count, self._units[key], len(key)

    def find_key(self, earlier_name: str, later_name: str) -> str | None:
        earlier, later = _parse_fields(earlier_name), _parse_fields(later_name)
        return next((key for key in self._keys if key in earlier and key in later), None)

    def may_be_time(self, key: str) -> bool:
        return self._fields[key].may_be_time

    def get_unit(self, key: str) -> int:
        return self._units[key]

    def get_minimum(self, key: str) -> int:
        return int(self._fields[key].minimum)

    def has_unique_numbers(self, key: str) -> bool:
        steps = self._fields[key].steps
        return 3 * steps[0] < steps.total()


def _estimate_unit(statistics: _FieldStatistics) -> int:
    """Return the step between two frames that follow each other."""
    steps = [step for step in statistics.steps if step > 0]
    if (divisor := math.gcd(*steps)) >= _MIN_DELIBERATE_STEP:
        return divisor
    return min(steps) if min(steps) >= _MIN_JITTERING_STEP else 1


def _count_skipped(step: int, unit: int) -> int:
    return min(max(round(step / unit) - 1, 0), MAX_MISSING_FRAMES)


def _make_boundary_gap(reason: str) -> NumberingGap:
    """Frames that are missing between two coils may belong to either."""
    gap = DroppedFrames(reason, row_count=1, length_known=False)
    return NumberingGap(gap, gap)


def _split_path(file: str) -> tuple[str, str]:
    directory, _, name = file.rpartition("/")
    stem = name.rpartition(".")[0]
    if match := _TIME_IN_DATE_DIRECTORY.search(file):
        # Without its date, a time just after midnight would read as a zero-padded counter.
        stem = f"{match['date']}_{stem}"
    return directory, stem


class FrameNumbering:
    """With `has_coil_directories`, each top-level directory or file is a coil of its own."""

    def __init__(self, has_coil_directories: bool) -> None:
        self._has_coil_directories = has_coil_directories
        self._frames, self._directories = _SequenceCounter(), _SequenceCounter()
        self._final_fields: dict[str, dict[str, _FieldValue]] = {}
        """Of the last file in each directory."""
        self._is_continuous_across_coils = False
        self._timestamps = TimestampGapDetector(self._is_same_coil)
        self._largest_accepted_steps: dict[str, tuple[int, int | None]] = {}
        """Each with the number after which it was reported as a gap, if it was."""

    def add_files(self, files: Sequence[str], known_files: Set[str]) -> None:
        """Learn from the listing `files`, of which `known_files` were in the previous one."""
        self._timestamps.set_files(files)
        frame_pairs, directory_pairs = [], []
        for previous, file in pairwise(files):
            if file in known_files:
                continue
            (previous_directory, previous_name), (directory, name) = map(
                _split_path, (previous, file)
            )
            is_same_coil = self._is_same_coil(previous, file)
            if previous_directory != directory and is_same_coil:
                directory_pairs.append((previous_directory, directory))
            if previous_directory == directory and is_same_coil:
                frame_pairs.append((previous_name, name))
        if files and not frame_pairs:  # Each frame may have a directory of its own.
            frame_pairs = [
                (_split_path(previous)[1], _split_path(file)[1])
                for previous, file in pairwise(files)
                if not known_files and self._is_same_coil(previous, file)
            ]
        final_files = {file.rpartition("/")[0]: file for file in files}
        self._final_fields = {
            directory: _parse_fields(_split_path(file)[1])
            for directory, file in final_files.items()
        }
        self._frames.add_pairs(frame_pairs)
        self._directories.add_pairs(directory_pairs)

    def find_gap(self, previous: str, file: str) -> NumberingGap | None:
        """Return what is missing between `previous` and `file`, which are adjacent in order."""
        if not previous or (self._has_coil_directories and "/" not in file):
            return None
        (previous_directory, previous_name), (directory, name) = map(_split_path, (previous, file))
        reason = f"frames are missing before {file}"
        is_same_coil = self._is_same_coil(previous, file)
        if key := self._frames.find_key(previous_name, name):
            previous_number, number = _parse_fields(previous_name)[key], _parse_fields(name)[key]
            step = number - previous_number
            if step > 0 and is_same_coil:
                return self._check_step(key, previous_number, step, reason)
            if step > 0:
                return self._check_coil_boundary(key, step, reason)
            if previous_directory == directory and not step:
                if not self._frames.has_unique_numbers(key):
                    return None
                return NumberingGap(DroppedFrames(f"{file} repeats a frame number", row_count=1))
            if self._frames.may_be_time(key):
                return None
            # The counter has restarted.
            unit, minimum = self._frames.get_unit(key), self._frames.get_minimum(key)
            count = _count_skipped(number - minimum + unit, unit) if minimum <= unit else 0
            if not is_same_coil:
                return NumberingGap(None, DroppedFrames(reason, count)) if count else None
            if count := count + self._count_missing_at_directory_end(key, previous_number):
                return NumberingGap(DroppedFrames(reason, count))
        if is_same_coil and (count := self._count_missing_directories(previous, file)):
            return NumberingGap(DroppedFrames(reason, count, length_known=False))
        return None if key else self._check_timestamps(previous, file)

    def find_final_gap(self) -> DroppedFrames | None:
        """Return a gap that only the end of the source reveals."""
        return self._timestamps.find_final_gap()

    def _check_timestamps(self, previous: str, file: str) -> NumberingGap | None:
        if not (gap := self._timestamps.find_gap(previous, file)):
            return None
        if self._is_same_coil(previous, file):
            return NumberingGap(gap)
        if gap.frame_count > _MAX_LOST_BETWEEN_COILS:
            return None
        return _make_boundary_gap(gap.reason)

    def _is_same_coil(self, previous: str, file: str) -> bool:
        if not self._has_coil_directories:
            return True
        return previous.partition("/")[0] == file.partition("/")[0]

    def _check_step(
        self, key: str, previous_number: int, step: int, reason: str
    ) -> NumberingGap | None:
        unit = self._frames.get_unit(key)
        if self._frames.may_be_time(key) and previous_number % 100 == 59 and step in (41, 4041):
            return None  # HHMMSS at one frame a second.
        if count := _count_skipped(step, unit):
            return NumberingGap(DroppedFrames(reason, count))
        # In a growing directory, the first steps may have been mistaken for the unit.
        largest_step, number = self._largest_accepted_steps.get(key, (0, None))
        if (count := _count_skipped(largest_step, unit)) and number in (None, previous_number):
            self._largest_accepted_steps[key] = largest_step, previous_number
            return NumberingGap(DroppedFrames(reason, count))
        if step > largest_step:
            self._largest_accepted_steps[key] = step, None
        return None

    def _check_coil_boundary(self, key: str, step: int, reason: str) -> NumberingGap | None:
        count = _count_skipped(step, self._frames.get_unit(key))
        self._is_continuous_across_coils |= not count
        if count and (count <= _MAX_LOST_BETWEEN_COILS or self._is_continuous_across_coils):
            return _make_boundary_gap(reason)
        return None

    def _count_missing_at_directory_end(self, key: str, final_number: int) -> int:
        """Compare with the other directories, if a recorder fills each to the same size."""
        finals = [int(fields[key]) for fields in self._final_fields.values() if key in fields]
        maximum, unit = max([final_number, *finals]), self._frames.get_unit(key)
        size = (maximum - self._frames.get_minimum(key)) // unit + 1
        if size % 100 == 0 or finals.count(maximum) >= max(2, len(finals) / 2):
            return _count_skipped(maximum - final_number + unit, unit)
        return 0

    def _count_missing_directories(self, previous: str, file: str) -> int:
        (previous_directory, previous_name), (directory, name) = map(_split_path, (previous, file))
        key = self._directories.find_key(previous_directory, directory)
        # Directories that do not count from 0 or 1 may be named after hours or days.
        if not key or (self._directories.get_minimum(key) > 1 and name != previous_name):
            return 0
        step = _parse_fields(directory)[key] - _parse_fields(previous_directory)[key]
        return _count_skipped(step, self._directories.get_unit(key))
