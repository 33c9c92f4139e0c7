"""A coil's cut plan. Python and the HTTP API share these types."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from millsight.core.coil_grading import CutPlan


class PiecePlan(BaseModel):
    """The pieces of a coil that meet the rules. Lengths are in `unit`: metres, or else pixels."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    coil: str
    rules: str = Field(description="The rules' name.")
    unit: str
    length: float = Field(description="Of the whole coil.")
    min_length: float
    margin: float
    pieces: list[CutPlan] = Field(description="From head to tail.")
    good_length: float
    scrap_length: float
    yield_fraction: float = Field(
        validation_alias="yield", serialization_alias="yield", description="From 0 to 1."
    )
    simulated: bool = Field(description="Whether the coil is simulated strip.")
    notices: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return self.model_dump(mode="json", by_alias=True)
