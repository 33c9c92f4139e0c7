"""What a pipeline returns for one image, and a detector for one tile."""

from dataclasses import dataclass
from typing import NamedTuple

from millsight.core.arrays import Array
from millsight.core.boxes import Detections
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.runtime.metal.findings import BuiltInDefect
from millsight.runtime.metal.region import MetalRegion


class TileResult(NamedTuple):
    """In the tile's own pixels."""

    detections: Detections
    reason_code: ReasonCode | None
    """The quality check that the tile failed."""
    max_defect_score: float
    heat_map: Array | None = None
    is_discarded: bool = False
    """Whether it failed that check by so much that it lost its detections."""


@dataclass(frozen=True, slots=True)
class ScreeningCounts:
    """What the screen did with one image's tiles."""

    tiles: int
    passed: int
    """Passed on to the detector."""
    audited: int
    """Screened out, and given to the detector anyway."""
    missed: int
    """Audited tiles in which the detector found a defect."""


@dataclass(frozen=True, slots=True)
class PipelineResult:
    """The result for one image, in source pixels, highest score first."""

    width: int
    height: int
    detections: Detections
    uninspected: tuple[Region, ...]
    max_defect_score: float
    """The highest score of a class that is not harmless, even below its threshold."""
    probabilities: Array | None = None
    """For each class, of the image as a whole."""
    heat_map: Array | None = None
    """From 0 to 1, on a grid that spans the image."""
    screening: ScreeningCounts | None = None
    built_in_defects: tuple[BuiltInDefect, ...] = ()
    """Holes and edge notches, which are found without the model."""
    metal_region: MetalRegion | None = None
    strip_ends: tuple[Region, ...] = ()
    """Rows without strip at the top or the bottom, such as clean training frames show."""

    @property
    def is_flagged(self) -> bool:
        """Whether the image is not ok at any threshold."""
        return bool(self.uninspected or self.built_in_defects)


def make_uninspected_result(width: int, height: int, code: ReasonCode) -> PipelineResult:
    """Return the result for a `width` x `height` image that is wholly uninspected for `code`."""
    region = Region.from_code((0, 0, width, height), code)
    return PipelineResult(width, height, Detections.empty(), (region,), 0)
