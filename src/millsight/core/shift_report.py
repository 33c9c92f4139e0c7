"""The shift report. Python, the HTTP API, the page and the workbook share these types."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from millsight.core.grading_rules import Grade
from millsight.core.shifts import Interval

Dimension = Literal["class", "product", "face", "across", "along"]
DIMENSION_TITLES: dict[Dimension, str] = {
    "class": "class",
    "product": "product",
    "face": "face",
    "across": "position across the width",
    "along": "position from head to tail",
}


class _ReportModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ProductionTotals(_ReportModel):
    """Coils by effective grade. Lengths and defects are those of the graded coils."""

    coils: int
    release: int
    hold: int
    reject: int
    ungraded: int
    length_km: float
    inspected_km: float
    coverage: float | None
    defects: int = Field(description="Harmful ones, with reviews applied.")
    defects_per_km: float | None = Field(description="Of inspected strip; null without any.")


class ReportPeriod(ProductionTotals):
    """The coils that began in one shift, day, week, month or year."""

    name: str
    start: datetime
    end: datetime


class ParetoEntry(_ReportModel):
    """One class, product, face or band of positions."""

    name: str
    defects: int
    inspected_km: float
    defects_per_km: float | None
    share: float = Field(description="Of all defects.")
    cumulative_share: float
    trend: list[float | None] = Field(description="`defects_per_km` in each of `periods`.")


class UnreleasedCoil(_ReportModel):
    """A coil that is held or rejected."""

    id: int
    name: str
    line: str
    product: str | None
    started: datetime
    grade: Grade
    reason: str = Field(description="The most severe one.")


class ShiftReport(_ReportModel):
    """Production and defect rates from `since` to `until`. Times are in `timezone`."""

    since: datetime
    until: datetime
    timezone: str
    interval: Interval
    filters: dict[str, str] = Field(description="The line, product and class that were selected.")
    notices: list[str]
    totals: ProductionTotals
    periods: list[ReportPeriod] = Field(description="From the first coil's to the last coil's.")
    pareto: dict[Dimension, list[ParetoEntry]] = Field(description="The highest rate first.")
    unreleased: list[UnreleasedCoil] = Field(description="The latest 200, newest first.")
    alarms: dict[str, int] = Field(description="The number raised, by kind.")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        return self.model_dump(mode="json")

    def describe_range(self) -> str:
        """Return the range, its time zone and the filters as one line."""
        filters = "".join(f", {name} {value}" for name, value in self.filters.items())
        since, until = (f"{bound:%Y-%m-%d %H:%M}" for bound in (self.since, self.until))
        return f"{since} to {until} ({self.timezone}){filters}"
