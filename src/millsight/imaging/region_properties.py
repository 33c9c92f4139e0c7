"""The geometry and brightness of a defect, as a row of measurements."""

import math

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.records import Defect
from millsight.imaging.masks import polygons_to_mask

REGION_PROPERTY_NAMES = (
    "width height area perimeter filled_share elongation orientation compactness pieces "
    "edge_distance brightness_mean brightness_min brightness_max brightness_std "
    "background contrast edge_strength"
).split()
_MARGIN = 6


def measure_region_properties(grey: Pixels, defect: Defect) -> list[float]:
    """Measure `defect` in the image `grey`, in the order of `REGION_PROPERTY_NAMES`."""
    height, width = grey.shape
    x0, y0 = min(int(defect.box[0]), width - 1), min(int(defect.box[1]), height - 1)
    x1, y1 = max(math.ceil(defect.box[2]), x0 + 1), max(math.ceil(defect.box[3]), y0 + 1)
    left, top = max(x0 - _MARGIN, 0), max(y0 - _MARGIN, 0)
    neighbourhood = grey[top : y1 + _MARGIN, left : x1 + _MARGIN]
    inside = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
    outside = np.ones(neighbourhood.shape, bool)
    outside[inside] = False
    background = float(np.median(neighbourhood[outside] if outside.any() else neighbourhood))
    patch = neighbourhood[inside]
    mask = _get_defect_mask(patch, defect, (x0, y0), background)
    levels, area = patch[mask], int(mask.sum())

    shape = mask.view(np.uint8)
    contours, _ = cv2.findContours(shape, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    # A contour runs through the pixels' centres, half a pixel inside the edge.
    perimeter = sum(cv2.arcLength(contour, True) + 4 for contour in contours)
    moments = cv2.moments(shape, binaryImage=True)
    variance_x, covariance, variance_y = (moments[key] / area for key in ("mu20", "mu11", "mu02"))
    minor_variance, major_variance = (
        np.linalg.eigvalsh([[variance_x, covariance], [covariance, variance_y]]) + 1 / 12
    )
    gradients = (
        cv2.Sobel(neighbourhood, cv2.CV_32F, *order)[inside][mask] for order in ((1, 0), (0, 1))
    )
    values = (
        patch.shape[1],
        patch.shape[0],
        area,
        perimeter,
        area / patch.size,
        math.sqrt(major_variance / minor_variance),
        abs(math.degrees(math.atan2(2 * covariance, variance_x - variance_y) / 2)),
        4 * math.pi * area / perimeter**2,
        len(contours),
        max(min(x0, width - x1), 0),
        levels.mean(),
        levels.min(),
        levels.max(),
        levels.std(),
        background,
        levels.mean() / max(background, 1) - 1,
        np.hypot(*gradients).mean() / 8,
    )
    # With three decimals, a spreadsheet with a decimal comma would read 1.234 as thousands.
    return [round(float(value), 4) for value in values]


def _get_defect_mask(
    patch: Pixels, defect: Defect, corner: tuple[int, int], background: float
) -> Array:
    """The model's mask, or else the pixels that Otsu's threshold separates from the background."""
    if defect.mask:
        translated = [
            (np.reshape(points, (-1, 2)) - corner).ravel().tolist() for points in defect.mask
        ]
        mask = polygons_to_mask([translated], patch.shape[1], patch.shape[0])
    else:
        difference = abs(patch - np.float32(background)).astype(np.uint8)
        mask = cv2.threshold(difference, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1].view(bool)
    return mask if mask.any() else np.ones(patch.shape, bool)
