"""Simulated rolled strip with known defects, for the demo and as clean metal in training."""

from collections.abc import Callable

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Box

Generator = np.random.Generator


def generate_smooth_noise(
    rng: Generator, height: int, width: int, grain_y: float, grain_x: float
) -> Array:
    """Return noise (`height`, `width`) of about unit variance, drawn from `rng`.

    Its features measure `grain_y` x `grain_x` pixels.
    """
    shape = (int(height / grain_y) + 2, int(width / grain_x) + 2)
    coarse = rng.standard_normal(shape, dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def generate_clean_strip(rng: Generator, height: int, width: int) -> Pixels:
    """Return metal (`height`, `width`) with uneven lighting, streaks and noise from `rng`."""
    lighting = rng.uniform(0, 0.07) * generate_smooth_noise(rng, height, width, 500, 250)
    streak_amplitude, streak_width = rng.uniform(0, 0.006), rng.uniform(2, 8)
    streaks = streak_amplitude * generate_smooth_noise(rng, height, width, 150, streak_width)
    mottle = rng.uniform(0, 0.005) * generate_smooth_noise(rng, height, width, 14, 10)
    grain = rng.uniform(0.011, 0.03) * generate_smooth_noise(rng, height, width, 1.5, 1.5)
    surface = rng.uniform(90, 160) * (1 + lighting + streaks + mottle + grain)
    return surface.clip(0, 255).astype(np.uint8)


def _generate_blob(rng: Generator, height: int, width: int, roughness: float) -> Array:
    rows, columns = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    noise = generate_smooth_noise(rng, height, width, 9, 7)
    radius = np.hypot(rows, columns) + roughness * abs(noise)
    return np.clip((1 - radius) * 7, 0, 1)


def _generate_line(rng: Generator, length: int) -> Array:
    profile = np.exp(-((np.arange(11) - 5) ** 2) / 5)
    return profile * (0.3 + 0.04 * generate_smooth_noise(rng, length, 1, 25, 1))


# Each takes the image's height, and returns the fraction of the light that each pixel loses.
DEFECT_GENERATORS: dict[str, Callable[[Generator, int], Array]] = {
    "hole": lambda rng, _: 0.9 * _generate_blob(rng, 34, int(rng.integers(36, 80)), 0.02),
    "spot": lambda rng, _: (
        0.6 * _generate_blob(rng, int(rng.integers(40, 90)), int(rng.integers(40, 90)), 0.35)
    ),
    "pit": lambda rng, _: 0.55 * _generate_blob(rng, int(rng.integers(10, 17)), 14, 0.1),
    "line": lambda rng, height: _generate_line(rng, int(height * rng.uniform(0.5, 0.9))),
}


def add_simulated_defect(rng: Generator, pixels: Pixels, kind: str) -> Box:
    """Draw a defect of `kind` in `pixels` at a position from `rng`, and return its box."""
    darkening = DEFECT_GENERATORS[kind](rng, pixels.shape[0])
    height, width = darkening.shape
    y = int(rng.integers(pixels.shape[0] - height + 1))
    x = int(rng.integers(pixels.shape[1] - width + 1))
    patch = pixels[y : y + height, x : x + width]
    patch[:] = patch * (1 - darkening)
    return x, y, x + width, y + height
