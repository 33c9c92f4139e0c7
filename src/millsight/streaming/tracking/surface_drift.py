"""Comparing one camera's recent view of the strip with its earlier view of the same product."""

import math
from collections import deque
from itertools import pairwise
from statistics import median

from millsight.core.line_records import AlarmKind
from millsight.streaming.checkpoint import SurfaceReference
from millsight.streaming.messages import SurfaceSample

_RECENT_SAMPLE_COUNT = 9
_MAX_REFERENCE_COUNT = 2000
_NOISE_FACTOR = 3
_CLEAR_FRACTION = 0.7
# Only samples this close to the reference refine it, or it would follow a slow drift.
_UPDATE_FRACTION = 0.5
# For each field of `SurfaceSample`: its name in an alarm, its kind, and its largest normal ratio.
_MEASURES = (
    ("brightness", AlarmKind.IMAGING_DRIFT, 1.3),
    ("brightness of the left over the right", AlarmKind.IMAGING_DRIFT, 1.2),
    ("sharpness", AlarmKind.IMAGING_DRIFT, 1.2),
    ("contrast of the texture", AlarmKind.SURFACE_DRIFT, 1.5),
)


class DriftDetector:
    def __init__(self, reference: SurfaceReference, tolerance: float) -> None:
        """Compare with `reference`, and refine it. `tolerance` scales the normal deviations."""
        self.reference = reference
        self._limits = [tolerance * math.log(ratio) for _, _, ratio in _MEASURES]
        self._recent: deque[list[float]] = deque(maxlen=_RECENT_SAMPLE_COUNT)
        self._is_drifting = [False] * len(_MEASURES)

    def add_sample(self, sample: SurfaceSample) -> dict[AlarmKind, str | None]:
        """Add `sample`. Return each kind's drift, or None for it; or nothing, while unknown."""
        self._recent.append([math.log(value) for value in sample])
        if len(self._recent) < _RECENT_SAMPLE_COUNT:
            return {}
        series = list(zip(*self._recent, strict=True))
        levels = [median(values) for values in series]
        reference = self.reference
        if not reference.count:
            reference.count, reference.levels = _RECENT_SAMPLE_COUNT, levels
            reference.noises = [
                median(abs(b - a) for a, b in pairwise(values)) for values in series
            ]
        drifts: dict[AlarmKind, str | None] = {kind: None for _, kind, _ in _MEASURES}
        max_fraction = 0.0
        for index, (name, kind, _) in enumerate(_MEASURES):
            deviation = levels[index] - reference.levels[index]
            limit = max(self._limits[index], _NOISE_FACTOR * reference.noises[index])
            fraction = abs(deviation) / limit
            max_fraction = max(max_fraction, fraction)
            self._is_drifting[index] = fraction > (
                _CLEAR_FRACTION if self._is_drifting[index] else 1
            )
            if self._is_drifting[index] and not drifts[kind]:
                direction = "risen" if deviation > 0 else "fallen"
                drifts[kind] = f"the {name} has {direction} by {abs(math.expm1(deviation)):.0%}"
        if max_fraction < _UPDATE_FRACTION and reference.count < _MAX_REFERENCE_COUNT:
            reference.count += 1
            for index, values in enumerate(series):
                step = min(
                    abs(values[-1] - values[-2]), 2 * _NOISE_FACTOR * reference.noises[index]
                )
                reference.levels[index] += (
                    levels[index] - reference.levels[index]
                ) / reference.count
                reference.noises[index] += (step - reference.noises[index]) / reference.count
        return drifts
