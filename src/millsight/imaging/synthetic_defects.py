"""Synthetic defects on real metal, as training targets for anomaly models.

A defect is a shape and a transform of the pixels inside it, sampled independently. Its contrast is
relative to the metal's texture, so it is equally visible on rough and smooth surfaces.
"""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.imaging.simulation import generate_smooth_noise

Generator = np.random.Generator

_MAX_ATTEMPTS = 6
_MIN_TEXTURE_AMPLITUDE = 0.7
_MAX_CONTRAST_RATIO = 0.8
_WIDE_AREA = 600
_SUBPIXEL_BITS = 4


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(max(low, high))))


# A shape generator takes the image's height and width, and returns an opacity map from 0 to 1.


def _generate_oval(rng: Generator, height: float, width: float, softness: float) -> Array:
    rows, columns = (
        np.linspace(-1.2, 1.2, int(1.2 * side) + 3, dtype=np.float32) for side in (height, width)
    )
    slant = rng.uniform(-0.6, 0.6)
    radius = np.hypot(rows[:, None], (columns + slant * rows[:, None]) * (1 + abs(slant)))
    roughness = generate_smooth_noise(rng, len(rows), len(columns), height / 4 + 1, width / 4 + 1)
    roughness *= rng.uniform(0.03, 0.2)
    return ((1 - radius + roughness) / softness).clip(0, 1)


def _generate_spot(rng: Generator, _height: int, _width: int) -> Array:
    size, aspect = _sample_log_uniform(rng, 3, 22), _sample_log_uniform(rng, 0.6, 1.7)
    return _generate_oval(rng, size * aspect, size / aspect, rng.uniform(0.15, 0.6))


def _generate_blotch(rng: Generator, height: int, width: int) -> Array:
    blotch_height = _sample_log_uniform(rng, 14, 0.9 * height)
    blotch_width = _sample_log_uniform(rng, 14, 0.9 * width)
    return _generate_oval(rng, blotch_height, blotch_width, _sample_log_uniform(rng, 0.04, 0.6))


def _generate_spatter(rng: Generator, height: int, width: int) -> Array:
    envelope = _generate_blotch(rng, height, width)
    grain_x = _sample_log_uniform(rng, 2, 9)
    grain_y = grain_x * _sample_log_uniform(rng, 0.6, 2)
    drops = generate_smooth_noise(rng, envelope.shape[0], envelope.shape[1], grain_y, grain_x)
    return envelope * ((drops - rng.uniform(0, 1.1)) * 3).clip(0, 1)


