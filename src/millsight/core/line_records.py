"""What a running line writes to the store, and what it returns."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from millsight.core.boxes import Box
from millsight.core.coil_details import CoilDetails
from millsight.core.coils import Coil, CoilDefect, CoilState, UninspectedSpan
from millsight.core.records import Mask


def generate_key() -> str:
    """Return a key that is unique among all stores."""
    return uuid.uuid4().hex


class AlarmKind(StrEnum):
    """The values are stored, and sent as the `cause` of an alarm message."""

    FRAMES = "frames"
    LAMP = "lamp"
    OVERLOAD = "overload"
    CAMERA = "camera"
    IMAGE_QUALITY = "unjudged"
    FROZEN = "frozen"
    SCREEN = "screen"
    LONG_DEFECT = "long-defect"
    MODEL = "model"
    RECEIVER = "receiver"
    REJECTED = "rejected"
    STORE = "store"
    FILES = "files"
    COIL_ID = "coil-id"
    METADATA = "metadata"
    SETTINGS = "settings"
    PLC = "plc"
    ROLL_MARK = "roll-mark"
    DENSITY = "density"
    SURFACE_DRIFT = "surface-drift"
    IMAGING_DRIFT = "imaging-drift"


PROCESS_ALARM_KINDS = (
    AlarmKind.ROLL_MARK,
    AlarmKind.DENSITY,
    AlarmKind.SURFACE_DRIFT,
    AlarmKind.IMAGING_DRIFT,
)
"""They report what the line sees, so it is inspecting and counts as healthy."""


class WorkerState(StrEnum):
    """The state of a camera's worker."""

    STARTING = "starting"
    READY = "ready"
    """Its source is open, and it waits for the other cameras."""
    RUNNING = "ok"
    DISCONNECTED = "lost"
    ENDED = "ended"
    """Its source has no more frames."""
    STOPPED = "stopped"


class LineState(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True)
class LineAlarm:
    kind: AlarmKind
    message: str
    key: str = field(default_factory=generate_key)
    raised_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    cleared_at: datetime | None = None
    details: dict[str, Any] | None = None
    revision: int = 0
    """The number of times that `message` and `details` have been updated."""


@dataclass(frozen=True, slots=True)
class CoilSummary:
    """A coil's values that change while it runs, in the units of `Coil`."""

    key: str
    name: str
    state: CoilState
    started: datetime
    ended: datetime | None
    length: float
    width: float
    coverage: float
    defect_count: int
    details: CoilDetails
    """Entries of `Coil.details`."""
    metadata: dict[str, Any] = field(default_factory=dict)
    rules_id: str = ""
    """The stored rules that will grade it. Empty for the rules that the line started with."""
    product_model_id: str = ""
    """The model that its product names, if any."""


class DefectRecord(NamedTuple):
    defect: CoilDefect
    crop: bytes | None
    """A JPEG of the defect and its surroundings."""
    crop_box: Box | None
    """The extent of `crop`, in the coordinates of the defect's box."""
    mask: Mask | None = None
    """In the pixels of `crop`. None without a model's mask, and for a defect joined from pieces."""


@dataclass(frozen=True, slots=True)
class CoilUpdate:
    """The changes to one coil since the previous transaction."""

    summary: CoilSummary
    new_defects: list[DefectRecord]
    spans: dict[int, UninspectedSpan]
    """New and extended spans, by their number in the coil, which counts from 1."""
    derived_spans: list[UninspectedSpan] | None
    """Unless None, replaces the spans that are computed when the coil ends."""


@dataclass(frozen=True, slots=True)
class PendingWrites:
    """Everything that one transaction stores."""

    coils: list[CoilUpdate]
    alarms: list[LineAlarm]
    """Those that were raised or cleared, in order."""
    attempt_id: str
    checkpoint_json: str


class CameraStatus(NamedTuple):
    name: str
    face: str
    state: WorkerState


@dataclass(frozen=True, slots=True)
class LineStatus:
    state: LineState
    model_id: str
    megapixels_per_second: float
    coil: CoilSummary | None
    """The coil that is passing the first camera."""
    cameras: list[CameraStatus]
    preview: bytes | None
    """A JPEG of a recent window."""
    speed: float | None = None
    """In metres a minute, if the PLC gives it."""


@dataclass(frozen=True)
class LineSummary:
    """The outcome of `line`."""

    coils: list[Coil]
    """The run's coils, up to the latest 100. The store has them all."""
    folders: list[Path]
    """The directory of each coil's files."""
    megapixels: float
    """The area that was inspected."""
    seconds: float
    """From the first frame to the last result."""
    undelivered: int
    """The number of messages that wait in the store for the next start."""
    store: str
    """The store's path, or its URL without the password."""
