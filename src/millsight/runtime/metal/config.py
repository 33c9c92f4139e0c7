"""Settings for locating and checking the metal. They are stored in the bundle's manifest."""

from typing import Literal

from pydantic import Field, field_validator

from millsight.core.schema import StrictModel, UnitInterval


class StripPosition(StrictModel):
    """Where the training frames show the strip, in fractions of the frame's width."""

    min_width: UnitInterval
    min_centre: UnitInterval
    max_centre: UnitInterval


class SurfaceLimits(StrictModel):
    """What the checks accept. The defaults suit strip. Lengths and areas are in frame pixels."""

    dark_level: float = Field(default=14, ge=0, le=255)
    """Grey level up to which a pixel shows no metal. Bright metal or background raises it."""
    min_metal_level: float = Field(default=16, ge=0, le=255)
    """Mean grey level below which the whole frame is too dark."""
    max_hole_area: float = Field(default=40, ge=0)
    max_soft_hole_area: float = Field(default=40, ge=0)
    """Of a convex dark area with a soft outline, among the shadows of loose scale."""
    max_backlit_diameter: float = Field(default=42, ge=12)
    """Of the largest circle within a saturated area that has a sharp outline."""
    max_notch_depth: float = Field(default=8, ge=0)
    max_shadow_area: float = Field(default=12_000, ge=0)
    """Of a dark area that has a soft outline."""
    max_lane_width: float = Field(default=0, ge=0)
    """Of a dark lane that has lit metal on both sides."""
    max_lane_light_loss: UnitInterval = 0.73
    """Fraction of the light that a lane may lose, relative to the metal on both sides."""
    max_dark_side_fraction: UnitInterval = 0.07
    """Fraction of the width that may be unlit at a side that has no strip edge."""
    max_dark_end_fraction: UnitInterval = 0
    """Fraction of the rows that may show no strip at the top or the bottom of a frame."""
    max_saturated_fraction: UnitInterval = 0.25
    min_detail: float = Field(default=0.4, ge=0)
    """Amplitude of the texture above the noise floor, in grey levels. 0 accepts any blur."""
    min_zone_detail: float = Field(default=0.2, ge=0)
    """The same in each zone across the strip, for a lens that is covered or smeared in part."""
    min_detail_ratio: UnitInterval = 0
    """Of the texture along the strip to that across it, which motion blur lowers. 0 accepts any."""


class MetalConfig(StrictModel):
    background: Literal["dark", "bright", "none"] = "dark"
    """What shows beside the strip and through its holes."""
    columns: tuple[int, int] | None = None
    """The region of interest: its first column, and one past its last."""
    cover_background: bool = False
    even_lighting: bool = False
    limits: SurfaceLimits = SurfaceLimits()
    strip_position: StripPosition | None = None
    """Set if nearly all training frames show both edges."""

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: tuple[int, int] | None) -> tuple[int, int] | None:
        if columns and not 0 <= columns[0] < columns[1]:
            raise ValueError(f"expected 0 <= first column < last column, got {list(columns)}")
        return columns
