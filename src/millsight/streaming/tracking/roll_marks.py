"""Detecting a damaged roll while the strip runs, and following its marks across coils.

Each new defect is tested as the latest mark of a series in its lane. Positions count along the
whole run, so a series may begin in one coil and be confirmed in the next.
"""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from millsight.core.coil_details import RollEntry
from millsight.core.coils import CoilDefect, get_units
from millsight.core.line_records import AlarmKind, generate_key
from millsight.grading.periodic import MIN_MARK_COUNT, find_fitting_rolls, get_search_limits
from millsight.streaming.alarms import AlarmRegistry

_LANE_HISTORY_COUNT = 48
_NEIGHBOUR_COUNT = 4
_MAX_TURNS_BETWEEN_MARKS = 5
_MAX_COUNTED_MARKS = 16
_MAX_CHANCE_PROBABILITY = 3e-7
# A lane without other defects is assumed to have this many over the length of the series.
_PRIOR_DEFECT_COUNT = 0.1
_MAX_PITCH_M = 30
_CLEAR_AFTER_TURNS = 15
_SAME_PITCH_TOLERANCE = 0.01
# Between coils, the strip's position on the roll changes by more than within one.
_COIL_CHANGE_LANE_COUNT = 3
_MAX_LISTED_COILS = 100
_MAX_SERIES_COUNT = 20


class _Mark(NamedTuple):
    position: float
    from_centre: float
    from_edge: float
    coil_name: str


@dataclass(slots=True)
class _Series:
    face: str
    label: str
    pitch: float
    last_mark: _Mark
    mark_count: int
    coil_names: list[str]
    """The first coil, and the latest ones."""
    coil_count: int
    key: str = field(default_factory=generate_key)


class _Candidate(NamedTuple):
    probability: float
    pitch: float
    indices: list[int]
    """Of its earlier marks, latest first."""


