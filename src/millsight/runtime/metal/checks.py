"""Checks on the raw frame that need no trained model.

Each check starts with a cheap test that normal frames pass, and measures only if that fails.
"""

import cv2

from millsight.core.arrays import Pixels
from millsight.core.boxes import Box
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.imaging.masks import mask_to_polygons
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.runtime.metal.crop import MetalCrop
from millsight.runtime.metal.dark_areas import find_dark_areas
from millsight.runtime.metal.detail import MIN_WIDTH, measure_detail
from millsight.runtime.metal.findings import (
    BuiltInDefect,
    LimitViolation,
    SurfaceFindings,
)
from millsight.runtime.metal.lanes import find_dim_lanes
from millsight.runtime.metal.motion_blur import MIN_HEIGHT, measure_detail_ratio
from millsight.runtime.metal.position import find_unlit_side
from millsight.runtime.metal.region import MetalRegion, convert_to_grey
from millsight.runtime.metal.saturation import SATURATED_LEVEL, find_saturated_areas

_NO_FINDINGS = SurfaceFindings()
_DARK_FRACTION_OF_LEVEL = 0.14
_DIM_LEVEL = 32


def check_surface(pixels: Pixels, region: MetalRegion, config: MetalConfig) -> SurfaceFindings:
    """Return the missing and the uninspectable metal in `region` of the frame `pixels`.

    `config` holds the limits.
    """
    violations = find_violations(pixels, region, config)
    if not violations:
        return _NO_FINDINGS
    defects: list[BuiltInDefect] = []
    uninspected: list[Region] = []
    strip_ends: list[Region] = []
    for _, value, kind, box, mask in violations:
        if not isinstance(kind, ReasonCode):
            assert mask is not None
            area = cv2.countNonZero(mask)
            defects.append(BuiltInDefect(kind, box, area, mask_to_polygons(mask, box)))
        elif kind is ReasonCode.DARK_ROWS and value <= config.limits.max_dark_end_fraction:
            strip_ends.append(Region.from_code(box, kind))
        else:
            reported = [defect.box for defect in defects] + [area.box for area in uninspected]
            if not any(_is_mostly_within(box, other) for other in reported):
                uninspected.append(Region.from_code(box, kind))
    return SurfaceFindings(tuple(defects), tuple(uninspected), tuple(strip_ends))


def _is_mostly_within(box: Box, other: Box) -> bool:
    width = min(box[2], other[2]) - max(box[0], other[0])
    height = min(box[3], other[3]) - max(box[1], other[1])
    return width > 0 and width * height > 0.8 * (box[2] - box[0]) * (box[3] - box[1])


def find_violations(
    pixels: Pixels, region: MetalRegion, config: MetalConfig
) -> list[LimitViolation]:
    """Return the measurements in `region` of `pixels` that exceed `config.limits`.

    Every strip end is included, accepted or not.
    """
    limits = config.limits
    view = MetalCrop(convert_to_grey(pixels), region)
    metal = view.inner_pixels
    frame_box = (region.outer_columns[0], 0, region.outer_columns[1], len(pixels))
    level = measure_level(metal)
    if level < limits.min_metal_level:
        return [LimitViolation("min_metal_level", level, ReasonCode.TOO_DARK, frame_box)]

    violations: list[LimitViolation] = []
    darkest, brightest, _, _ = cv2.minMaxLoc(view.pixels)
    background_threshold = get_background_threshold(region.background_level or 0)
    if config.background == "bright" and level < SATURATED_LEVEL:
        threshold = min(max(255 - SATURATED_LEVEL, background_threshold), (255 - level) / 2)
        if 255 - brightest <= threshold:
            violations += find_dark_areas(view, ~view.pixels, threshold, limits)
        background_threshold = 0
    elif brightest >= SATURATED_LEVEL:
        violations += find_saturated_areas(view, limits)
    if limits.dark_level:
        threshold = max(limits.dark_level, _DARK_FRACTION_OF_LEVEL * level, background_threshold)
        threshold = min(threshold, level / 2)
        if darkest <= threshold:
            violations += find_dark_areas(view, view.pixels, threshold, limits)
    if config.strip_position:
        violations += find_unlit_side(region, pixels.shape[1], len(pixels), config.strip_position)
    violations += find_dim_lanes(metal, view.inner_left, level, darkest, limits)
    if (limits.min_detail or limits.min_zone_detail) and metal.shape[1] >= MIN_WIDTH:
        violations += _find_blur(view, frame_box, limits)
    if limits.min_detail_ratio and metal.shape[1] >= MIN_WIDTH and len(metal) >= MIN_HEIGHT:
        ratio = measure_detail_ratio(metal, limits.min_detail_ratio)
        if ratio < limits.min_detail_ratio:
            violations.append(
                LimitViolation("min_detail_ratio", ratio, ReasonCode.BLURRED, frame_box)
            )
    return violations


def _find_blur(view: MetalCrop, frame_box: Box, limits: SurfaceLimits) -> list[LimitViolation]:
    """Return the whole frame if it lacks detail, or else the columns of the zones that do."""
    detail = measure_detail(view.inner_pixels, limits.min_detail, limits.min_zone_detail)
    if detail.overall < limits.min_detail:
        return [LimitViolation("min_detail", detail.overall, ReasonCode.BLURRED, frame_box)]
    zone_indices = [
        index for index, amplitude in enumerate(detail.zones) if amplitude < limits.min_zone_detail
    ]
    if not zone_indices:
        return []
    left = view.inner_left + zone_indices[0] * detail.cell_width
    right = view.inner_left + (zone_indices[-1] + 2) * detail.cell_width
    box = (left, 0, right, frame_box[3])
    return [LimitViolation("min_zone_detail", min(detail.zones), ReasonCode.BLURRED, box)]


def measure_level(metal: Pixels) -> float:
    """Return the mean grey level of `metal` (H, W).

    In a dark frame, where the strip may end, it is the brightest row's.
    """
    level = cv2.mean(metal[len(metal) // 8 :: len(metal) // 4 or 1])[0]
    if level >= _DIM_LEVEL:
        return level
    sample = metal[:: len(metal) // 16 or 1]
    return float(cv2.reduce(sample, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F).max())


def get_background_threshold(background_level: float) -> float:
    """Return the highest grey level that a background at `background_level` shows with noise."""
    return 1.2 * background_level + 6
