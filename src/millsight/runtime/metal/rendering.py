"""Rendering a frame as the network sees it.

The exposure is kept, because networks normalise it. Columns that show no metal can be replaced by
a mirror image of the metal beside them, and the lighting can be levelled across the strip.
"""

from functools import lru_cache

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.region import (
    EDGE_MARGIN,
    MetalRegion,
    convert_to_grey,
    get_view_columns,
)

_BAND_ROWS = 64
_PROFILE_STEP = 16
_MIN_LIT_LEVEL = 20
_MIN_LIGHT_RATIO = 1.1
_MAX_GAIN = 2.5
_GAIN_ROWS = 128


def render_metal(pixels: Pixels, region: MetalRegion, config: MetalConfig, tile: int) -> Pixels:
    """Return the network's input in the shape of `pixels`, or `pixels` itself if unchanged.

    `region` locates the metal, and `config` says what to cover and level. `tile` is the width that
    the network sees at once, in frame pixels.
    """
    height, width = pixels.shape[:2]
    view = get_view_columns(width, config)
    covers_background = config.cover_background and any(region.bounded)
    gain = _fit_gain(pixels, region, tile) if config.even_lighting else None
    if gain is None and not covers_background and view == (0, width):
        return pixels
    rendered = pixels.copy() if gain is None else _apply_gain(pixels, gain)
    if not covers_background:
        _mirror_outwards(rendered, *view)
        return rendered
    left_margin, right_margin = (EDGE_MARGIN * bounded for bounded in region.bounded)
    for top in range(0, height, _BAND_ROWS):
        lefts, rights = zip(region.get_edges(top), region.get_edges(top + _BAND_ROWS), strict=True)
        left, right = round(max(lefts)) + left_margin, round(min(rights)) - right_margin
        _mirror_outwards(
            rendered[top : top + _BAND_ROWS], *((left, right) if left < right else view)
        )
    return rendered


def _mirror_outwards(band: Pixels, left: int, right: int) -> None:
    """Overwrite the columns outside `left:right` with reflections of those inside."""
    width = band.shape[1]
    while left > 0:
        count = min(left, right - left)
        band[:, left - count : left] = cv2.flip(band[:, left : left + count], 1)
        left -= count
    while right < width:
        count = min(width - right, right)
        band[:, right : right + count] = cv2.flip(band[:, right - count : right], 1)
        right += count


@lru_cache(maxsize=32)
def _build_polynomial_basis(point_count: int, degree: int) -> Array:
    basis = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, point_count), degree)
    return np.array([basis, np.linalg.pinv(basis).T])


def _fit_gain(pixels: Pixels, region: MetalRegion, tile: int) -> Array | None:
    """A gain for each column, from a polynomial too stiff to follow a scratch or a stain."""
    left, right = region.inner_columns
    if right - left < max(2 * tile, 4 * _PROFILE_STEP):
        return None
    first, end = left + EDGE_MARGIN, right - EDGE_MARGIN
    sample = pixels[:: max(min(len(pixels) // 8, 32), 1), first:end:_PROFILE_STEP]
    grey = convert_to_grey(sample)
    profile = np.sort(grey, axis=0)[len(grey) // 2]
    if profile.min() < _MIN_LIT_LEVEL:
        return None
    degree = min((right - left) // tile, len(profile) // 2, 8)
    basis, inverse = _build_polynomial_basis(len(profile), degree)
    measured = np.log(profile.astype(float))
    light = basis @ (measured @ inverse)
    light = np.exp(basis @ (measured.clip(light - 0.05, light + 0.05) @ inverse))
    if light.max() < _MIN_LIGHT_RATIO * light.min():
        return None
    gain = (light.mean() / light).clip(1 / _MAX_GAIN, _MAX_GAIN)
    return np.interp(np.arange(pixels.shape[1]), np.arange(first, end, _PROFILE_STEP), gain)


def _apply_gain(pixels: Pixels, gain: Array) -> Pixels:
    # uint8 times uint8 is OpenCV's fast path. Dithering hides the quantisation of the gain.
    unit = gain.max() / 254
    dithered = (gain / unit + np.array([[0.125], [0.625], [0.375], [0.875]])).astype(np.uint8)
    if pixels.ndim == 3:
        dithered = np.dstack([dithered] * 3)
    factors = np.concatenate([dithered] * (_GAIN_ROWS // 4))
    levelled = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), _GAIN_ROWS):
        rows = pixels[top : top + _GAIN_ROWS]
        cv2.multiply(rows, factors[: len(rows)], levelled[top : top + _GAIN_ROWS], unit)
    return levelled
