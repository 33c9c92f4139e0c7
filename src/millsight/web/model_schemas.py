"""The bodies for importing, naming, calibrating and shadowing models."""

from pydantic import BaseModel, ConfigDict, Field

from millsight.core.records import Verdict
from millsight.web.schemas import Name, Picture


class _RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ModelName(_RequestBody):
    name: Name


class NewThresholds(_RequestBody):
    name: Name = Field(description="Of the new model.")
    thresholds: dict[Name, float] = Field(min_length=1, description="Other classes keep theirs.")


class ShadowChoice(_RequestBody):
    model: str = Field(pattern="^[0-9a-f]{16}$")


class VerdictPairCount(BaseModel):
    in_use: Verdict
    shadow: Verdict
    same_label: bool
    count: int


class Disagreement(BaseModel):
    in_use: Picture = Field(description="The upload's record, which holds.")
    shadow: Picture = Field(description="What the shadow model would have answered.")


class Shadow(BaseModel):
    model: str | None = Field(None, description="Null if no model runs in shadow.")
    compared: int = 0
    disagreed: int = Field(0, description="In the verdict or in the label.")
    verdicts: list[VerdictPairCount] = []
    concerns: list[str] = []
    disagreements: list[Disagreement] = Field([], description="The latest.")
    error: str | None = Field(None, description="Why the shadow model is failing.")
