"""The request and response bodies of the commissioning operations."""

from typing import Annotated

from pydantic import BaseModel, Field

from millsight.commissioning.imaging_check import ImagingFinding
from millsight.commissioning.label_audit import SuspectLabel
from millsight.commissioning.readiness import Readiness
from millsight.commissioning.rounds import DEFAULT_STRATEGY, RoundStrategy
from millsight.commissioning.selection import SelectionReason
from millsight.commissioning.state import MAX_ROUND_SIZE, CommissioningSettings, FrameStatus
from millsight.station.commissioning_service import CommissioningJob
from millsight.web.schemas import Name, RequestBody, Version

FRAME_ID_PATTERN = "^[0-9a-f]{16}$"
_MAX_ID_COUNT = 10_000

FrameId = Annotated[str, Field(pattern=FRAME_ID_PATTERN)]


class CommissioningClass(BaseModel):
    name: str
    harmless: bool
    frame_count: int


class CommissioningSummary(BaseModel):
    settings: CommissioningSettings
    imaging: list[ImagingFinding]
    classes: list[CommissioningClass]
    round_count: int
    frame_counts: dict[FrameStatus, int]
    unused_frame_count: int
    training_obstacle: str | None = Field(description="Why there are too few labels to train.")
    job: CommissioningJob | None
    readiness: Readiness
    model_directory: str
    is_model_outdated: bool = Field(description="Whether labels changed since its training.")
    is_model_in_use: bool
    suspects: list[SuspectLabel]


class CommissioningRegion(BaseModel):
    id: int
    box: list[float]
    label: str | None
    is_dismissed: bool
    cluster: int | None
    window: list[int] = Field(description="The box of the frame that its view shows.")


class CommissioningFrame(BaseModel):
    id: str
    name: str
    width: int
    height: int
    round: int
    reason: SelectionReason
    cluster: int
    status: FrameStatus
    regions: list[CommissioningRegion]


class FrameReviewObject(BaseModel):
    label: str
    box: list[float]
    mask: list[list[float]] | None


class FrameReview(BaseModel):
    name: str
    width: int
    height: int
    view: str
    status: FrameStatus
    objects: list[FrameReviewObject] = Field(description='A candidate has the label "?".')
    found: list[dict[str, object]] = Field(description="Where the model contradicts the labels.")
    reason: str | None
    reviews: list[object] = Field(description="Always empty.")
    version: Version


class CandidateLabels(RequestBody):
    ids: Annotated[list[int], Field(min_length=1, max_length=_MAX_ID_COUNT)]
    label: Name | None = Field(description="Null means that they are no defects.")


class FrameLabels(RequestBody):
    ids: Annotated[list[FrameId], Field(min_length=1, max_length=_MAX_ID_COUNT)]
    label: Name | None = Field(None, description="The class of the whole surface, if it has one.")
    set_aside: bool = False


class NewCommissioningClass(RequestBody):
    name: Name
    harmless: bool = False


class CommissioningClassChange(RequestBody):
    name: Name
    harmless: bool | None = None
    new_name: Name | None = None
    merge_into: Name | None = None


class NewRound(RequestBody):
    count: Annotated[int, Field(ge=1, le=MAX_ROUND_SIZE)] | None = None
    strategy: RoundStrategy = DEFAULT_STRATEGY


class CommissioningPromotion(RequestBody):
    model: FrameId = Field(description="The id of the model whose readiness was shown.")
    despite_concerns: bool = False
