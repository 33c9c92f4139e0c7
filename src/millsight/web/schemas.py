"""The API's request and response bodies. Later releases may add fields to responses.

Class and field names appear in `/openapi.json`, and generated clients depend on them.
"""

from datetime import date, datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from millsight.core.coil_grading import CutPlan, GradeReason, PeriodicSeries
from millsight.core.coils import CoilState
from millsight.core.grading_rules import Grade, GradingRules
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region, Verdict
from millsight.evaluation.retraining_comparison import RetrainingComparison
from millsight.store.coil_history import CoilEventKind
from millsight.store.defect_corrections import DefectChange

Item = TypeVar("Item")
SINGLE_LINE_PATTERN = r"^[^\x00-\x1f\x7f]*$"


def _require_point_pairs(coordinates: list[float]) -> list[float]:
    if len(coordinates) % 2:
        raise ValueError(f"an outline is x, y, x, y..., but has {len(coordinates)} numbers")
    return coordinates


Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=100, pattern=SINGLE_LINE_PATTERN
    ),
]
Note = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[^\x00]*$")
]
Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
Box = Annotated[list[Coordinate], Field(min_length=4, max_length=4, description="x0, y0, x1, y1")]
Outline = Annotated[list[Coordinate], Field(min_length=2), AfterValidator(_require_point_pairs)]
Version = Annotated[str, Field(description="Pass it as `based_on` with a change.")]
BasedOn = Annotated[
    Name | None, Field(description="The `version` that was shown. An outdated one gives 409.")
]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ExtensibleRecord(BaseModel):
    """Has further fields, as the record that it is named after does."""

    model_config = ConfigDict(extra="allow")


class Problem(BaseModel):
    detail: str


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: int | None = Field(description="Pass it as `after` for the next page.")


class Credentials(RequestBody):
    name: Name
    password: Annotated[str, Field(max_length=1000)]


class Session(BaseModel):
    name: str | None
    role: str | None
    sign_in: bool = Field(description="Whether every operation needs authentication.")
    authenticated: bool = Field(description="Whether the request has a valid session or token.")


class Found(ExtensibleRecord):
    """A detection."""

    label: str
    score: float
    box: list[float]


class Picture(ExtensibleRecord):
    """An upload's inspection record."""

    id: int
    time: datetime
    source: str
    model: str
    verdict: Verdict
    width: int | None
    height: int | None
    score: float | None
    label: str | None
    reason: str | None
    code: ReasonCode | None = Field(None, description="Of `reason`. Null in records of 0.1.0.")
    defects: list[Found]
    uninspected: list[Region]
    has_file: bool


class Defect(Found):
    id: int
    coil: int
    number: int
    time: datetime
    along: list[float]
    across: list[float]
    model: str
    correction: dict[str, Any] | None
    has_crop: bool


class CoilSummary(BaseModel):
    id: int
    key: str
    name: str
    product: str | None
    metadata: dict[str, Any] = Field(description="What the plant sent with the coil's id.")
    line: str
    state: CoilState
    started: datetime
    ended: datetime | None
    units: dict[str, str]
    length: float
    width: float
    coverage: float
    defects: int
    grade: Grade | None = Field(description="The override if one stands, or else the rules' grade.")
    by_rules: Grade | None
    override: Grade | None
    stalled: bool = Field(description="True if it is `running`, but its line has stopped.")


class NewOverride(RequestBody):
    grade: Grade | None = Field(description="Null returns the coil to its rules.")
    why: Annotated[Note, Field(min_length=1)]
    who: Name | None = Field(None, description="Ignored: the authenticated name is recorded.")
    based_on: BasedOn = None


class NewRegrading(RequestBody):
    rules: str = Field(
        min_length=1, max_length=1_000_000, description="TOML: grading rules, or a line.toml."
    )
    save: bool = Field(False, description="Replace the stored grades, and tell the plant.")


class Override(BaseModel):
    time: datetime
    who: str
    why: str
    grade: Grade | None
    by_rules: Grade | None = Field(description="The rules' grade at `time`.")
    suspension: bool = Field(description="True if new evidence suspended the previous override.")


class CoilMap(ExtensibleRecord):
    id: int
    coil: str
    metadata: dict[str, Any]
    grade: Grade | None
    by_rules: Grade | None
    reasons: list[GradeReason]
    cut: CutPlan | None
    periodic: list[PeriodicSeries]
    rules: GradingRules | None
    overrides: list[Override]
    version: Version
    stalled: bool = Field(description="True if it is `running`, but its line has stopped.")
    regrade_pending: bool = Field(description="True while the grade lacks a review.")
    defects: list[Found]
    one_in: int = Field(description="Above 1, `defects` is subsampled by this stride.")


