"""Messages between a camera's worker and the supervisor.

They cross process boundaries as JSON, and some are part of the checkpoint: an alias is the stored
key of a field. The types that are created for every frame are plain dataclasses, for speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from millsight.core.boxes import Box
from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.coils import Span
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import REASON_TEXTS, ReasonCode
from millsight.core.records import Mask

BORDER_ROWS = 12
"""A defect this close to the top or bottom of an area camera's frame may continue beyond it."""


class JsonModel(BaseModel):
    model_config = ConfigDict(
        ser_json_bytes="base64",
        val_json_bytes="base64",
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


class SourcePosition(JsonModel):
    """The start of a file, from which a source can be read again."""

    file: str = ""
    coil: str = ""
    coil_sort_key: Annotated[str, Field(alias="order")] = ""
    """Sorts the coils' directories in reading order."""
    latest_change_time: Annotated[float, Field(alias="newest")] = 0
    """Of this file and of those before it."""
    first_file: Annotated[str, Field(alias="first")] = ""
    file_index: Annotated[int, Field(alias="number")] = 0
    """Counted from `first_file`."""
    row: int = 0
    shape: tuple[int, ...] = ()
    bits: int | None = None
    metadata: ParsedMetadata | None = None
    """The `metadata.json` of the coil's directory."""


@dataclass(frozen=True, slots=True)
class ReadCursor:
    """Where a camera resumes. Rows count from the start of its source."""

    position: Annotated[SourcePosition, Field(alias="mark")] = field(default_factory=SourcePosition)
    next_unreported_row: Annotated[int, Field(alias="covered")] = 0
    min_window_start_row: Annotated[int, Field(alias="floor")] = 0


class CameraStart(NamedTuple):
    """Where a camera begins in a new or a resumed run."""

    cursor: ReadCursor
    row: int
    """Its position along the strip, from an origin that all cameras share."""
    coil_start_row: int
    """Its `row` at the start of a coil's directory: negative if it is downstream of others."""


@dataclass(slots=True)
class DefectFragment:
    """The part of a defect that one window shows, in pixels."""

    label: str
    score: float
    score_ratio: Annotated[float, Field(alias="strength")]
    """The score over its class's threshold. Below 1, the fragment can only extend a defect."""
    harmless: bool
    box: Box
    edges: Span
    """The columns of the strip's edges beside it."""
    crop_box: Box | None = None
    crop: bytes | None = None
    mask: Mask | None = None
    """In the pixels of `crop`."""
    area: float | None = None
    """Of its mask, in square pixels."""
    repeated_area: float = 0
    """The part of `area` in rows that the previous window showed too."""


class FrameExposure(NamedTuple):
    """One frame of an area camera, or consecutive ones with equal edges and no fragment."""

    top: int
    bottom: int
    edges: Span
    fragment_count: int
    """The number of entries of `WindowResult.fragments` that are its own, in order."""
    continues_previous: bool
    """Whether a fragment may cross its top, and the previous frame shows the adjoining metal."""


@dataclass(slots=True)
class InspectionGap:
    """Rows, or some columns of them, that were not inspected."""

    fault: AlarmKind
    reason: str
    rows: Span
    code: ReasonCode = ReasonCode.OTHER
    columns: Span | None = None
    length_known: bool = True
    """If False, `rows` is a lower bound, and no allowance in the rules excuses the gap."""

    @classmethod
    def from_code(cls, fault: AlarmKind, code: ReasonCode, rows: Span) -> Self:
        """Return a gap over `rows` that raises the alarm `fault`, with the text of `code`."""
        return cls(fault, REASON_TEXTS[code], rows, code)


class SurfaceSample(NamedTuple):
    """The appearance of a few rows of strip. All values are positive."""

    brightness: float
    balance: float
    """The brightness of the left half over that of the right half."""
    sharpness: float
    """The difference between adjacent pixels, over that between pixels four apart."""
    texture: float
    """The difference between pixels four apart, over the brightness."""


@dataclass(slots=True)
class WindowResult:
    """The next `row_count` rows of a camera's strip. Rows within it count from the first one."""

    row_count: int
    timestamp: float = 0
    """When its last frame was read, as `time.time()`."""
    arrivals: list[tuple[float, int]] = field(default_factory=list)
    """For each frame since the previous result: its time, and its end row minus `row_count`."""
    cursor: ReadCursor | None = None
    model_id: str = ""
    """Empty if no model saw these rows."""
    pixel_count: int = 0
    window_top: int = 0
    """The window's first row: 0, or negative where it overlaps the previous window."""
    overlap_rows: int = 0
    """How many of its last rows the next window will show again."""
    view_columns: Span | None = None
    """The columns in which the camera looks for strip."""
    edges: Span | None = None
    bounded: tuple[bool, bool] = (False, False)
    """Whether each of `edges` is an edge of the strip, rather than the border of the view."""
    exposures: list[FrameExposure] = field(default_factory=list)
    fragments: list[DefectFragment] = field(default_factory=list)
    gaps: list[InspectionGap] = field(default_factory=list)
    screening: dict[str, int] = field(default_factory=dict)
    preview: bytes | None = None
    surface: SurfaceSample | None = None
    speed_error: str = ""
    """Why the length of its rows is not known, on a line that follows the PLC's speed."""
    has_width_step: bool = False
    """Whether it shows two coils of different widths. `edges` are those of the second."""
    is_product_model: bool = False
    alternatives: list["WindowResult"] = field(default_factory=list)
    """The same rows by other products' models, if a coil's boundary may lie within them."""


class WorkerEventKind(StrEnum):
    READY = "ready"
    KEEPALIVE = "keepalive"
    DISCONNECTED = "disconnected"
    MODEL_CHANGED = "model-changed"
    MODEL_FAILED = "model-failed"
    ENDED = "ended"
    TIMED_OUT = "timed-out"
    STOPPED = "stopped"
    FAILED = "failed"


_FINAL_EVENT_KINDS = (
    WorkerEventKind.ENDED,
    WorkerEventKind.TIMED_OUT,
    WorkerEventKind.STOPPED,
    WorkerEventKind.FAILED,
)


@dataclass(frozen=True, slots=True)
class WorkerEvent:
    kind: WorkerEventKind
    error: str = ""
    model_id: str = ""
    model_path: str = ""

    @property
    def is_final(self) -> bool:
        """Whether the worker sends nothing after it."""
        return self.kind in _FINAL_EVENT_KINDS


WorkerMessage = WindowResult | WorkerEvent


class MessageEnvelope(JsonModel):
    """A `WorkerMessage` as it is sent between processes."""

    message: Annotated[WorkerMessage, Field(union_mode="left_to_right")]


class WorkerCommandKind(StrEnum):
    START = "start"
    STOP = "stop"
    CHANGE_MODEL = "change-model"
    SET_PRODUCT_MODELS = "set-product-models"
    ANNOUNCE_COIL = "announce-coil"
    ADD_SPEED = "add-speed"


class ModelReference(NamedTuple):
    id: str
    path: str


class CoilAnnouncement(NamedTuple):
    """The plant signalled a coil of `product` at `timestamp`, a `time.time()`."""

    timestamp: float
    product: str | None


class SpeedSample(NamedTuple):
    timestamp: float
    speed: float | None
    """In metres a minute. None if it is unknown from `timestamp` on."""
    expiry_time: float | None = None
    """When it becomes unknown, unless a later sample has arrived."""


class WorkerCommand(JsonModel):
    kind: WorkerCommandKind
    model_path: str = ""
    product_models: dict[str, ModelReference] = {}
    announcement: CoilAnnouncement | None = None
    speed: SpeedSample | None = None


def translate_box(box: Sequence[float], x: float, y: float) -> Box:
    """Return `box` moved by `x` columns and `y` rows."""
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y
