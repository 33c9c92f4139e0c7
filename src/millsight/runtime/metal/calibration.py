"""Fitting the surface checks to the training frames."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Pixels
from millsight.runtime.metal.checks import find_violations, get_background_threshold, measure_level
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.runtime.metal.crop import MetalCrop
from millsight.runtime.metal.detail import MIN_WIDTH, measure_detail
from millsight.runtime.metal.motion_blur import MIN_HEIGHT, measure_detail_ratio
from millsight.runtime.metal.position import fit_strip_position
from millsight.runtime.metal.region import convert_to_grey, find_metal_region

_PREVIEW_COUNT = 48
_MIN_CLEAN_COUNT = 100
_MAX_EDGE_RATE = 0.01
_RARE_RATE = 0.008
_MARGIN = 1.4
_APPEARANCE_MARGIN = 2
_MAX_END_FRACTION = 0.95
_DETAIL_MARGIN = 0.6
_MAX_DETAIL = 1.0
_ZONE_DETAIL_MARGIN = 0.4
_MAX_ZONE_DETAIL = 0.4
_DETAIL_RATIO_MARGIN = 0.8
_MAX_DETAIL_RATIO = 0.42
_MIN_SHADOW_AREA = 400
_DEFECT_LIMITS = ("max_hole_area", "max_soft_hole_area", "max_notch_depth", "max_backlit_diameter")
_FAULT_LIMITS = ("max_lane_width", "max_lane_light_loss", "max_dark_side_fraction")
_APPEARANCE_LIMITS = ("max_shadow_area", "max_dark_end_fraction", "max_saturated_fraction")


class _FrameMeasurement(NamedTuple):
    maxima: dict[str, float]
    """The largest value beyond each limit."""
    level: float
    detail: float
    zone_detail: float
    detail_ratio: float
    has_edge: bool
    edge_fractions: tuple[float, float] | None
    """Both edges over the frame's width, if it shows both."""


def fit_metal_config(
    clean: Iterable[Pixels], defective: Iterable[Pixels], base: MetalConfig
) -> MetalConfig:
    """Return `base` with its limits, `cover_background` and `strip_position` fitted.

    `clean` and `defective` yield training frames, (H, W) or (H, W, 3). Each is read once.
    """
    frames = chain(((frame, True) for frame in clean), ((frame, False) for frame in defective))
    preview = list(islice(frames, _PREVIEW_COUNT))
    if not preview:
        return base
    dark_level = _fit_dark_level([frame for frame, _ in preview], base)
    probe_limits = SurfaceLimits(
        dark_level=dark_level,
        min_metal_level=0,
        min_detail=0,
        min_zone_detail=0,
        max_shadow_area=_MIN_SHADOW_AREA,
        max_saturated_fraction=SurfaceLimits().max_saturated_fraction / _APPEARANCE_MARGIN,
    )
    probe = base.model_copy(update={"limits": probe_limits, "strip_position": None})
    clean_measurements: list[_FrameMeasurement] = []
    defective_measurements: list[_FrameMeasurement] = []
    for frame, is_clean in chain(preview, frames):
        (clean_measurements if is_clean else defective_measurements).append(
            _measure_frame(frame, probe)
        )
    measurements = clean_measurements + defective_measurements
    edge_rate = sum(measurement.has_edge for measurement in measurements) / len(measurements)
    limits = SurfaceLimits(dark_level=dark_level, **_fit_limits(clean_measurements, measurements))
    covers_background = base.background != "none" and edge_rate <= _MAX_EDGE_RATE
    position = fit_strip_position([measurement.edge_fractions for measurement in measurements])
    return base.model_copy(
        update={"limits": limits, "cover_background": covers_background, "strip_position": position}
    )


def _fit_dark_level(frames: list[Pixels], base: MetalConfig) -> float:
    """Above the background's level, or 0 if the metal itself is black, as in dark-field images."""
    default = SurfaceLimits().dark_level
    background_levels, dark_fractions = [], []
    for frame in frames:
        region = find_metal_region(frame, base)
        sample = convert_to_grey(frame[::4, slice(*region.inner_columns)])
        dark_fractions.append(cv2.countNonZero(cv2.inRange(sample, (0,), (default,))) / sample.size)
        if region.background_level and base.background == "dark":
            background_levels.append(region.background_level)
    if np.median(dark_fractions) > 0.2:
        return 0
    if len(background_levels) < len(frames) / 10:
        return default
    return max(default, round(get_background_threshold(float(np.median(background_levels)))))


