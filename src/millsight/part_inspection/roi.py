"""A polygon region of interest. Nothing that lies outside it is reported."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import ConfigError
from millsight.core.records import Defect
from millsight.imaging.masks import polygons_to_mask
from millsight.runtime.results import PipelineResult

MAX_CORNER_COUNT = 200
_MAX_PIXEL_COUNT = 70_000_000
_REFLECTION_PASS_COUNT = 3
# The fill stays within this many mean deviations of the mean of such a window.
_MAX_FILL_DEVIATION, _FILL_WINDOW = 3, (63, 63)
_DEVIATION_ROW_STEP = 4
_MIN_INSIDE_FRACTION = 0.9

Point = tuple[float, float]
Corners = tuple[Point, ...]


def validate_polygon(corners: Corners) -> Corners:
    """Return `corners`, or raise `ValueError` if their edges cross or they enclose no pixel."""
    edges = list(zip(corners, (*corners[1:], corners[0]), strict=True))
    for first, second in combinations(edges, 2):
        if _separates_points(first, second) and _separates_points(second, first):
            raise ValueError("the polygon's edges cross: list the corners in order around it")
    if cv2.contourArea(np.array(corners, np.float32)) < 1:
        raise ValueError("the polygon encloses no pixel: give its corners in pixels")
    return corners


def _separates_points(edge: tuple[Point, Point], points: tuple[Point, Point]) -> bool:
    """Whether `points` lie on opposite sides of the line through `edge`."""
    (x0, y0), (x1, y1) = edge
    return math.prod((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in points) < 0


class RegionOfInterest:
    """Crops frames to the polygon's bounding box, and fills the rest of the box by reflection.

    A flat fill would fail the model's checks for blur and for unfamiliar surface, and its outline
    would look like a defect.
    """

    def __init__(self, corners: Corners, excluded: Sequence[Corners] = ()) -> None:
        """The region is the polygon `corners` without the `excluded` polygons."""
        points = np.array(corners)
        self.left, self.top = map(math.floor, points.min(axis=0))
        self.right, self.bottom = map(math.ceil, points.max(axis=0))
        self.size = width, height = self.right - self.left, self.bottom - self.top
        if width * height > _MAX_PIXEL_COUNT:
            raise ConfigError(
                f"roi spans {width} x {height} pixels, "
                f"above the limit of {_MAX_PIXEL_COUNT // 10**6} megapixels"
            )
        outline, *holes = (
            [np.subtract(polygon, (self.left, self.top)).ravel().tolist()]
            for polygon in (corners, *excluded)
        )
        self.mask = polygons_to_mask([outline], width, height)
        self.mask &= ~polygons_to_mask(holes, width, height)
        if not self.mask.any():
            raise ConfigError("exclude covers all of roi")
        self._outside_indices, self._source_indices = _map_outside_pixels(self.mask)
        self.inner_window = _find_inner_window(self.mask)
        """The rows and columns of a large rectangle without fill, in `extract_pixels`."""

    def extract_pixels(self, frame: Array) -> Array:
        """Return the model's input for `frame` (H, W) or (H, W, C), which contains the region."""
        crop = frame[self.top : self.bottom, self.left : self.right].copy()
        pixels = crop.reshape(self.mask.size, *crop.shape[2:])
        pixels[self._outside_indices] = pixels.take(self._source_indices, axis=0)
        if len(self._outside_indices) and crop.size:
            self._clip_fill(crop)
        return crop

    def _clip_fill(self, crop: Array) -> None:
        """Limit the contrast of the fill, where a mirrored mark would double the mark's size."""
        levels = crop if crop.dtype in (np.uint8, np.uint16) else crop.astype(np.float32)
        means = cv2.blur(levels, _FILL_WINDOW)
        rows = np.s_[::_DEVIATION_ROW_STEP]
        deviations = cv2.absdiff(levels[rows], means[rows])
        margins = np.full_like(means, _MAX_FILL_DEVIATION * deviations.mean())
        clipped = cv2.min(cv2.max(levels, cv2.subtract(means, margins)), cv2.add(means, margins))
        is_outside = ~self.mask.reshape(*self.mask.shape, *[1] * (crop.ndim - 2))
        np.copyto(crop, clipped.reshape(crop.shape), "unsafe", where=is_outside)

    def drop_outside_findings(self, result: PipelineResult) -> PipelineResult:
        """Return `result`, for `extract_pixels`, without the findings that lie in the fill."""
        detections = result.detections
        is_inside = np.array([self._overlaps_box(box) for box in detections.boxes.tolist()], bool)
        return replace(
            result,
            detections=detections[is_inside],
            uninspected=tuple(area for area in result.uninspected if self._overlaps_box(area.box)),
            built_in_defects=tuple(
                defect for defect in result.built_in_defects if self._overlaps_box(defect.box)
            ),
        )

    def select_inner_defects(self, defects: Iterable[Defect]) -> list[Defect]:
        """Return those of a whole frame's `defects` that lie within the region, in its pixels."""
        selected = []
        for defect in defects:
            box = np.subtract(defect.box, (self.left, self.top) * 2)
            x0, y0, x1, y1 = box.clip(0, self.size * 2).tolist()
            inside = self.mask[int(y0) : math.ceil(y1), int(x0) : math.ceil(x1)]
            if inside.sum() >= _MIN_INSIDE_FRACTION * np.prod(box[2:] - box[:2]):
                selected.append(replace(defect, box=(x0, y0, x1, y1), mask=None))
        return selected

    def _overlaps_box(self, box: Sequence[float]) -> bool:
        x0, y0, x1, y1 = (max(int(value), 0) for value in box)
        return bool(self.mask[y0 : y1 + 1, x0 : x1 + 1].any())


