"""Grades, and the schema of the rules that assign them."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from millsight.core.class_names import normalize_class_name
from millsight.core.config_files import CASE_INSENSITIVE, Face, NonNegativeNumber, PositiveNumber
from millsight.core.errors import ConfigError
from millsight.core.records import BUILT_IN_CLASSES
from millsight.core.schema import StrictModel, UnitInterval

Grade = Literal["release", "hold", "reject"]
GRADES: tuple[Grade, ...] = ("release", "hold", "reject")
"""In order of severity."""


class GradingRule(StrictModel):
    """A limit on the number of defects that meet all of the rule's conditions."""

    name: str
    """Starts the text of the reason. Each rule needs a unique name."""
    grade: Annotated[Literal["hold", "reject"], CASE_INSENSITIVE] = "hold"
    """The grade of a coil that breaks the rule."""
    classes: tuple[str, ...] = ()
    """The model's classes, or the built-in `hole` and `edge notch`; any other name is an error.
    Case, spacing and underscores are ignored. By default, all classes that are neither harmless
    nor accepted."""
    face: Face | None = None
    """Count only defects on this face. By default, both."""
    zone: Annotated[Literal["edge", "centre"], CASE_INSENSITIVE] | None = None
    """Count only defects in this zone. A defect on the border is in both."""
    min_length_mm: NonNegativeNumber = 0
    """The minimum length of the defect's box along the strip."""
    min_width_mm: NonNegativeNumber = 0
    """The minimum width of the defect's box across the strip."""
    min_area_mm2: NonNegativeNumber = 0
    """The minimum area of the defect's box."""
    min_mask_area_mm2: NonNegativeNumber = 0
    """The minimum area of the defect's mask. A defect without a mask counts with its box."""
    min_score: UnitInterval = 0
    """The minimum score of the defect."""
    periodic: bool = False
    """Count only defects of a periodic series. Without `classes`, accepted classes count too."""
    more_than: int = Field(default=0, ge=0)
    """The number of matching defects that is allowed."""
    per_m: PositiveNumber | None = None
    """Count within any length of this many metres, wherever it starts. By default, over the whole
    coil."""
    per_m2: PositiveNumber | None = None
    """Count within any length of strip whose area is this many square metres, in place of
    `per_m`."""

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if self.per_m and self.per_m2:
            raise ValueError("give either per_m or per_m2, not both")
        return self

    @property
    def needs_metric_units(self) -> bool:
        """Whether any condition is in metres or millimetres."""
        sizes = self.min_length_mm, self.min_width_mm, self.min_area_mm2, self.min_mask_area_mm2
        return bool(self.zone or self.per_m or self.per_m2 or any(sizes))


class GradingRules(StrictModel):
    """The rules that grade a coil. The most severe grade of any broken rule is the coil's."""

    name: str = "default"
    """Names the rules in reports and messages."""
    rule: tuple[GradingRule, ...] = ()
    """A table for each rule."""
    other_classes: Annotated[Grade, CASE_INSENSITIVE] = "hold"
    """The grade for a harmful defect, unless its class is accepted, or a rule names its class and
    covers its face and zone."""
    accepted_classes: tuple[str, ...] = ()
    """Classes that are allowed unless a rule names them."""
    uninspected: Annotated[Grade, CASE_INSENSITIVE] = "hold"
    """The grade when strip was not inspected."""
    uninspected_allowed_m: NonNegativeNumber = 0
    """A total uninspected length below this does not change the grade."""
    edge_zone_mm: PositiveNumber = 50
    """The width of the edge zone on each side."""
    trim_head_m: NonNegativeNumber = 0
    """The length scrapped at the head. What lies wholly within it does not count."""
    trim_tail_m: NonNegativeNumber = 0
    """The length scrapped at the tail. What lies wholly within it does not count."""
    trim_edge_mm: NonNegativeNumber = 0
    """The width scrapped at each edge. A defect wholly within it does not count. A trim that
    leaves no strip holds the coil."""

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        for name, count in Counter(rule.name for rule in self.rule).items():
            if count > 1:
                raise ValueError(f"{count} rules have name = {name!r}")
        return self

    @property
    def needs_metric_units(self) -> bool:
        """Whether any limit is in metres or millimetres."""
        sizes = [self.uninspected_allowed_m, self.trim_head_m, self.trim_tail_m, self.trim_edge_mm]
        return any(sizes) or any(rule.needs_metric_units for rule in self.rule)

    @property
    def class_names(self) -> list[str]:
        """The classes that are accepted, or that a rule names."""
        return [*self.accepted_classes, *(name for rule in self.rule for name in rule.classes)]

    def validate_classes(self, known_classes: Iterable[str]) -> None:
        """Raise `ConfigError` for a class that is neither in `known_classes` nor built in.

        A misspelt class would match nothing, and so let its defects pass.
        """
        names_by_key = {
            normalize_class_name(name): name for name in (*known_classes, *BUILT_IN_CLASSES)
        }
        for name in self.class_names:
            if normalize_class_name(name) not in names_by_key:
                raise ConfigError(
                    f"the grading rules name the class {name!r}, which the model does not have; "
                    f"there are: {', '.join(names_by_key.values())}"
                )
