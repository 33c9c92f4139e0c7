"""Detection of defects that repeat at one position across the strip, as a damaged roll leaves them.

Each pair of near neighbours in a lane is a candidate pitch. A candidate is extended from mark to
mark, and accepted only if random defects of the lane's density are very unlikely to align so well.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from millsight.core.arrays import Array
from millsight.core.coil_details import RollEntry
from millsight.core.coil_grading import PeriodicSeries
from millsight.core.coils import Coil, CoilDefect

MIN_MARK_COUNT = 5
_NEIGHBOUR_COUNT = 12
_TRIAL_TURN_COUNT = 10
_MAX_MISSED_TURNS = 12
_PITCH_TOLERANCE = 0.008
_FALSE_POSITIVE_RATE = 1e-3
"""The probability that a coil of random defects shows a series."""
_MAX_CANDIDATE_COUNT = 20
_ROLL_TOLERANCE = 0.02


_Pitch = TypeVar("_Pitch", Array, float)


class SearchLimits(NamedTuple):
    """In the units of a coil: `lane_width` across it, and the others along it."""

    lane_width: float
    jitter: float
    min_pitch: float

    def get_tolerance(self, pitch: _Pitch) -> _Pitch:
        """Return how far a mark at this `pitch` may lie from its expected position."""
        return self.jitter + _PITCH_TOLERANCE * pitch


_METRIC_LIMITS = SearchLimits(lane_width=8, jitter=0.002, min_pitch=0.06)
_PIXEL_LIMITS = SearchLimits(lane_width=40, jitter=10, min_pitch=100)


class _CandidateSeries(NamedTuple):
    negative_log_probability: float
    pitch: float
    turn_count: int
    indices: Array


def get_search_limits(is_metric: bool) -> SearchLimits:
    """Return the limits for a coil that `is_metric`, or is measured in pixels."""
    return _METRIC_LIMITS if is_metric else _PIXEL_LIMITS


def find_fitting_rolls(rolls: Sequence[RollEntry], face: str, pitch_mm: float) -> list[str]:
    """Return the names of the `rolls` that can mark `face` at `pitch_mm`, best first."""
    pitch_errors = {}
    for roll in rolls:
        error = abs(pitch_mm / roll["pitch_mm"] - 1)
        if roll.get("face") in (None, face) and error <= roll.get("tolerance", _ROLL_TOLERANCE):
            pitch_errors[roll["name"]] = error
    return sorted(pitch_errors, key=pitch_errors.__getitem__)


def find_periodic_series(coil: Coil) -> list[PeriodicSeries]:
    """Return the periodic series among the defects of `coil`, each with the rolls that fit it."""
    limits = get_search_limits(coil.metric)
    all_series = []
    for face in coil.faces:
        defects = [defect for defect in coil.defects if defect.face == face]
        if len(defects) < MIN_MARK_COUNT:
            continue
        defects.sort(key=lambda defect: sum(defect.along))
        along = np.array([defect.along for defect in defects])
        positions, lengths = along.mean(axis=1), along[:, 1] - along[:, 0]
        lateral_positions = np.array([defect.across for defect in defects]).mean(axis=1)
        candidates = _search_lanes(positions, lateral_positions, lengths, limits)
        for series in _merge_candidates(candidates, positions, lateral_positions, limits):
            all_series.append(_describe_series(coil, defects, series))
    return all_series


def _search_lanes(
    positions: Array, lateral_positions: Array, lengths: Array, limits: SearchLimits
) -> list[_CandidateSeries]:
    """Find the significant series in each pair of adjacent lanes. `positions` is sorted."""
    min_significance = math.log(2 * _NEIGHBOUR_COUNT * len(positions) / _FALSE_POSITIVE_RATE)
    lanes = np.floor(lateral_positions / limits.lane_width)
    candidates = []
    for lane in np.unique(lanes):
        indices = np.flatnonzero((lanes == lane) | (lanes == lane + 1))
        # One mark may be reported twice, under two classes.
        indices = indices[np.diff(positions[indices], prepend=-np.inf) > limits.jitter]
        while len(indices) >= MIN_MARK_COUNT:
            best = _find_best_series(positions[indices], lengths[indices], limits)
            if best is None or best.negative_log_probability < min_significance:
                break
            candidates.append(best._replace(indices=indices[best.indices]))
            indices = np.delete(indices, best.indices)
    return candidates


def _merge_candidates(
    candidates: list[_CandidateSeries],
    positions: Array,
    lateral_positions: Array,
    limits: SearchLimits,
) -> list[_CandidateSeries]:
    """Lanes overlap, and a series is split where many consecutive marks are missing."""
    merged: list[_CandidateSeries] = []
    is_assigned = np.zeros(len(positions), bool)
    for series in sorted(candidates, key=lambda series: -series.negative_log_probability):
        new_indices = series.indices[~is_assigned[series.indices]]
        is_assigned[new_indices] = True
        lateral_position = np.median(lateral_positions[series.indices])
        for index, other in enumerate(merged):
            lateral_distance = abs(np.median(lateral_positions[other.indices]) - lateral_position)
            if lateral_distance < limits.lane_width and _is_same_pitch(series.pitch, other.pitch):
                indices = np.union1d(other.indices, new_indices)
                turn_count = round(np.ptp(positions[indices]) / other.pitch)
                merged[index] = other._replace(indices=indices, turn_count=turn_count)
                break
        else:
            if 2 * len(new_indices) > len(series.indices):
                merged.append(series)
    return merged


def _is_same_pitch(pitch: float, reference: float) -> bool:
    return abs(pitch / reference - 1) < _PITCH_TOLERANCE


def _find_nearest_indices(positions: Array, targets: Array) -> Array:
    following = positions[1:-1].searchsorted(targets) + 1
    is_previous_nearer = targets - positions[following - 1] < positions[following] - targets
    return following - is_previous_nearer


def _find_best_series(
    positions: Array, lengths: Array, limits: SearchLimits
) -> _CandidateSeries | None:
    first = np.repeat(np.arange(len(positions)), _NEIGHBOUR_COUNT)
    second = first + np.tile(np.arange(1, _NEIGHBOUR_COUNT + 1), len(positions))
    is_in_range = second < len(positions)
    first, second = first[is_in_range], second[is_in_range]
    pitches = positions[second] - positions[first]
    # The fragments of one long scratch are not a series.
    max_lengths = np.maximum(lengths[first], lengths[second])
    is_usable = (pitches >= limits.min_pitch) & (pitches > 3 * max_lengths)
    first, pitches = first[is_usable], pitches[is_usable]
    scores = _score_candidates(positions, first, pitches, limits)
    best_indices = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATE_COUNT]
    extended: list[_CandidateSeries] = []
    for index in best_indices[scores[best_indices] > 0]:
        start, pitch = first[index], pitches[index]
        if not any(_is_same_pitch(pitch, s.pitch) and start in s.indices for s in extended):
            extended.append(_extend_series(positions, start, pitch, limits))
    return max(extended, key=lambda series: series.negative_log_probability, default=None)


def _score_candidates(
    positions: Array, start_indices: Array, pitches: Array, limits: SearchLimits
) -> Array:
    """Score each candidate by the marks in its next `_TRIAL_TURN_COUNT` turns."""
    tolerances, hit_counts = limits.get_tolerance(pitches), np.zeros(len(pitches))
    expected = positions[start_indices] + pitches
    for _ in range(_TRIAL_TURN_COUNT):
        expected += pitches
        nearest = positions[_find_nearest_indices(positions, expected)]
        is_hit = abs(nearest - expected) <= tolerances
        hit_counts += is_hit
        expected[is_hit] = nearest[is_hit]
    spanned_counts = np.searchsorted(positions, expected + tolerances) - start_indices
    spanned_lengths = pitches * (_TRIAL_TURN_COUNT + 1)
    hit_probabilities = -np.expm1(-spanned_counts * 2 * tolerances / spanned_lengths)
    scores = -hit_counts * np.log(hit_probabilities)
    return np.where(hit_counts >= MIN_MARK_COUNT - 2, scores, 0)


def _extend_series(
    positions: Array, start_index: int, pitch: float, limits: SearchLimits
) -> _CandidateSeries:
    """Collect marks in both directions, refining `pitch`, and test their significance."""
    tolerance = float(limits.get_tolerance(pitch))
    index_by_turn = {0: start_index}
    min_turn = max_turn = 0
    for step in (1, -1):
        last_hit_turn, turn = 0, step
        while abs(turn - last_hit_turn) <= _MAX_MISSED_TURNS:
            expected = positions[index_by_turn[last_hit_turn]] + (turn - last_hit_turn) * pitch
            nearest_index = int(_find_nearest_indices(positions, expected))
            if abs(positions[nearest_index] - expected) <= tolerance:
                index_by_turn[turn], last_hit_turn = nearest_index, turn
                min_turn, max_turn = min(min_turn, turn), max(max_turn, turn)
                length = positions[index_by_turn[max_turn]] - positions[index_by_turn[min_turn]]
                pitch = length / (max_turn - min_turn)
            turn += step
    indices = np.array(sorted(set(index_by_turn.values())))
    series = _CandidateSeries(0, pitch, max_turn - min_turn, indices)
    hit_count = len(indices) - 2  # The first two marks fit by definition.
    if hit_count < MIN_MARK_COUNT - 2:
        return series
    background_count = indices[-1] - indices[0] + 2 - len(indices)
    density = (background_count + hit_count / 2) / (series.turn_count * pitch)
    hit_probability = -math.expm1(-density * 2 * tolerance)
    if hit_count <= hit_probability * series.turn_count:
        return series
    log_probability = _compute_log_binomial(
        hit_count, series.turn_count - 1, min(hit_probability, 1 - 1e-9)
    )
    return series._replace(negative_log_probability=-log_probability)


def _compute_log_binomial(hit_count: int, trial_count: int, probability: float) -> float:
    miss_count = trial_count - hit_count
    log_combinations = (
        math.lgamma(trial_count + 1) - math.lgamma(hit_count + 1) - math.lgamma(miss_count + 1)
    )
    return (
        log_combinations + hit_count * math.log(probability) + miss_count * math.log1p(-probability)
    )


def _describe_series(
    coil: Coil, defects: Sequence[CoilDefect], series: _CandidateSeries
) -> PeriodicSeries:
    marks = [defects[index] for index in series.indices]
    face, pitch = marks[0].face, float(series.pitch) * (1000 if coil.metric else 1)
    return PeriodicSeries(
        face=face,
        label=Counter(mark.label for mark in marks).most_common(1)[0][0],
        pitch=round(pitch, 1),
        across=round(float(np.median([sum(mark.across) / 2 for mark in marks])), 1),
        along=(marks[0].along[0], marks[-1].along[1]),
        marks=len(marks),
        missing=max(series.turn_count + 1 - len(marks), 0),
        rolls=find_fitting_rolls(coil.details.get("rolls", ()), face, pitch),
        defects=[mark.id for mark in marks],
    )