class RollMarkMonitor:
    def __init__(self, alarms: AlarmRegistry, rolls: Sequence[RollEntry], is_metric: bool) -> None:
        """Raise `alarms` that name `rolls`, as in a coil's details. Units follow `is_metric`."""
        self._alarms, self._rolls, self._is_metric = alarms, rolls, is_metric
        self._limits = get_search_limits(is_metric)
        self._max_pitch = _MAX_PITCH_M if is_metric else math.inf
        self._lanes: defaultdict[tuple[str, int], deque[_Mark]] = defaultdict(
            lambda: deque(maxlen=_LANE_HISTORY_COUNT)
        )
        """By face and lane: the latest defects in it and in the two lanes beside it."""
        self._series: list[_Series] = []

    def add_defect(self, defect: CoilDefect, coil_name: str, head_position: float) -> None:
        """Add `defect` of the coil `coil_name`, whose head is at `head_position` of the run."""
        from_edge, lane_width = sum(defect.across) / 2, self._limits.lane_width
        position = head_position + sum(defect.along) / 2
        mark = _Mark(position, from_edge - defect.strip_width / 2, from_edge, coil_name)
        lane = math.floor(mark.from_centre / lane_width)
        neighbours = [
            other
            for other in self._lanes[defect.face, lane]
            if abs(other.from_centre - mark.from_centre) <= lane_width
        ]
        # One mark may be reported twice, under two classes.
        if any(abs(other.position - position) <= self._limits.jitter for other in neighbours[-2:]):
            return
        for index in (lane - 1, lane, lane + 1):
            self._lanes[defect.face, index].append(mark)
        for series in self._series:
            if series.face == defect.face and self._continues_series(series, mark, neighbours):
                self._add_mark(series, mark)
                return
        if len(neighbours) >= MIN_MARK_COUNT - 1 and len(self._series) < _MAX_SERIES_COUNT:
            earlier = sorted(other for other in neighbours if other.position < position)
            min_pitch = max(self._limits.min_pitch, 3 * (defect.along[1] - defect.along[0]))
            positions = [other.position for other in earlier]
            if candidate := self._find_series(positions, position, min_pitch):
                marks = [earlier[index] for index in reversed(candidate.indices)]
                self._start_series(defect, candidate.pitch, [*marks, mark])

    def advance(self, face: str, position: float) -> None:
        """Clear the alarms of `face` whose marks have ceased before `position` of the run."""
        for series in list(self._series):
            turn_count = (position - series.last_mark.position) / series.pitch
            if series.face == face and turn_count > _CLEAR_AFTER_TURNS:
                self._series.remove(series)
                self._alarms.set_alarm(AlarmKind.ROLL_MARK, series.key, None)

    def _is_in_lane(self, last: _Mark, mark: _Mark) -> bool:
        width = self._limits.lane_width
        if mark.coil_name == last.coil_name:
            return abs(mark.from_centre - last.from_centre) <= width
        shift = min(abs(mark.from_centre - last.from_centre), abs(mark.from_edge - last.from_edge))
        return shift <= _COIL_CHANGE_LANE_COUNT * width

    def _continues_series(self, series: _Series, mark: _Mark, neighbours: list[_Mark]) -> bool:
        if not self._is_in_lane(series.last_mark, mark):
            return False
        tolerance = self._limits.get_tolerance(series.pitch)
        distance = mark.position - series.last_mark.position
        turn_count = round(distance / series.pitch)
        error = abs(distance - turn_count * series.pitch)
        if 0 < turn_count <= _CLEAR_AFTER_TURNS and error <= tolerance * math.sqrt(turn_count):
            return True
        # The roll turns on between two coils, so the phase may change.
        return mark.coil_name != series.last_mark.coil_name and any(
            abs(mark.position - other.position - series.pitch) <= tolerance for other in neighbours
        )

    def _find_series(
        self, positions: list[float], position: float, min_pitch: float
    ) -> _Candidate | None:
        """Return the least probable series of sorted `positions` that ends at `position`."""
        best = None
        first_index = max(len(positions) - _NEIGHBOUR_COUNT, MIN_MARK_COUNT - 2)
        for index in range(first_index, len(positions)):
            for turn_count in range(1, _MAX_TURNS_BETWEEN_MARKS + 1):
                if min_pitch <= (position - positions[index]) / turn_count <= self._max_pitch:
                    candidate = self._extend_series(positions, position, index, turn_count)
                    if candidate and (not best or candidate < best):
                        best = candidate
        return best if best and best.probability <= _MAX_CHANCE_PROBABILITY else None

    def _extend_series(
        self, positions: list[float], position: float, index: int, turn_count: int
    ) -> _Candidate | None:
        """Collect earlier marks, given that the one at `index` is `turn_count` turns back."""
        pitch, indices, divisor = (position - positions[index]) / turn_count, [index], turn_count
        tolerance, step = self._limits.get_tolerance(pitch), 1
        while index and step <= _MAX_TURNS_BETWEEN_MARKS and len(indices) < _MAX_COUNTED_MARKS:
            expected = positions[index] - step * pitch
            nearest = bisect_left(positions, expected - tolerance, 0, index)
            if nearest < index and positions[nearest] <= expected + tolerance:
                index, turn_count = nearest, turn_count + step
                divisor, step = math.gcd(divisor, step), 1
                pitch = (position - positions[index]) / turn_count
                indices.append(index)
            else:
                step += 1
        hit_count = len(indices) - 1  # The two latest marks fit by definition.
        # With a common divisor, the series is also found at a multiple of this pitch.
        if hit_count < MIN_MARK_COUNT - 2 or divisor > 1:
            return None
        other_count = len(positions) - len(indices)
        density = max(
            (other_count - index + _PRIOR_DEFECT_COUNT) / (position - positions[index]),
            other_count / (position - positions[0]),
        )
        hit_probability = -math.expm1(-2 * tolerance * density)
        probability = math.comb(turn_count - 1, hit_count) * hit_probability**hit_count
        return _Candidate(probability, pitch, indices)

    def _start_series(self, defect: CoilDefect, pitch: float, marks: list[_Mark]) -> None:
        for series in self._series:
            is_same_pitch = abs(pitch / series.pitch - 1) < _SAME_PITCH_TOLERANCE
            is_same_lane = series.face == defect.face and self._is_in_lane(
                series.last_mark, marks[-1]
            )
            if is_same_pitch and is_same_lane:
                self._add_mark(series, marks[-1])
                return
        names = list(dict.fromkeys(mark.coil_name for mark in marks))
        series = _Series(defect.face, defect.label, pitch, marks[-1], len(marks), names, len(names))
        self._series.append(series)
        self._report_series(series)

    def _add_mark(self, series: _Series, mark: _Mark) -> None:
        series.last_mark, series.mark_count = mark, series.mark_count + 1
        if mark.coil_name != series.coil_names[-1]:
            series.coil_names.append(mark.coil_name)
            series.coil_count += 1
            del series.coil_names[1 : 1 - _MAX_LISTED_COILS]
            self._report_series(series)

    def _report_series(self, series: _Series) -> None:
        pitch = round(series.pitch * (1000 if self._is_metric else 1), 1)
        across, unit = round(series.last_mark.from_edge, 1), get_units(self._is_metric)["across"]
        rolls = find_fitting_rolls(self._rolls, series.face, pitch)
        coils = f"coil {series.coil_names[0]}"
        if series.coil_count > 1:
            coils = f"{series.coil_count} coils, {series.coil_names[0]} to {series.coil_names[-1]}"
        text = (
            f"roll marks{' from ' if rolls else ''}{' or '.join(rolls)}: {series.label} every "
            f"{pitch:,g} {unit} on the {series.face} face, {across:,.0f} {unit} from the edge, "
            f"on {coils}"
        )
        details = {
            "rolls": rolls,
            "face": series.face,
            "label": series.label,
            "pitch": pitch,
            "across": across,
            "marks": series.mark_count,
            "coils": list(series.coil_names),
        }
        self._alarms.set_alarm(AlarmKind.ROLL_MARK, series.key, text, details)
