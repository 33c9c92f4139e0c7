"""The surface checks that average over a frame, on the pixels inside a region of interest alone.

The fill around the region is sheared and weights its edges more, so it can hide or imitate a fault.
"""

import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.part_inspection.roi import RegionOfInterest
from millsight.runtime.metal.checks import find_violations, measure_level
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.detail import MIN_WIDTH, measure_detail
from millsight.runtime.metal.region import find_metal_region
from millsight.runtime.metal.saturation import SATURATED_LEVEL

_MAX_SEGMENT_COUNT = 4096


def _change_limits(config: MetalConfig, **limits: float) -> MetalConfig:
    return config.model_copy(update={"limits": config.limits.model_copy(update=limits)})


class RoiChecker:
    """Measures a stack of row segments from all over the region.

    Attributes:
        fill_config: The checks that remain for the filled image.
    """

    def __init__(self, roi: RegionOfInterest, config: MetalConfig) -> None:
        """Prepare to apply the limits of `config` within `roi`."""
        self._roi, self._limits = roi, config.limits
        height, width = roi.mask.shape
        segments = roi.mask[:, : width - width % MIN_WIDTH].reshape(height, -1, MIN_WIDTH)
        rows, columns = np.nonzero(segments.all(axis=2))
        starts = rows * width + columns * MIN_WIDTH
        sample = np.linspace(0, len(starts) - 1, min(len(starts), _MAX_SEGMENT_COUNT)).astype(int)
        self._segment_indices = starts[sample, None] + np.arange(MIN_WIDTH)
        self.fill_config = _change_limits(config, min_detail_ratio=0)
        self._window_config = config
        if len(starts):  # A narrower region has only the filled image.
            self.fill_config = _change_limits(
                self.fill_config, min_detail=0, max_saturated_fraction=1
            )
            self._window_config = _change_limits(config, min_detail=0)

    def find_uninspected(self, pixels: Pixels) -> tuple[Region, ...]:
        """Return the whole region, once for each check that the grey, filled `pixels` fail."""
        limits, codes = self._limits, []
        if (segments := pixels.take(self._segment_indices)).size:
            if measure_level(segments.reshape(1, -1)) < limits.min_metal_level:
                codes.append(ReasonCode.TOO_DARK)
            elif np.mean(segments >= SATURATED_LEVEL) > limits.max_saturated_fraction:
                codes.append(ReasonCode.SATURATED)
            elif measure_detail(segments, limits.min_detail, 0).overall < limits.min_detail:
                codes.append(ReasonCode.BLURRED)
        if not codes and self._is_window_blurred(pixels):
            codes.append(ReasonCode.BLURRED)
        return tuple(Region.from_code((0, 0, *self._roi.size), code) for code in codes)

    def _is_window_blurred(self, pixels: Pixels) -> bool:
        """Motion blur and blurred zones need neighbouring rows and columns."""
        window, config = np.ascontiguousarray(pixels[self._roi.inner_window]), self._window_config
        violations = find_violations(window, find_metal_region(window, config), config)
        return any(violation.kind is ReasonCode.BLURRED for violation in violations)
