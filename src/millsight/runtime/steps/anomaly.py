"""The manifest step of an anomaly model."""

from typing import Annotated, Literal

from pydantic import Field

from millsight.core.schema import AliasedModel, StrictModel

ANOMALY_THRESHOLD = 0.5
"""The score of a value that just reaches `AnomalyMapStep.level`."""


class EnsembleConfig(StrictModel):
    """The anomaly model's preprocessing in an ensemble. The manifest's is the detector's."""

    classes: int
    """How many of the manifest's classes are the detector's own."""
    colour: bool
    scale: float
    tile: int
    overlap: float


class AnomalyMapStep(AliasedModel):
    """A graph from uint8 tiles (N, H, W, C) to an `AnomalyOutput`."""

    kind: Literal["map"] = "map"
    graph: str
    cell: int
    level: float = 0.0
    """From this value a cell is defective."""
    tail: float = Field(1.0, gt=0)
    """Raising the level by this much leaves 1 / e of the false alarms."""
    area: float | None = None
    """The level holds for images of up to this many pixels. None where it was set by area."""
    wide_level: float | None = None
    """A defect's mask takes in the adjoining wide areas that stay above this value."""
    ensemble: Annotated[EnsembleConfig | None, Field(alias="host")] = None
