"""From a frame to the segmenter's input. Training and inspection both use it."""

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.runtime.manifest import STRIDE
from millsight.runtime.steps.segmentation import PATCH_SIZE

TARGET_BRIGHTNESS = 100
MIN_BRIGHTNESS = 25
SAMPLES_PER_SIDE = 32


def rescale_image(pixels: Pixels, scale: float) -> Pixels:
    """Resize `pixels` by exactly `scale`. Each halving takes OpenCV's fast path."""
    while scale <= 0.5:
        pixels = np.asarray(cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        scale *= 2
    if scale == 1:
        return pixels
    return np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale))


def normalize_exposure(pixels: Pixels) -> Pixels:
    """Scale the brightness of the metal in `pixels` to `TARGET_BRIGHTNESS`.

    Weighting each pixel by its brightness keeps a black background out of the mean.
    """
    height, width = pixels.shape[:2]
    sample = pixels[:: height // SAMPLES_PER_SIDE + 1, :: width // SAMPLES_PER_SIDE + 1]
    values = sample.astype(np.float32).ravel()
    brightness = float(values @ values) / (float(values.sum()) + 1)
    gain = TARGET_BRIGHTNESS / max(brightness, MIN_BRIGHTNESS)
    return np.asarray(cv2.convertScaleAbs(pixels, alpha=gain))


def pad_to_stride(pixels: Pixels) -> Pixels:
    """Mirror the bottom and right of `pixels` until both sides are multiples of `STRIDE`."""
    bottom, right = -pixels.shape[0] % STRIDE, -pixels.shape[1] % STRIDE
    if not (bottom or right):
        return pixels
    return np.asarray(cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REFLECT_101))


def create_network_input(pixels: Pixels, scale: float) -> Pixels:
    """Return `pixels` resized by `scale`, with normalised exposure, padded to the stride."""
    return pad_to_stride(normalize_exposure(rescale_image(pixels, scale)))


def pack_patches(batch: Pixels) -> Array:
    """View `batch`, (N, H, W) or (N, H, W, C), as the graph's input, (N, H, W / 4, 4 * C)."""
    count, height, width = batch.shape[:3]
    return batch.reshape(count, height, width // PATCH_SIZE, -1)
