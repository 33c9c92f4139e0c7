"""Random textures with marks, varied enough to excite any network that was trained on surfaces."""

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.imaging.synthetic_defects import add_synthetic_defect


def generate_textured_image(rng: np.random.Generator, side: int, channel_count: int) -> Pixels:
    """Draw from `rng` an image (`side`, `side`, `channel_count`): a grain, blotches and defects."""
    surface = 1 + np.exp(rng.uniform(-4.3, -2)) * _generate_spectral_noise(rng, side)
    image = surface[..., None] * rng.uniform(70, 170) * _draw_tint(rng, channel_count)
    for _ in range(rng.integers(3)):
        excess = _generate_spectral_noise(rng, side) - rng.uniform(0.5, 2.5)
        opacity = (excess * rng.uniform(1, 4)).clip(0, 1)
        if rng.random() < 0.5:
            envelope = rng.normal(0, 2, (4, 4))
            opacity *= cv2.resize(envelope, (side, side), interpolation=cv2.INTER_CUBIC).clip(0, 1)
        contrast = np.exp(rng.uniform(-2.3, -0.4)) * rng.choice([-1, -1, 1])
        image *= 1 + opacity[..., None] * contrast * _draw_tint(rng, channel_count)
    pixels: Pixels = image.clip(0, 255).astype(np.uint8)
    for _ in range(rng.integers(3)):
        add_synthetic_defect(rng, pixels)
    return pixels


def _draw_tint(rng: np.random.Generator, channel_count: int) -> Array:
    return np.exp(rng.normal(0, rng.uniform(0, 0.25), channel_count) * (channel_count > 1))


def _generate_spectral_noise(rng: np.random.Generator, side: int) -> Array:
    """Return noise of unit variance, with a random power law, elongation and blur."""
    rows, columns = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)
    elongation = np.exp(rng.normal(0, 0.7))
    frequencies = np.hypot(rows * elongation, columns / elongation)
    amplitudes = (frequencies + np.exp(rng.uniform(-4.5, -1.5))) ** -rng.uniform(0.5, 2)
    amplitudes *= np.exp(-((np.hypot(rows, columns) * rng.uniform(0, 4)) ** 2))
    amplitudes[0, 0] = 0
    spectrum = amplitudes * np.fft.rfft2(rng.standard_normal((side, side)))
    noise = np.fft.irfft2(spectrum, (side, side))
    return np.asarray(noise / noise.std())
