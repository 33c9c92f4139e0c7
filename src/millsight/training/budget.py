"""Budgets: how steps, epochs and elapsed time map to progress through the schedule."""

import math
from dataclasses import dataclass
from typing import Protocol

from millsight.training.state import TrainerState

_MIN_TRAINING_FRACTION = 0.3


class TrainingBudget(Protocol):
    """Times are seconds since the command started, interrupted attempts included."""

    def compute_progress(self, state: TrainerState, step_start: float, now: float) -> float:
        """Return the progress in [0, 1] of `state` after a step from `step_start` to `now`."""

    def estimate_seconds_left(self, state: TrainerState, now: float) -> float | None:
        """Return the time that the command needs after `now` from `state`, if it is known."""


@dataclass(frozen=True)
class PacedBudget:
    """Stretches the whole schedule over `epochs` or `seconds`, whichever runs out first."""

    seconds: float | None
    epochs: float | None
    export_seconds: float = 0.0
    """Reserved for the work after the last step."""
    export_validation_count: int = 0
    """The number of validations whose duration is reserved too."""

    def compute_progress(self, state: TrainerState, step_start: float, now: float) -> float:
        progress = state.epochs / self.epochs if self.epochs else 0.0
        if self.seconds:
            reserve = self.export_seconds + self.export_validation_count * state.validation_seconds
            remaining = 1 - state.progress
            # A budget too short for start-up and export overruns rather than training nothing.
            min_seconds_left = _MIN_TRAINING_FRACTION * self.seconds * remaining
            seconds_left = max(self.seconds - reserve - step_start, min_seconds_left)
            progress = max(progress, state.progress + remaining * (now - step_start) / seconds_left)
        return min(progress, 1.0)

    def estimate_seconds_left(self, state: TrainerState, now: float) -> float | None:
        estimates = []
        if self.seconds:
            estimates.append(max(self.seconds - now, 0))
        if self.epochs:
            estimates.append(now * (1 - state.progress) / state.progress + self.export_seconds)
        return min(estimates, default=None)


@dataclass(frozen=True)
class StepBudget:
    """Runs `max_steps`, and stops early after `seconds`, but not before `min_steps`."""

    max_steps: int
    seconds: float = math.inf
    min_steps: int = 1

    def compute_progress(self, state: TrainerState, step_start: float, now: float) -> float:
        time_fraction = min(self.compute_time_fraction(now), state.step / self.min_steps)
        return min(max(state.step / self.max_steps, time_fraction), 1.0)

    def compute_time_fraction(self, now: float) -> float:
        """Return the fraction of `seconds` that is used at `now`. It may exceed 1."""
        return now / self.seconds if self.seconds > 0 else math.inf

    def estimate_seconds_left(self, state: TrainerState, now: float) -> float | None:
        return None
