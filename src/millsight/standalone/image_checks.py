"""The checks for a dark, saturated or featureless image, as ONNX nodes."""

import numpy as np

from millsight.runtime.factory import resolve_metal_config
from millsight.runtime.manifest import Manifest, QualityLimits
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.detail import (
    COARSE_WEIGHT,
    LAGS,
    MAX_GAIN,
    MAX_SAMPLING_MARGIN,
    NOISE_FACTOR,
    OVERALL_PIXEL_COUNT,
    REFERENCE_LEVEL,
    SAMPLING_MARGIN,
    VARIANCE_SCALE,
)
from millsight.runtime.metal.saturation import SATURATED_LEVEL
from millsight.runtime.quality import BRIGHT_LEVEL
from millsight.standalone.builder import Value

_END_INDEX = 2**31


def check_image(grey: Value, manifest: Manifest) -> Value:
    """Return whether `grey` (1, H, W) is within the exposure and detail limits of `manifest`.

    The mean over no columns is NaN, which fails every comparison.
    """
    metal = resolve_metal_config(manifest)
    if manifest.quality_limits and not metal:
        return _check_tile_limits(grey, manifest.quality_limits)
    return _check_surface_limits(grey, metal or MetalConfig())


def _check_surface_limits(grey: Value, config: MetalConfig) -> Value:
    """Follows `find_violations` and `measure_detail`, on the columns that are not background."""
    graph, limits = grey.graph, config.limits
    profile = graph.ReduceMean(grey, [1])
    is_metal = profile > float(limits.dark_level if config.background == "dark" else -1)
    if config.background == "bright":
        is_metal = graph.Less(profile, float(SATURATED_LEVEL))
    weights = is_metal.cast(np.float32)
    level = _compute_mean(grey, weights)
    saturated_fraction = _compute_mean(grey >= float(SATURATED_LEVEL), weights)
    fine, medium, coarse = (_measure_second_difference(grey, weights, lag) ** 2.0 for lag in LAGS)
    pixel_count = graph.ReduceSum(weights, keepdims=0) * grey.get_size(1).take(0)
    sampling_error = graph.Min(pixel_count, float(OVERALL_PIXEL_COUNT)) ** -0.5
    noise_factor = graph.Min(sampling_error * SAMPLING_MARGIN, MAX_SAMPLING_MARGIN) + NOISE_FACTOR
    variance = medium - fine * noise_factor - graph.Relu(coarse - medium) * COARSE_WEIGHT
    gain = graph.Clip(graph.Div(float(REFERENCE_LEVEL), level + 1.0), 1.0, MAX_GAIN)
    detail = gain * graph.Sqrt(graph.Relu(variance) * VARIANCE_SCALE)
    return (
        (level >= float(limits.min_metal_level))
        & graph.LessOrEqual(saturated_fraction, float(limits.max_saturated_fraction))
        & (detail >= float(limits.min_detail))
        & (fine > 0.0)
    )


def _check_tile_limits(grey: Value, limits: QualityLimits) -> Value:
    """Follows `TileQualityChecker`, with the whole image as one tile."""
    graph = grey.graph
    weights = graph.ReduceMean(grey, [1]) * 0.0 + 1.0
    dark_fraction = _compute_mean(graph.Less(grey, float(limits.dark_level)), weights)
    bright_fraction = _compute_mean(grey >= float(BRIGHT_LEVEL), weights)
    detail = _measure_second_difference(grey, weights, 1) / _compute_mean(grey, weights)
    return (
        graph.LessOrEqual(dark_fraction, float(limits.dark_fraction[0]))
        & graph.LessOrEqual(bright_fraction, float(limits.bright_fraction[0]))
        & (detail > float(limits.detail))
    )


def _compute_mean(values: Value, weights: Value) -> Value:
    """Return the mean of `values` (1, H, W), with the column `weights` (1, 1, W)."""
    graph = values.graph
    profile = graph.ReduceMean(values.cast(np.float32), [1])
    return graph.ReduceSum(profile * weights, keepdims=0) / graph.ReduceSum(weights, keepdims=0)


def _measure_second_difference(grey: Value, weights: Value, lag: int) -> Value:
    """Return the mean absolute second difference in x at `lag`, within the columns of `weights`."""
    graph = grey.graph
    bounds = [(0, -2 * lag), (lag, -lag), (2 * lag, _END_INDEX)]
    left, middle, right = (graph.Slice(grey, [start], [end], [2]) for start, end in bounds)
    inner_weights = graph.Min(*(graph.Slice(weights, [start], [end], [2]) for start, end in bounds))
    return _compute_mean(graph.Abs(left + right - middle * 2.0), inner_weights)