def _measure_frame(frame: Pixels, probe: MetalConfig) -> _FrameMeasurement:
    grey = convert_to_grey(frame)
    region = find_metal_region(grey, probe)
    maxima: dict[str, float] = {}
    for violation in find_violations(grey, region, probe):
        maxima[violation.limit_name] = max(violation.value, maxima.get(violation.limit_name, 0))
    metal = MetalCrop(grey, region).inner_pixels
    level = measure_level(metal)
    overall, lowest_zone = _MAX_DETAIL / _DETAIL_MARGIN, _MAX_ZONE_DETAIL / _ZONE_DETAIL_MARGIN
    detail_ratio = _MAX_DETAIL_RATIO / _DETAIL_RATIO_MARGIN
    if metal.shape[1] >= MIN_WIDTH:
        detail = measure_detail(metal, overall, lowest_zone)
        overall, lowest_zone = detail.overall, min(detail.zones, default=lowest_zone)
        if len(metal) >= MIN_HEIGHT:
            detail_ratio = measure_detail_ratio(metal, detail_ratio)
    edge_fractions = None
    if all(region.bounded):
        left, right = region.outer_columns
        edge_fractions = max(left / grey.shape[1], 0), min(right / grey.shape[1], 1)
    return _FrameMeasurement(
        maxima, level, overall, lowest_zone, detail_ratio, any(region.bounded), edge_fractions
    )


def _fit_limits(
    clean_measurements: list[_FrameMeasurement], all_measurements: list[_FrameMeasurement]
) -> dict[str, float]:
    defaults = SurfaceLimits()
    has_enough_clean = len(clean_measurements) >= _MIN_CLEAN_COUNT
    normal = clean_measurements if has_enough_clean else all_measurements
    outlier_count = len(normal) // 1000
    limits = {}
    for name in (*_DEFECT_LIMITS, *_FAULT_LIMITS, *_APPEARANCE_LIMITS):
        reference = (clean_measurements or all_measurements) if name in _DEFECT_LIMITS else normal
        values = sorted(frame.maxima[name] for frame in reference if name in frame.maxima)
        # A few frames, which may be mislabelled, must not disable the check for a serious fault.
        if name in _APPEARANCE_LIMITS:
            min_count = float(outlier_count)
        elif clean_measurements and (has_enough_clean or name in _DEFECT_LIMITS):
            min_count = min(max(3, _RARE_RATE * len(reference)), len(reference) / 10)
        else:
            # In defective frames a hole is a defect, unless most of them have one by design.
            min_count = len(reference) / 2 if name in _DEFECT_LIMITS else outlier_count
        limit = getattr(defaults, name)
        if name == "max_shadow_area" and len(clean_measurements) >= _MIN_CLEAN_COUNT:
            limit = _MIN_SHADOW_AREA
        if len(values) > min_count:
            limit = max(limit, _add_margin(name, values[-1]))
        limits[name] = limit

    lowest_level = sorted(frame.level for frame in normal)[outlier_count]
    limits["min_metal_level"] = min(defaults.min_metal_level, lowest_level / 2)
    # Blank frames in the training set do not count as smooth metal, while they are rare.
    lowest_detail = sorted(frame.detail for frame in all_measurements)[len(all_measurements) // 200]
    max_detail = _MAX_DETAIL if len(all_measurements) >= _MIN_CLEAN_COUNT else defaults.min_detail
    limits["min_detail"] = min(_DETAIL_MARGIN * lowest_detail, max_detail)
    lowest_zone = sorted(frame.zone_detail for frame in normal)[len(normal) // 200]
    limits["min_zone_detail"] = min(_ZONE_DETAIL_MARGIN * lowest_zone, _MAX_ZONE_DETAIL)
    lowest_ratio = sorted(frame.detail_ratio for frame in normal)[outlier_count]
    # A few frames do not show how far the rolling direction can dominate the texture.
    ratio_margin = _DETAIL_RATIO_MARGIN if len(normal) >= _MIN_CLEAN_COUNT else _DETAIL_MARGIN
    limits["min_detail_ratio"] = min(ratio_margin * lowest_ratio, _MAX_DETAIL_RATIO)
    return {name: round(limit, 3) for name, limit in limits.items()}


def _add_margin(limit_name: str, value: float) -> float:
    if limit_name == "max_dark_end_fraction":
        return max(value, _MAX_END_FRACTION)  # A strip can end in any row.
    relaxed = value * (_APPEARANCE_MARGIN if limit_name in _APPEARANCE_LIMITS else _MARGIN)
    return min(relaxed, (1 + value) / 2) if limit_name.endswith(("fraction", "loss")) else relaxed
