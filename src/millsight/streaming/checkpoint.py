"""The coil tracker's state, which is stored with every transaction so that a run can resume.

An alias is the stored key of a field. A stored key must never change: unknown keys are ignored,
so the field would silently reset.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from millsight.core.boxes import Box
from millsight.core.coils import CoilState, HoldCode, Span
from millsight.core.line_records import generate_key
from millsight.streaming.messages import DefectFragment, InspectionGap, JsonModel, ReadCursor

CHECKPOINT_FORMAT = 1


@dataclass(slots=True)
class DefectTrack:
    """A defect that may still grow. Columns count across its face, rows from the coil's head."""

    best_fragment: Annotated[DefectFragment, Field(alias="best")]
    camera_name: Annotated[str, Field(alias="camera")]
    model_id: Annotated[str, Field(alias="model")]
    box: Box
    open_ends: Annotated[list[tuple[Box, Box]], Field(alias="ends")]
    """The box of each fragment that a later one could continue, and the box of its window."""
    area: float = 0
    """The sum of its fragments' areas, without the rows that a window repeats."""


class WidthRun(NamedTuple):
    """Rows over which the strip's width, in columns, was nearly constant."""

    first_row: int
    end_row: int
    width: float


class EdgeSums(NamedTuple):
    """The sums of the left and of the right edge's column over `row_count` rows."""

    row_count: int
    left: float
    right: float


class OpenCoil(JsonModel):
    """A coil that some camera has yet to leave. Rows count from its head."""

    key: str = Field(default_factory=generate_key)
    name: str
    sort_key: Annotated[str, Field(alias="order")]
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    state: CoilState = "running"
    extent_known: Annotated[bool, Field(alias="head_seen")] = True
    """False if the head was missed, or a boundary or the length of a gap is unknown."""
    uncertain_ends: list[Literal["head", "tail"]] = []
    """Boundaries whose position is not known, until they are stored as uninspected spans."""
    end_row: Annotated[int | None, Field(alias="limit")] = None
    """Its length, if that is known in advance."""
    rows_by_camera: Annotated[dict[str, int], Field(alias="reached")] = {}
    tracks_by_face: Annotated[dict[str, list[DefectTrack]], Field(alias="tracks")] = {}
    last_gaps: Annotated[dict[str, tuple[int, InspectionGap]], Field(alias="gaps")] = {}
    """By camera and cause: the number of the last span, which may still grow, and its gap."""
    width_runs: Annotated[dict[str, list[WidthRun]], Field(alias="widths")] = {}
    """For each face that line-scan cameras see."""
    rows_by_width: dict[str, dict[int, int]] = {}
    """For each face that area cameras see, the number of rows at each width of the strip."""
    edge_sums: dict[str, dict[int, EdgeSums]] = {}
    """For each face, by histogram bin of the strip's width."""
    views: dict[str, Span] = {}
    """For each face, the columns that its cameras cover."""
    defect_count: int = 0
    span_count: Annotated[int, Field(alias="stretch_count")] = 0
    uninspected_rows: Annotated[dict[str, float], Field(alias="unseen_rows")] = {}
    """By camera."""
    model_ids: Annotated[list[str], Field(alias="models")] = []
    screening: dict[str, int] = {}
    holds: dict[HoldCode, str] = {}
    metadata: dict[str, Any] = {}
    rules_id: str = ""
    product_model_id: str = ""
    """Empty for the line's own model."""
    other_model_rows: int = 0
    """The rows that had been inspected when its product, and with it its model, changed."""
    nominal_width_mm: float | None = None
    welds: dict[Literal["head", "tail"], float] = {}
    """The metres that are scrapped at each end that is a weld."""

    @property
    def row_count(self) -> int:
        return max(self.rows_by_camera.values(), default=0)


class CameraState(JsonModel):
    cursor: ReadCursor = Field(default_factory=ReadCursor)
    coil_sort_key: Annotated[str, Field(alias="order")] = ""
    row: int = 0
    """The next row, in the coil that has `coil_sort_key`."""
    overlap_rows: Annotated[int, Field(alias="overlap")] = 0
    edges: Span | None = None
    """In columns across the camera's face."""
    bounded: tuple[bool, bool] = (False, False)


class SurfaceReference(JsonModel):
    """What one camera normally sees on one product: logarithms of a `SurfaceSample`'s fields."""

    count: int = 0
    levels: list[float] = []
    noises: list[float] = []
    """The typical difference between consecutive samples."""


class LineCheckpoint(JsonModel):
    format: int = CHECKPOINT_FORMAT
    fingerprint: Annotated[str, Field(alias="identity")]
    """A hash of the source, the settings and the model. If it differs, the run starts anew."""
    settings_json: Annotated[str, Field(alias="settings")]
    attempt_id: Annotated[str, Field(alias="attempt")] = Field(default_factory=generate_key)
    coil_count: int = 0
    coils: list[OpenCoil] = []
    cameras: dict[str, CameraState] = {}
    coil_id_error: str | None = None
    """Why no coil ids can be received at present."""
    surface_references: dict[str, SurfaceReference] = {}
    """By camera and product, least recently used first."""
