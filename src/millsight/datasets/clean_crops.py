"""Clean metal from labelled images: the squares of a grid that keep clear of every box."""

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import compute_pairwise_intersection

CROP_SIZE, CROP_MARGIN = 128, 16
_BACKGROUND_LEVEL = 20


def find_clean_crop_origins(width: int, height: int, boxes: Array) -> Array:
    """Return the x, y of the grid squares in `width` x `height` that keep clear of `boxes`."""
    origins = (
        np.indices((height // CROP_SIZE, width // CROP_SIZE))[::-1].reshape(2, -1).T * CROP_SIZE
    )
    padded_boxes = np.hstack([origins - CROP_MARGIN, origins + CROP_SIZE + CROP_MARGIN])
    return origins[~compute_pairwise_intersection(padded_boxes, boxes).any(axis=1)]


def extract_clean_crops(
    pixels: Pixels, boxes: Array, min_brightness: int = _BACKGROUND_LEVEL
) -> dict[tuple[int, int], Pixels]:
    """Return the squares of `pixels` that keep clear of `boxes`, by their x, y origin.

    A square with a pixel below `min_brightness` shows the background, and is omitted.
    """
    origins = find_clean_crop_origins(pixels.shape[1], len(pixels), boxes).tolist()
    crops = {(x, y): pixels[y : y + CROP_SIZE, x : x + CROP_SIZE] for x, y in origins}
    return {
        origin: crop
        for origin, crop in crops.items()
        if np.atleast_3d(crop).max(axis=2).min() >= min_brightness
    }
