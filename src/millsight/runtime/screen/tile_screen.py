"""The first stage of the cascade: a score for each cell, and cheap quality checks for each tile."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from millsight.core.arrays import Array, Pixels
from millsight.core.parallel import ordered_map
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.graph_outputs import ScreenOutput
from millsight.runtime.manifest import QualityLimits
from millsight.runtime.quality import measure_quality
from millsight.runtime.steps.screen import SCREEN_CELL_SIZE, SCREEN_PATCH_SIZE, ScreenStep

_BAND_PIXELS = 2**23
_MIN_BAND_CELLS = 8
_PROBE_SHAPE = 16, 32
_PROBES_PER_SIDE = 3
_SAMPLES_PER_SIDE = 24
# These measurements sample little of a tile, so they select it well below the quality limits.
_QUALITY_LIMIT_RATIO = 0.5
_BRIGHT_LEVEL = 248


@dataclass(frozen=True, slots=True)
class TileScreen:
    """`audit_rate` and `spot_check` are described in `PipelineOptions`."""

    session: InferenceSession
    step: ScreenStep
    limits: QualityLimits
    audit_rate: float
    spot_check: bool

    def score_cells(self, pixels: Pixels) -> Array:
        """Return the score of each cell of `pixels`, (rows, columns), computed in bands of rows."""
        height, width = pixels.shape[:2]
        band_cells = max(_BAND_PIXELS // (width * SCREEN_CELL_SIZE), _MIN_BAND_CELLS)
        band_rows = band_cells * SCREEN_CELL_SIZE

        def score_band(top: int) -> Array:
            # The receptive field extends less than one cell, so bands agree where they meet.
            margin = min(top, SCREEN_CELL_SIZE)
            band = pixels[top - margin : top + band_rows + SCREEN_CELL_SIZE]
            output = ScreenOutput(*self.session(_pack_cells(band)))
            first_row = margin // SCREEN_CELL_SIZE
            return output.cell_scores[0, 0, first_row : first_row + band_cells]

        tops = range(0, height, band_rows)
        return score_band(0) if len(tops) == 1 else np.vstack(list(ordered_map(score_band, tops)))

    def find_quality_outliers(self, pixels: Pixels, regions: Array) -> Array:
        """Mask the `regions` (N, 4) of `pixels` that need the full quality checks.

        This does not depend on the network.
        """
        if (regions[0, 2:] - regions[0, :2] <= _PROBE_SHAPE[::-1]).any():
            return np.ones(len(regions), bool)
        is_outlier = _find_poorly_exposed(pixels, regions, self.limits)
        ranges = self.step.detail, self.step.sharpness
        for values, (low, high) in zip(_measure_texture(pixels, regions), ranges, strict=True):
            is_outlier |= (values < low) | (values > high)
        return is_outlier


def _pack_cells(pixels: Array) -> Array:
    """Return the graph's input. An image whose sides are whole cells is not copied."""
    bottom, right = -pixels.shape[0] % SCREEN_CELL_SIZE, -pixels.shape[1] % SCREEN_CELL_SIZE
    if bottom or right:
        pixels = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REFLECT_101)
    height, width = pixels.shape[:2]
    return np.ascontiguousarray(pixels).reshape(1, height, width // SCREEN_PATCH_SIZE, -1)


def _build_sample_grid(regions: Array, count: int, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Return the tops and lefts of `count` x `count` evenly spaced windows in each region."""
    fractions = (np.arange(count) + 0.5) / count
    x0, y0, x1, y1 = regions.T[..., None]
    tops = (y0 + fractions * (y1 - y0 - shape[0])).astype(int)
    lefts = (x0 + fractions * (x1 - x0 - shape[1])).astype(int)
    return tops[:, :, None], lefts[:, None]


def _measure_texture(pixels: Pixels, regions: Array) -> tuple[Array, Array]:
    """Return the mean detail and the median sharpness of a few small probes in each region."""
    channels = pixels.reshape(*pixels.shape[:2], -1)
    windows = sliding_window_view(channels, (*_PROBE_SHAPE, channels.shape[2]))
    probes = windows[_build_sample_grid(regions, _PROBES_PER_SIDE, _PROBE_SHAPE)]
    quality = measure_quality(probes.reshape(-1, *windows.shape[3:]), 0)
    detail = quality.detail.reshape(len(regions), -1)
    sharpness = quality.sharpness.reshape(len(regions), -1)
    return detail.mean(axis=1), np.sort(sharpness)[:, sharpness.shape[1] // 2]


def _find_poorly_exposed(pixels: Pixels, regions: Array, limits: QualityLimits) -> Array:
    levels: Array = pixels[_build_sample_grid(regions, _SAMPLES_PER_SIDE, (0, 0))]
    if levels.ndim == 4 and levels.shape[3] == 3:
        levels = cv2.cvtColor(levels.reshape(len(regions), -1, 3), cv2.COLOR_RGB2GRAY)
    levels = levels.reshape(len(regions), -1)
    count_scale = _QUALITY_LIMIT_RATIO * levels.shape[1]
    is_dark = (levels <= limits.dark_level).sum(axis=1) > count_scale * limits.dark_fraction[0]
    is_bright = (levels >= _BRIGHT_LEVEL).sum(axis=1) > count_scale * limits.bright_fraction[0]
    return np.asarray(is_dark | is_bright)
