"""The limits file of an acceptance test."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from millsight.core.class_names import normalize_class_name
from millsight.core.config_files import CASE_INSENSITIVE, NonNegativeNumber, PositiveNumber
from millsight.core.errors import ConfigError
from millsight.core.schema import StrictModel, UnitInterval

MetricName = Literal[
    "detection",
    "classification",
    "false_alarms_per_km",
    "false_alarms_per_m2",
    "false_alarm_rate",
]


class MetricLimits(StrictModel):
    min_detection: UnitInterval | None = None
    min_classification: UnitInterval | None = None
    max_false_alarms_per_km: NonNegativeNumber | None = None
    max_false_alarms_per_m2: NonNegativeNumber | None = None

    def list_limits(self) -> dict[MetricName, float]:
        """Return the limit of each metric that has one."""
        limits: dict[MetricName, float | None] = {
            "detection": self.min_detection,
            "classification": self.min_classification,
            "false_alarms_per_km": self.max_false_alarms_per_km,
            "false_alarms_per_m2": self.max_false_alarms_per_m2,
        }
        return {metric: limit for metric, limit in limits.items() if limit is not None}


class ScopedLimits(MetricLimits):
    """Limits for the defects of one class, one range of sizes, or both."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    class_name: Annotated[str | None, Field(alias="class")] = None
    min_size_mm: NonNegativeNumber | None = None
    max_size_mm: PositiveNumber | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if not self.list_limits():
            raise ValueError(f"give at least one of: {', '.join(MetricLimits.model_fields)}")
        if self.max_size_mm and self.max_size_mm <= (self.min_size_mm or 0):
            raise ValueError("max_size_mm must exceed min_size_mm")
        return self


class AcceptanceLimits(MetricLimits):
    """The limits at the top level apply to all defects together."""

    title: str = ""
    basis: Annotated[Literal["interval", "estimate"], CASE_INSENSITIVE] = "interval"
    max_false_alarm_rate: UnitInterval | None = None
    max_uninspected: UnitInterval = 0
    max_excluded_frames: int = Field(default=0, ge=0)
    size_bins_mm: tuple[PositiveNumber, ...] = Field(default=(2, 5, 10, 20, 50, 100), max_length=20)
    along_tolerance_m: PositiveNumber = 0.5
    across_tolerance_mm: PositiveNumber = 50
    signatories: tuple[str, ...] = Field(default=("Mill", "Supplier"), min_length=1, max_length=12)
    limit: tuple[ScopedLimits, ...] = Field(default=(), max_length=500)

    def list_limits(self) -> dict[MetricName, float]:
        limits = super().list_limits()
        if self.max_false_alarm_rate is not None:
            limits["false_alarm_rate"] = self.max_false_alarm_rate
        return limits

    @property
    def needs_pixel_size(self) -> bool:
        """Whether a limit is in kilometres, square metres or millimetres."""
        return any(scope.min_size_mm or scope.max_size_mm for scope in self.limit) or any(
            metric.startswith("false_alarms_per")
            for limits in (self, *self.limit)
            for metric in limits.list_limits()
        )

    def validate_classes(self, class_names: Collection[str]) -> None:
        """Raise `ConfigError` if a limit names none of `class_names`."""
        keys = set(map(normalize_class_name, class_names))
        for scope in self.limit:
            if scope.class_name is not None and normalize_class_name(scope.class_name) not in keys:
                raise ConfigError(
                    f"a limit names the class {scope.class_name!r}, which neither the model nor "
                    f"the reference has; there are: {', '.join(dict.fromkeys(class_names))}"
                )