class Day(BaseModel):
    day: date
    grades: dict[str, int]
    classes: dict[str, int]


class Alarm(BaseModel):
    id: int
    line: str
    kind: str
    message: str
    raised: datetime
    cleared: datetime | None
    details: dict[str, Any] | None = Field(
        description="Of a roll mark: its rolls, pitch and coils."
    )
    acknowledged: datetime | None
    acknowledged_by: str | None


class AnnouncedCoil(BaseModel):
    id: str
    metadata: dict[str, Any]


class Line(BaseModel):
    name: str
    state: str = Field(
        description="starting, running, stopped, or silent: no status for 5 seconds."
    )
    updated: datetime
    model: str
    rate: float = Field(description="Megapixels a second.")
    coverage: float
    position: float
    speed: float | None = Field(description="Metres a minute, if the PLC gives it.")
    cameras: list[dict[str, Any]]
    has_picture: bool
    coil: CoilSummary | None
    last_graded: CoilSummary | None
    defects: list[Defect]
    alarms: list[Alarm]


class Object(RequestBody):
    label: Name
    box: Box
    defect: int | None = Field(None, description="In a crop: which of the coil's defects this is.")
    mask: list[Outline] | None = Field(
        None, description="Outlines, each x, y, x, y... One inside another is a hole."
    )


class NewReview(RequestBody):
    objects: Annotated[list[Object], Field(max_length=2000)] | None = Field(
        description="All that it shows; empty for clean metal. Null sets it aside as unusable."
    )
    note: Note = ""
    based_on: BasedOn = None


class Review(BaseModel):
    id: int
    time: datetime
    who: str
    picture_id: int | None
    defect_id: int | None
    latest: bool
    objects: list[dict[str, Any]] | None
    note: str
    changes: list[DefectChange] = Field(description="What it did to the defects of a coil.")
    can_undo: bool
    undo_time: datetime | None
    undo_username: str | None


class SavedReview(Review):
    grade: Grade | None = Field(
        description="Of the coil. Null if it is running, or large and is graded shortly."
    )


class Subject(BaseModel):
    """An image to review: an upload, or the crop around a defect."""

    name: str
    width: int
    height: int
    view: str
    model: str
    reason: str | None
    coil: int | None
    found: list[Found] = Field(description="What the model said.")
    objects: list[dict[str, Any]] = Field(description="The same, with reviews applied.")
    reviews: list[Review]
    version: Version


class HistoryEvent(BaseModel):
    kind: CoilEventKind
    time: datetime
    who: str
    can_undo: bool
    grade: Grade | None = Field(description="Of a grading.")
    reasons: list[str] = Field(description="The first reasons of a grading.")
    review: Review | None = Field(description="Of a review or its undo.")
    override: Override | None


class CoilHistory(BaseModel):
    version: Version
    items: list[HistoryEvent]


class Queued(BaseModel):
    kind: Literal["picture", "defect"]
    id: int
    why: str
    size: tuple[int, int]
    found: list[Found]


class Group(BaseModel):
    name: str
    label: str | None
    why: str
    waiting: int
    items: list[Queued]


class Queue(BaseModel):
    groups: list[Group]
    reviewed: int


class Named(RequestBody):
    name: Name


class NewTraining(RequestBody):
    minutes: float = Field(10, ge=0.1, le=1440)


class Training(BaseModel):
    state: Literal["running", "done", "failed", "stopped"]
    share: float
    status: str
    model: str | None
    started: datetime
    interrupted: bool = Field(description="True if it is `stopped` because the station was.")


class Promotion(RequestBody):
    despite_concerns: bool = False
    based_on: BasedOn = None


class Rollback(RequestBody):
    based_on: BasedOn = None


class KnownModel(BaseModel):
    id: str
    name: str | None = Field(None, description="What a user has called it.")
    time: datetime
    method: str
    classes: list[str]
    started_from: str | None
    comparison: RetrainingComparison | None


class ModelChange(BaseModel):
    time: datetime
    who: str
    action: str
    model: str


class Models(BaseModel):
    in_use: str
    on_lines: str | None = Field(description="The promoted model, or else the latest line's.")
    previous: str | None = Field(description="What rolling back leads to.")
    items: list[KnownModel]
    history: list[ModelChange]
    training: Training | None
    reviewed: int
    replay: list[str]
    version: Version
