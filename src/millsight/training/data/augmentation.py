"""Data augmentation. `strength` runs from 0 to about 1.5."""

import math

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import clip_boxes, compute_box_sizes
from millsight.training.data.image_cache import TrainingSample, get_defect_mask

Generator = np.random.Generator

# A box cut by the view's edge stays if this much of each side, or this many pixels, is left.
_MIN_VISIBLE_FRACTION = 0.35
_MIN_VISIBLE_PIXELS = 14
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


def sample_random_crop(
    rng: Generator, sample: TrainingSample, height: int, width: int, focus: Array, strength: float
) -> TrainingSample:
    """Return a randomly zoomed and flipped crop, with its boxes and mask.

    Args:
        rng: The source of randomness.
        sample: The image to crop.
        height: Of the crop, in pixels.
        width: Of the crop, in pixels.
        focus: A point (x, y) that the crop contains.
        strength: Widens the range of the zoom.
    """
    size, crop_size = np.array(sample.pixels.shape[1::-1]), np.array([width, height])
    spread = 0.1 + 0.3 * strength
    zoom = np.exp(rng.uniform(-spread, spread) + rng.uniform(-spread, spread, 2) / 2)
    # Enlarge rather than pad: inspection never shows the network a padded border.
    zoom = np.maximum(zoom, crop_size / size)
    span = crop_size / zoom
    start = np.clip(focus - span * rng.uniform(0.1, 0.9, 2), 0, np.maximum(size - span, 0))
    flipped = rng.random(2) < 0.5
    factor = np.where(flipped, -zoom, zoom)
    shift = np.where(flipped, crop_size, 0) - start * factor

    # Work on the part in view: OpenCV cannot warp an image longer than 32,767 pixels.
    x0, y0 = origin = np.maximum(start - 2, 0).astype(int)
    x1, y1 = (start + span + 3).astype(int)
    # OpenCV counts from the first pixel's centre, boxes from its corner.
    matrix = np.column_stack([np.diag(factor), shift + factor * (origin + 0.5) - 0.5])

    def warp_layer(layer: Pixels) -> Pixels:
        region = layer[y0:y1, x0:x1]
        warped: Array = cv2.warpAffine(
            region, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE
        )
        return warped.reshape(height, width, -1)

    corners = sample.boxes.reshape(-1, 2, 2) * factor + shift
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    clipped_boxes = clip_boxes(boxes, (0, 0, width, height))
    min_sizes = np.minimum(_MIN_VISIBLE_FRACTION * compute_box_sizes(boxes), _MIN_VISIBLE_PIXELS)
    visible = (compute_box_sizes(clipped_boxes) >= min_sizes).all(axis=1)
    mask = None if sample.mask is None else warp_layer(sample.mask)
    return TrainingSample(
        warp_layer(sample.pixels), clipped_boxes[visible], sample.classes[visible], mask
    )


def apply_mixup(first: TrainingSample, second: TrainingSample) -> TrainingSample:
    """Return the mean of `first` and `second`, which have one size, with the defects of both."""
    pixels = cv2.addWeighted(first.pixels, 0.5, second.pixels, 0.5, 0).reshape(first.pixels.shape)
    boxes = np.concatenate([first.boxes, second.boxes])
    classes = np.concatenate([first.classes, second.classes])
    mask = None if first.mask is None else first.mask | get_defect_mask(second)
    return TrainingSample(pixels, boxes, classes, mask)


def copy_paste_defect(source: Pixels, mask: Array, target: Pixels) -> Pixels:
    """Paste `source` onto `target`, both (H, W, C), where the boolean `mask` (H, W) is set.

    The network then cannot identify the defect by its original background.
    """
    surrounding_mask = (
        cv2.dilate(mask.view(np.uint8), _DILATION_KERNEL, iterations=3).view(bool) & ~mask
    )
    if surrounding_mask.any():
        gain = (target[surrounding_mask].mean() + 1) / (source[surrounding_mask].mean() + 1)
    else:
        gain = estimate_brightness(target) / estimate_brightness(source)
    dilated_mask = cv2.dilate(mask.astype(np.float32), _DILATION_KERNEL)
    opacity = cv2.blur(dilated_mask, (5, 5))[..., None]
    return np.asarray((target + opacity * (source * gain - target) + 0.5).clip(0, 255), np.uint8)


def transpose_sample(sample: TrainingSample) -> TrainingSample:
    """Swap the rows and columns of `sample`. With flips, this gives every quarter turn."""
    mask = None if sample.mask is None else sample.mask.swapaxes(0, 1)
    pixels = sample.pixels.swapaxes(0, 1)
    return TrainingSample(pixels, sample.boxes[:, [1, 0, 3, 2]], sample.classes, mask)


def estimate_brightness(pixels: Pixels) -> float:
    """Return the grey level of the metal in `pixels`, ignoring a black background."""
    subsampled = pixels[::4, ::4].astype(np.float32) + 1
    return float((subsampled * subsampled).sum() / subsampled.sum())


def jitter_photometric(rng: Generator, pixels: Pixels, strength: float) -> Pixels:
    """Vary the exposure, contrast, lighting and noise of `pixels` by `strength`, using `rng`."""
    height, width, _ = pixels.shape
    spread = 0.15 + 0.25 * strength
    mean, contrast = estimate_brightness(pixels), math.exp(rng.uniform(-spread, spread))
    image = pixels * np.float32(contrast) + np.float32(mean * (1 - contrast))
    slope_y, slope_x = rng.uniform(-0.1, 0.1, 2) * strength
    image *= np.linspace(1 - slope_y, 1 + slope_y, height, dtype=np.float32)[:, None, None]
    gain = rng.uniform(0.75, 1.1)
    image *= gain * np.linspace(1 - slope_x, 1 + slope_x, width, dtype=np.float32)[:, None]
    if rng.random() < 0.15 * strength:
        image += rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 3)
    return np.asarray((image + 0.5).clip(0, 255), np.uint8)
