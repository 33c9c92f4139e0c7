"""`manifest.json`: all that the runtime needs to know about a model."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from millsight.core.schema import AliasedModel, StrictModel, UnitInterval
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.steps.anomaly import AnomalyMapStep
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.steps.screen import ScreenStep
from millsight.runtime.steps.segmentation import SegmentationStep
from millsight.runtime.steps.table import TableStep
from millsight.runtime.training_metadata import StoredTrainingMetadata

BUNDLE_FORMAT = 1
STRIDE = 32
"""Network inputs are a multiple of this, on both sides."""

ExtraOutput = Literal["centre_width", "heat"]
ImageFilters = tuple[Literal["adaptive-median"], ...]
Task = Literal["detection", "classification", "anomaly", "table"]


class DefectClass(StrictModel):
    name: str
    threshold: UnitInterval
    harmless: bool = False


class PreprocessingConfig(StrictModel):
    colour: bool
    scale: float = Field(gt=0)
    """Network pixels for each pixel of the source."""
    tile: int = Field(ge=2 * STRIDE, multiple_of=STRIDE)
    filters: ImageFilters = ()
    """Applied to the decoded image, before anything else."""
    overlap: float = Field(default=0.1, ge=0, le=0.5)
    """The fraction of a tile that overlaps its neighbour."""
    bits: int | None = Field(default=None, ge=9, le=16)
    """The depth of the 16-bit training images. None if they had 8 bits."""
    whole_frames: bool = False
    """Whether frames are not cut into tiles. `tile` is then the usual training frame's width."""
    metal: MetalConfig | None = None
    """None for a classifier, which takes each image whole."""

    def is_too_small(self, width: int, height: int) -> bool:
        """Whether an image of `width` x `height` source pixels is too small for the network."""
        return min(width, height) * self.scale < STRIDE / 2

    @property
    def overlap_pixels(self) -> float:
        """In network pixels. Small tiles overlap more, so that a small defect fits in one."""
        return max(self.overlap * self.tile, min(STRIDE, self.tile / 5))


class QualityLimits(AliasedModel):
    """Fitted to the training tiles. A tile beyond these limits goes to review."""

    dark_level: int
    dark_fraction: Annotated[tuple[UnitInterval, UnitInterval], Field(alias="dark_share")]
    """Above the first fraction a tile goes to review; above the second it loses its detections."""
    bright_fraction: Annotated[tuple[UnitInterval, UnitInterval], Field(alias="bright_share")]
    detail: float
    sharpness: float
    max_ood_score: Annotated[float, Field(alias="strangeness")]
    discard_margin: Annotated[float, Field(ge=1)] = 1
    """The factor beyond a blur or OOD limit at which a detector's tile loses its detections."""


class DetectionStep(StrictModel):
    """A graph from uint8 tiles (N, H, W, C) to a `DetectorOutput`."""

    kind: Literal["detect"] = "detect"
    graph: str
    precision: Literal["int8", "float32"]
    suppress: bool = True
    """False where the graph already gives one box for each defect."""
    extras: tuple[ExtraOutput, ...] = ()
    """The optional outputs that follow the embeddings, in order."""
    memberships: bool = False
    """The scores are degrees of membership, and each defect reports those of all classes."""


Step = (
    DetectionStep | SegmentationStep | ClassificationStep | AnomalyMapStep | TableStep | ScreenStep
)
StepT = TypeVar("StepT", bound=Step)
_TASK_BY_STEP_TYPE: dict[type[Step], Task] = {
    DetectionStep: "detection",
    SegmentationStep: "detection",
    ClassificationStep: "classification",
    AnomalyMapStep: "anomaly",
    TableStep: "table",
}


class Manifest(AliasedModel):
    format: int = BUNDLE_FORMAT
    method: str
    settings: dict[str, Any]
    classes: list[DefectClass]
    preprocessing: PreprocessingConfig | None = None
    """None for a table."""
    steps: tuple[Annotated[Step, Field(discriminator="kind")], ...] = Field(min_length=1)
    """The first says what kind of model this is; the others assist it."""
    quality_limits: Annotated[QualityLimits | None, Field(alias="gate")] = None
    training: StoredTrainingMetadata
    """How it was trained and what it scored on validation data. For people; never acted on."""

    @property
    def task(self) -> Task:
        return _TASK_BY_STEP_TYPE[type(self.steps[0])]

    def get_step(self, kind: type[StepT]) -> StepT | None:
        """Return the first step of the type `kind`, or None."""
        return next((step for step in self.steps if isinstance(step, kind)), None)
