"""Masks and heat maps in the compact forms that records hold."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.records import Mask
from millsight.imaging.conversion import resize_image

_HEAT_MAP_PIXELS = 64 * 64
_SUBPIXEL_BITS = 4


def mask_to_polygons(mask: Array, region: Sequence[float] | Array) -> Mask:
    """Return the contours of `mask` (h, w), of bool or uint8, stretched over the box `region`."""
    if not mask.size:
        return []
    x0, y0, x1, y1 = region
    # Doubled, so that a contour runs near the cells' edges and a thin line keeps a width.
    height, width = 2 * mask.shape[0], 2 * mask.shape[1]
    upsampled = cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(upsampled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    scale_x, scale_y = (x1 - x0) / width, (y1 - y0) / height
    matrix = np.array([[scale_x, 0, x0 + scale_x / 2], [0, scale_y, y0 + scale_y / 2]])
    return [
        cv2.transform(contour.astype(np.float64), matrix).round(1).ravel().tolist()
        for contour in contours
    ]


def polygons_to_mask(masks: Sequence[Mask], width: int, height: int) -> Array:
    """Rasterise the union of `masks` to a boolean array (`height`, `width`)."""
    canvas = np.zeros((height, width), np.uint8)
    for mask in filter(None, masks):
        corners = [(np.reshape(points, (-1, 2)) - 0.5) * 2**_SUBPIXEL_BITS for points in mask]
        polygons = [points.round().astype(np.int32) for points in corners]
        cv2.fillPoly(canvas, polygons, 1, shift=_SUBPIXEL_BITS)
    return canvas.view(bool)


def compute_area_fraction_below(mask: Mask, row: float) -> float:
    """Return the fraction of the area of `mask` that lies below `row`."""
    total_area = area_below = 0.0
    for coordinates in mask:
        points = np.reshape(coordinates, (-1, 2)).astype(np.float32)
        total_area += cv2.contourArea(points, oriented=True)
        points[:, 1] = np.maximum(points[:, 1], row)
        area_below += cv2.contourArea(points, oriented=True)
    return min(abs(area_below / total_area), 1) if total_area else 1


def encode_heat_map(heat_map: Array) -> str:
    """Encode `heat_map` (h, w), from 0 to 1, as a base64 PNG. A large map is max-pooled."""
    step = int(np.ceil((heat_map.size / _HEAT_MAP_PIXELS) ** 0.25))
    levels = (heat_map.clip(0, 1) * 15).round().astype(np.uint8) * np.uint8(17)
    if step > 1:
        peaks: Array = cv2.dilate(levels, np.ones((step, step), np.uint8))
        levels = resize_image(peaks, *(max(1, side // step) for side in heat_map.shape[::-1]))
    return encode_png_base64(levels)


def encode_png_base64(levels: Array) -> str:
    """Encode the uint8 image `levels` as a PNG in base64."""
    return base64.b64encode(cv2.imencode(".png", levels)[1].tobytes()).decode()