def _generate_line(rng: Generator, height: int, width: int) -> Array:
    """A curved crack, or a straight scratch."""
    length, straight = _sample_log_uniform(rng, 16, 1.2 * max(height, width)), rng.random() < 0.4
    heading = rng.integers(2) * math.pi / 2 + rng.normal(0, 0.06 if rng.random() < 0.5 else 1)
    curvature = 0 if straight else rng.uniform(0.1, 0.5)
    steps = int(length / 5)
    angles = heading + curvature * (rng.normal(size=steps) + rng.normal(0, 0.2, steps).cumsum())
    points = 5 * np.cumsum([[0, 0], *zip(np.cos(angles), np.sin(angles), strict=True)], axis=0)
    points = points - points.min(axis=0) + 4
    columns, rows = (points.max(axis=0) + 5).astype(int).tolist()
    canvas = np.zeros((rows, columns), np.uint8)
    corners = (points * 2**_SUBPIXEL_BITS).astype(np.int32)
    thickness = int(rng.choice([1, 1, 1, 1, 2, 3, 5]))
    cv2.polylines(canvas, [corners], False, 255, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    intensity = (0.9 + 0.2 * generate_smooth_noise(rng, rows, columns, 12, 12)).clip(0.3, 1)
    return canvas * intensity / np.float32(255)


def _generate_band(rng: Generator, height: int, width: int) -> Array:
    """A band across the whole image, such as a roll or a grinding wheel leaves."""
    rotated = rng.random() < 0.4
    extent, length = (width, height) if rotated else (height, width)
    breadth = int(_sample_log_uniform(rng, 20, 1.3 * extent))
    slope = np.linspace(-0.5, 0.5, length, dtype=np.float32) * rng.normal(0, 0.08 * length)
    displacement = generate_smooth_noise(rng, 1, length, 1, 90) * rng.uniform(0, 3) + slope
    half_extent = breadth / 2 + abs(displacement).max()
    offsets = abs(np.arange(-half_extent, half_extent, dtype=np.float32)[:, None] + displacement)
    opacity = ((breadth / 2 - offsets) / rng.uniform(1, 3)).clip(0, 1)
    return opacity.T if rotated else opacity


# A transform takes the metal and a strength in grey levels, and returns the difference to add.


def _darken_surface(_rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    return metal * -min(strength / (metal.mean() + 1), 0.95)


def _brighten_surface(_rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    return metal * (strength / (metal.mean() + 1))


def _emboss_surface(rng: Generator, _metal: Array, opacity: Array, strength: float) -> Array:
    """A dent: lit on one side and shaded on the other."""
    rotation, smooth = rng.uniform(0, 2 * math.pi), cv2.GaussianBlur(opacity, (5, 5), 0)
    down, across = np.gradient(smooth)
    slope = down * math.sin(rotation) + across * math.cos(rotation)
    return (slope * (1.5 * strength / (abs(slope).max() + 1e-3)))[..., None]


def _roughen_surface(rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    grain, aspect = _sample_log_uniform(rng, 1.2, 6), _sample_log_uniform(rng, 0.4, 2.5)
    noise = generate_smooth_noise(
        rng, len(metal), metal.shape[1], max(1, grain * aspect), max(1, grain / aspect)
    )
    return (0.6 * strength * (noise + rng.uniform(-1, 0.5)))[..., None]


def _scale_texture(rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    """Scale the texture's contrast, and shift the brightness slightly."""
    grain = metal - cv2.blur(metal, (9, 9)).reshape(metal.shape)
    gain = rng.uniform(-0.9, -0.35) if rng.random() < 0.5 else _sample_log_uniform(rng, 0.4, 2)
    return grain * gain + rng.uniform(-0.3, 0.3) * strength


def _shift_texture(rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    """Translate the texture, so that its streaks break at the defect's edge."""
    grain = metal - cv2.blur(metal, (15, 15)).reshape(metal.shape)
    shifted = np.roll(grain, rng.integers(4, 40, 2), (0, 1)) * _sample_log_uniform(rng, 0.5, 2)
    return shifted - grain + rng.uniform(-0.3, 0.3) * strength


def _rotate_texture(rng: Generator, metal: Array, _opacity: Array, strength: float) -> Array:
    """Rotate and enlarge the texture."""
    height, width = metal.shape[:2]
    rotation = cv2.getRotationMatrix2D(
        (width / 2, height / 2), rng.uniform(25, 155), rng.uniform(1, 2)
    )
    rotated = cv2.warpAffine(metal, rotation, (width, height), borderMode=cv2.BORDER_REFLECT)
    return rotated.reshape(metal.shape) - metal + rng.uniform(-0.7, 0.4) * strength


_PixelTransform = Callable[[Generator, Array, Array, float], Array]
_SMALL_SHAPE_TRANSFORMS: list[_PixelTransform] = [
    *[_darken_surface] * 6,
    _brighten_surface,
    _emboss_surface,
]
_WIDE_SHAPE_TRANSFORMS: list[_PixelTransform] = [
    _darken_surface,
    _darken_surface,
    _brighten_surface,
    _roughen_surface,
    _roughen_surface,
    _scale_texture,
    _rotate_texture,
    _shift_texture,
]
_BAND_TRANSFORMS: list[_PixelTransform] = [
    _darken_surface,
    _brighten_surface,
    _scale_texture,
    _shift_texture,
    _shift_texture,
    _roughen_surface,
]
_DEFECT_GENERATORS: list[tuple[Callable[[Generator, int, int], Array], list[_PixelTransform]]] = [
    *[
        (_generate_spot, _SMALL_SHAPE_TRANSFORMS),
        (_generate_line, _SMALL_SHAPE_TRANSFORMS),
        (_generate_blotch, _WIDE_SHAPE_TRANSFORMS),
    ]
    * 3,
    (_generate_spatter, _SMALL_SHAPE_TRANSFORMS),
    *[(_generate_band, _BAND_TRANSFORMS)] * 3,
]


def _position_shape(rng: Generator, opacity: Array, height: int, width: int) -> tuple[Array, Any]:
    """Return the visible part of `opacity`, and its slices in the image. The border crops some."""
    source_slices, target_slices = [], []
    for size, extent in zip(opacity.shape, (height, width), strict=True):
        if size == extent:
            start = 0
        elif size > 0.6 * extent or rng.random() < 0.15:
            visible_length = int(min(size, extent) * rng.uniform(0.35, 0.75)) + 1
            start = int(rng.choice([visible_length - size, extent - visible_length]))
        else:
            start = int(rng.integers(extent - size + 1))
        source_slices.append(slice(max(-start, 0), min(size, extent - start)))
        target_slices.append(slice(max(start, 0), min(start + size, extent)))
    return np.ascontiguousarray(opacity[*source_slices], np.float32), tuple(target_slices)


def _measure_texture_amplitude(pixels: Pixels, target_slices: Any) -> float:
    """Return the deviation from the local mean around `target_slices`, in grey levels."""
    rows, columns = (slice(max(axis.start - 10, 0), axis.stop + 10) for axis in target_slices)
    neighbourhood = np.ascontiguousarray(pixels[rows, columns, 0])
    deviations = cv2.absdiff(neighbourhood, cv2.blur(neighbourhood, (9, 9)))
    return max(1.25 * cv2.mean(deviations)[0], _MIN_TEXTURE_AMPLITUDE)


def add_synthetic_defect(rng: Generator, pixels: Pixels, min_contrast_scale: float = 1.0) -> Array:
    """Draw a defect from `rng` in `pixels` (H, W, C), and return its boolean mask (H, W).

    `min_contrast_scale` scales its lowest contrast. If no attempt is visible, `pixels` is unchanged
    and the mask is empty.
    """
    height, width, channels = pixels.shape
    mask = np.zeros((height, width), bool)
    for _ in range(_MAX_ATTEMPTS):
        shape, transforms = _DEFECT_GENERATORS[rng.integers(len(_DEFECT_GENERATORS))]
        opacity, target_slices = _position_shape(rng, shape(rng, height, width), height, width)
        if rng.random() < 0.5:  # Lens blur.
            opacity = cv2.GaussianBlur(opacity, (5, 5), rng.uniform(0.5, 1.3))
            opacity = opacity / max(float(opacity.max()), 0.2)
        covered = opacity > 0.35
        area = np.count_nonzero(covered)
        if area < 3:
            continue
        metal = pixels[target_slices].astype(np.float32)
        # A smaller defect needs more contrast.
        texture_amplitude = _measure_texture_amplitude(pixels, target_slices)
        min_strength = min_contrast_scale * texture_amplitude * (0.35 + 12 / area**0.4)
        # A large defect is too easy unless it is faint, so it gets the lower of two samples.
        max_strength = _MAX_CONTRAST_RATIO * float(metal.mean())
        strength = min(
            _sample_log_uniform(rng, min_strength, max_strength)
            for _ in range(1 + (area > _WIDE_AREA))
        )
        transform = transforms[rng.integers(len(transforms))]
        added = transform(rng, metal, opacity, strength)
        if channels > 1 and rng.random() < 0.4:
            added = added * rng.uniform(-1, 1.5, (channels,))
        if transform is not _emboss_surface:
            added = added * opacity[..., None]
        modified = (metal + added).clip(0, 255)
        if abs(modified - metal)[covered].mean() >= 0.45 * min_strength:
            pixels[target_slices] = modified + 0.5
            mask[target_slices] = covered
            break
    return mask
