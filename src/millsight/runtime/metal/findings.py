"""What the surface checks measure, and what they report."""

from dataclasses import dataclass
from typing import NamedTuple

from millsight.core.arrays import Array
from millsight.core.boxes import Box
from millsight.core.reasons import ReasonCode
from millsight.core.records import Mask, Region

HOLE, EDGE_NOTCH = "hole", "edge notch"


class LimitViolation(NamedTuple):
    """A measurement that is beyond one of the `SurfaceLimits`."""

    limit_name: str
    value: float
    kind: ReasonCode | str
    """Why `box` is uninspected, or the built-in class of the defect in `mask`."""
    box: Box
    mask: Array | None = None
    """Nonzero for the pixels of `box` that belong to the defect."""


@dataclass(frozen=True, slots=True)
class BuiltInDefect:
    label: str
    box: Box
    area: float
    mask: Mask


@dataclass(frozen=True, slots=True)
class SurfaceFindings:
    defects: tuple[BuiltInDefect, ...] = ()
    uninspected: tuple[Region, ...] = ()
    strip_ends: tuple[Region, ...] = ()
    """Rows without strip at the top or the bottom, accepted since the training frames show such
    ends. Where frames continue one another, these rows are a gap and count as uninspected."""
