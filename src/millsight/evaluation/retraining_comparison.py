"""A retrained model's comparison with the model that it started from, as stored and served."""

from pydantic import BaseModel, ConfigDict, Field

from millsight.evaluation.metrics import Interval, Metric

MAX_ERROR_RATE_INCREASE = 0.01
"""A promotion is questioned if the rate of misses, false alarms or reviews rises by more."""


class _ComparisonPart(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class MetricComparison(_ComparisonPart):
    """One metric of both models. `change` is the 95 % interval of `new` minus `old`."""

    name: str
    old: Metric
    new: Metric
    higher_is_better: bool
    change: Interval = None


class ComparisonSet(_ComparisonPart):
    """Both models' results on images that neither trained on."""

    name: str
    image_count: int = Field(validation_alias="pictures", serialization_alias="pictures")
    set_thresholds: bool = Field(description="Whether they also set the new model's thresholds.")
    metrics: list[MetricComparison] = Field(
        validation_alias="figures", serialization_alias="figures"
    )
    summary: list[str] = Field(default=[], description="The new model's results, in sentences.")


class RetrainingComparison(_ComparisonPart):
    """`concerns` are reasons against promoting the new model."""

    sets: list[ComparisonSet]
    concerns: list[str]
