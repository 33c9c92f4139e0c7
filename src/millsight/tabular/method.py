"""The interface of a method for tables."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from millsight.core.arrays import Array
from millsight.core.schema import PresetSettings
from millsight.runtime.training_metadata import TrainingMetadata


class TabularSettings(PresetSettings):
    """The settings that every method for tables has."""

    folds: int = Field(5, ge=2, le=20)
    repeats: int = Field(3, ge=1, le=100)
    """How often cross-validation is run, with other folds, if time allows."""


@dataclass(frozen=True)
class TabularFitInput:
    """All that a method may learn from, for its scaling and tuning too."""

    settings: Any
    """An instance of the method's `settings_class`."""
    inputs: Array
    """(N, inputs) encoded rows, with NaN for an empty cell."""
    targets: Array
    """(N,) class indices."""
    groups: Array
    """(N,) group ids. An inner cross-validation must keep each group in one fold."""
    class_count: int
    """Some classes may have no row in `targets`."""
    seed: int
    deadline: float
    """In seconds of `time.monotonic`."""
    checkpoint_directory: Path
    """For a method that trains in steps. All fits of one training share it."""

    def compute_fingerprint(self) -> str:
        """Return a hash of all that decides the fit, except its deadline."""
        choices = f"{self.settings!r} {self.class_count} {self.seed}".encode()
        content = choices + self.inputs.tobytes() + self.targets.tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def select_rows(self, rows: Array) -> Self:
        """Return a copy with only `rows`, which are indices or a boolean mask."""
        return replace(
            self, inputs=self.inputs[rows], targets=self.targets[rows], groups=self.groups[rows]
        )


class TabularFitResult(NamedTuple):
    """A fitted model. Only the final one is exported, which can take longer than a fit."""

    engine: Literal["onnx", "trees"]
    export: Callable[[], bytes]
    """Returns the model as `RowScorer` reads it."""
    predict: Callable[[Array], Array]
    """From (N, inputs) to the library's own class weights, which the export must match."""
    metadata: TrainingMetadata
    notes: list[str]
    """For the user."""


class TabularMethod(NamedTuple):
    """What a method's module exposes as `METHOD`."""

    settings_class: type[TabularSettings]
    fit: Callable[[TabularFitInput], TabularFitResult]


def compute_column_medians(inputs: Array) -> Array:
    """Return the median of each column of `inputs` (N, D), ignoring NaN; 0 for an empty one."""
    present_values = (column[~np.isnan(column)] for column in inputs.T)
    return np.array([np.median(values) if len(values) else 0 for values in present_values])
