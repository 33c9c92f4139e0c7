"""The `[[product]]` and `[alarms]` tables of `line.toml`."""

from typing import Annotated, Any

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from millsight.core.config_files import ConfigPath, PositiveNumber
from millsight.core.grading_rules import GradingRules
from millsight.core.schema import StrictModel


class ProductConfig(StrictModel):
    """The settings for the coils whose metadata names this product."""

    name: str = Field(min_length=1, max_length=200)
    """The `product` in a coil's metadata. Case, spacing and underscores are ignored."""
    model: ConfigPath | None = None
    """A bundle's directory, or `starter`. By default, the line's model."""
    nominal_width_mm: PositiveNumber | None = None
    """The strip's width, unless the coil's metadata gives `width_mm`."""
    grading: GradingRules | None = None
    """Each key replaces that of `[grading]`. Its rules are added to those of `[grading]`, and
    replace any of the same name."""

    @field_validator("model", mode="wrap")
    @classmethod
    def _keep_starter(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        return value if value == "starter" else handler(value)


def inherit_grading(product: Any, line_grading: Any) -> Any:
    """Return the table `product` with its grading completed from the table `line_grading`.

    Values of the wrong type are left for validation to report.
    """
    try:
        product_grading = product["grading"]
        product_rules = list(product_grading.get("rule", ()))
        product_rule_names = {rule["name"] for rule in product_rules}
        inherited = [
            rule for rule in line_grading.get("rule", ()) if rule["name"] not in product_rule_names
        ]
        grading = (
            line_grading
            | {"name": product["name"]}
            | product_grading
            | {"rule": product_rules + inherited}
        )
    except (AttributeError, KeyError, TypeError):
        return product
    return product | {"grading": grading}


class AlarmConfig(StrictModel):
    """The alarms on the process."""

    roll_marks: bool = True
    """Raise an alarm for defects that repeat at one pitch."""
    density: bool = True
    """Raise an alarm when defects become much denser than they were on this product."""
    density_factor: Annotated[float, Field(ge=2, le=1000)] = 8
    """How many times denser the last 20 defects of a face must be."""
    max_defects_per_m2: PositiveNumber | None = None
    """Also raise an alarm above this density of harmful defects on a face."""
    density_length_m: PositiveNumber = 10
    """The length over which `max_defects_per_m2` is measured."""
    drift: bool = True
    """Raise an alarm when the surface or the imaging changes on one product."""
    drift_tolerance: PositiveNumber = 1
    """A factor on the changes that count as normal."""
