"""What a coil records about its inspection. The keys are stored, so they never change."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict


class HoldEntry(TypedDict):
    """A reason that grades the coil `hold` under any rules."""

    code: str
    text: str


class RollEntry(TypedDict):
    """A roll of the line, which may leave periodic marks."""

    name: str
    pitch_mm: float
    face: NotRequired[str | None]
    tolerance: NotRequired[float]


class FaceEdges(TypedDict):
    """The left and the right end of each entry."""

    strip: tuple[float, float]
    """The strip's usual columns."""
    view: tuple[float, float]
    """The columns that the cameras see."""
    cameras: Sequence[str]


class CoilDetails(TypedDict, total=False):
    source: str
    notice: str | None
    """Set only for simulated strip."""
    scale: Sequence[float]
    """Millimetres in a column, and metres in a row."""
    mirrored: Sequence[str]
    """The faces whose `across` runs against the columns."""
    receivers: Sequence[str]
    rolls: Sequence[RollEntry]
    models: Sequence[str]
    screening: dict[str, int] | None
    holds: Sequence[HoldEntry]
    welds: dict[Literal["head", "tail"], float]
    nominal_width_mm: float
    edges: dict[str, FaceEdges]
    dark_sides: dict[str, Literal["left", "right"]]
