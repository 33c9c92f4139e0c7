"""The result of grading a coil. `coil.json`, the store and the HTTP API share these types."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from millsight.core.grading_rules import Grade, GradingRules


class ReasonKind(StrEnum):
    """Why a coil was not released. Except for the first two, the value is the reason's `rule`."""

    RULE = "rule"
    LINE_HOLD = "line_hold"
    OTHER_CLASSES = "other_classes"
    UNFINISHED = "unfinished"
    EMPTY = "empty"
    UNINSPECTED = "uninspected"
    EDGE_TRIM = "trim_edge_mm"
    OVERRIDE = "override"


class _GradingModel(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return self.model_dump(mode="json", by_alias=True)


class GradeReason(_GradingModel):
    """One cause of a grade other than `release`."""

    rule: str = Field(description="A rule's name, a hold's code, or the name of a built-in check.")
    grade: Grade
    text: str
    defects: list[int] = Field(description="The ids of the defects that cause it.")

    @property
    def kind(self) -> ReasonKind:
        # A rule may have the name of a built-in check, but it is never broken without defects.
        if self.defects and self.rule != ReasonKind.OTHER_CLASSES:
            return ReasonKind.RULE
        try:
            return ReasonKind(self.rule)
        except ValueError:
            return ReasonKind.LINE_HOLD


class CutPlan(_GradingModel):
    """The longest part of a coil that breaks no rule, in metres or pixels from the head."""

    start: float = Field(validation_alias="from", serialization_alias="from")
    end: float = Field(validation_alias="to", serialization_alias="to")
    length: float


class PeriodicSeries(_GradingModel):
    """Defects that repeat at a constant pitch, as a damaged roll leaves them."""

    face: str
    label: str = Field(description="The most frequent class.")
    pitch: float = Field(description="In millimetres or pixels.")
    across: float = Field(description="From the strip's edge, in millimetres or pixels.")
    along: tuple[float, float] = Field(description="From the head, in metres or pixels.")
    marks: int = Field(description="The number of defects.")
    missing: int = Field(description="The number of turns without a defect.")
    rolls: list[str] = Field(description="The rolls whose pitch fits, best first.")
    defects: list[int] = Field(description="The ids of the defects.")


class CoilGrading(_GradingModel):
    """A coil's grade, with its causes and the rules that gave it."""

    grade: Grade
    reasons: list[GradeReason] = Field(description="The most severe first.")
    cut: CutPlan | None
    periodic: list[PeriodicSeries]
    rules: GradingRules
