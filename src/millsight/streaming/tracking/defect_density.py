"""The density of defects on one face: against its own past, and against a fixed limit."""

import math
from collections import deque

from millsight.core.coils import Span

RECENT_DEFECT_COUNT = 20
# Added to the count of the past, so that a short clean past does not look exceptionally good.
_PRIOR_DEFECT_COUNT = 3
_MAX_BASELINE_COUNT = 1000
_CLEAR_FRACTION = 0.5
_LIMIT_CLEAR_FRACTION = 0.8


class DensityTrend:
    """Compares the latest defects with all earlier ones. Positions count along one product."""

    def __init__(self, factor: float, cluster_size: Span, max_length: float, start: float) -> None:
        """Detect a rise by `factor` after the position `start`.

        Defects within `cluster_size`, along and across, count once. The latest ones must lie
        within `max_length`.
        """
        self.is_raised = False
        self._factor, self._cluster_size, self._max_length = factor, cluster_size, max_length
        self._recent: deque[float] = deque(maxlen=RECENT_DEFECT_COUNT)
        self._recent_across: deque[float] = deque(maxlen=RECENT_DEFECT_COUNT)
        self._baseline_count = self._baseline_length = 0.0
        self._baseline_end = start

    def add_defect(self, position: float, across: float) -> None:
        """Add a defect at `position`, and at `across` from the strip's edge."""
        recent, (max_along, max_across) = self._recent, self._cluster_size
        for other_position, other_across in zip(recent, self._recent_across, strict=True):
            if (
                abs(position - other_position) < max_along
                and abs(across - other_across) < max_across
            ):
                return
        # A long defect is reported after shorter ones that begin later.
        position = max(position, recent[-1]) if recent else position
        self._recent_across.append(across)
        if len(recent) == RECENT_DEFECT_COUNT and not self.is_raised:
            self._baseline_count += 1
        recent.append(position)
        if not self.is_raised:  # The past must not come to include the rise.
            self._baseline_length += recent[0] - self._baseline_end
        self._baseline_end = recent[0]
        if self._baseline_count > _MAX_BASELINE_COUNT:
            self._baseline_count /= 2
            self._baseline_length /= 2
        self.is_raised |= self.compute_ratio(position) > self._factor

    def advance(self, position: float) -> None:
        """Update `is_raised`, given that the strip has been inspected up to `position`."""
        self.is_raised &= self.compute_ratio(position) > _CLEAR_FRACTION * self._factor

    def compute_ratio(self, position: float) -> float:
        """Return the density of the latest defects up to `position`, over that of the past."""
        if len(self._recent) < RECENT_DEFECT_COUNT:
            return 0
        length = max(position, self._recent[-1]) - self._recent[0]
        if not 0 < length <= self._max_length:
            return 0
        baseline_count = self._baseline_count + _PRIOR_DEFECT_COUNT
        return RECENT_DEFECT_COUNT * self._baseline_length / (baseline_count * length)


class DensityLimit:
    """Counts the defects in a sliding length. Positions count along the run, in metres."""

    def __init__(self, max_per_m2: float, length_m: float) -> None:
        self.is_raised = False
        self._max_per_m2, self._length_m = max_per_m2, length_m
        self._positions: deque[float] = deque()
        self._end = -math.inf

    def add_defect(self, position: float, width_mm: float) -> None:
        """Add a defect at `position`, on strip of `width_mm`."""
        self._positions.append(position)
        self.is_raised |= self._compute_density(position, width_mm) > self._max_per_m2

    def advance(self, position: float, width_mm: float) -> None:
        """Update `is_raised`, given that strip of `width_mm` is inspected up to `position`."""
        density = self._compute_density(position, width_mm)
        self.is_raised &= density > _LIMIT_CLEAR_FRACTION * self._max_per_m2

    def _compute_density(self, position: float, width_mm: float) -> float:
        self._end = max(self._end, position)
        while self._positions and self._positions[0] <= self._end - self._length_m:
            self._positions.popleft()
        return 1000 * len(self._positions) / (self._length_m * max(width_mm, 1))