def _find_inner_window(mask: Array) -> tuple[slice, slice]:
    """Return the largest square within `mask`, extended sideways as far as `mask` allows."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    y, x = divmod(int(distances.argmax()), mask.shape[1])
    radius = int(distances[y, x]) - 1
    rows = slice(y - radius, y + radius + 1)
    is_full = np.pad(mask[rows].all(axis=0), 1)
    left, right = x + 1 - is_full[x + 1 :: -1].argmin(), x + is_full[x + 1 :].argmin()
    return rows, slice(int(left), int(right))


def _map_outside_pixels(mask: Array) -> tuple[Array, Array]:
    """Return the flat index of each pixel outside `mask`, and of its mirror image inside."""
    # A column without any pixel of the mask takes those of a mirrored column.
    source_columns = _find_mirror_rows(np.reshape(mask.any(axis=0), (-1, 1)))[:, 0]
    source_indices = _find_mirror_rows(mask[:, source_columns]) * mask.shape[1] + source_columns
    return np.flatnonzero(~mask), source_indices[~mask]


def _find_mirror_rows(mask: Array) -> Array:
    """Return the row of each pixel's mirror image within `mask`, in the same column.

    Reflection at the nearest edge would turn the grain, and fail the model's check for blur.
    """
    height = len(mask)
    rows = np.broadcast_to(np.arange(height, dtype=np.int32)[:, None], mask.shape)
    above = np.maximum.accumulate(np.where(mask, rows, -2 * height))
    below = np.minimum.accumulate(np.where(mask, rows, 3 * height)[::-1])[::-1]
    nearest_rows = np.where(rows - above <= below - rows, above, below)
    reflected_rows = height - 1 - abs(height - 1 - abs(2 * nearest_rows - rows))
    # A mirror image may lie beyond the opposite edge. Each pass doubles the reflections.
    for _ in range(_REFLECTION_PASS_COUNT):
        reflected_rows = np.take_along_axis(reflected_rows, reflected_rows, axis=0)
    return np.take_along_axis(nearest_rows, reflected_rows, axis=0)
