"""What the imaging check measures in one frame."""

import cv2
import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.schema import StrictModel
from millsight.runtime.metal.checks import measure_level
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.crop import MetalCrop
from millsight.runtime.metal.detail import MIN_WIDTH, measure_detail
from millsight.runtime.metal.region import MetalRegion, find_metal_region
from millsight.runtime.metal.saturation import SATURATED_LEVEL

PROFILE_BIN_COUNT = 12
# Below this, `measure_detail` measures again on a larger sample.
_PRECISE_DETAIL = 3.0
_NOISE_SAMPLE_ROWS = 64
# Immerkaer's kernel cancels smooth structure, and multiplies white noise's deviation by 6.
_NOISE_KERNEL = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6
_MEDIAN_TO_DEVIATION = 1.4826


class ImagingMeasurement(StrictModel):
    level: float
    """The metal's mean grey level."""
    saturated_fraction: float
    detail: float | None
    """The texture's amplitude above the noise, in grey levels. None if the metal is too narrow."""
    noise: float
    """The deviation of pixel noise, in grey levels. The finest texture counts too."""
    edge_count: int
    has_bright_background: bool
    """Whether strip edges are found against a bright background, whatever the setting is."""
    metal_columns: tuple[int, int]
    profile: list[float]
    """The mean grey level in `PROFILE_BIN_COUNT` lanes across the metal."""


def measure_imaging(grey: Pixels, region: MetalRegion) -> ImagingMeasurement:
    """Measure the metal in `region` of the frame `grey` (H, W)."""
    metal = np.ascontiguousarray(MetalCrop(grey, region).inner_pixels)
    sample = metal[:: len(metal) // _NOISE_SAMPLE_ROWS + 1]
    first_row = max(len(metal) - _NOISE_SAMPLE_ROWS, 0) // 2
    band = metal[first_row : first_row + _NOISE_SAMPLE_ROWS]
    residuals = np.abs(cv2.filter2D(band, cv2.CV_32F, _NOISE_KERNEL))
    column_means = cv2.reduce(sample, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    profile = cv2.resize(column_means, (PROFILE_BIN_COUNT, 1), interpolation=cv2.INTER_AREA)
    is_measurable = metal.shape[1] >= MIN_WIDTH
    return ImagingMeasurement(
        level=measure_level(metal),
        saturated_fraction=float((sample >= SATURATED_LEVEL).mean()),
        detail=measure_detail(metal, _PRECISE_DETAIL, 0).overall if is_measurable else None,
        noise=_MEDIAN_TO_DEVIATION * float(np.median(residuals[::2, ::2])),
        edge_count=sum(region.bounded),
        has_bright_background=any(
            find_metal_region(grey, MetalConfig(background="bright")).bounded
        ),
        metal_columns=region.inner_columns,
        profile=profile.ravel().round().tolist(),
    )
