"""The part of a frame that lies between the strip's edges."""

from collections.abc import Callable

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.runtime.metal.region import EDGE_MARGIN, MetalRegion


class MetalCrop:
    """The grey pixels between the strip's edges, without the edges themselves.

    If the edges are slanted, `pixels` includes wedges of background and `inner_pixels` does not.
    `left` and `inner_left` are their first columns in the frame.
    """

    __slots__ = ("inner_left", "inner_pixels", "is_slanted", "left", "pixels", "region")

    def __init__(self, grey: Pixels, region: MetalRegion) -> None:
        inner, outer = region.inner_columns, region.outer_columns
        left_margin, right_margin = EDGE_MARGIN * region.bounded[0], EDGE_MARGIN * region.bounded[1]
        self.region = region
        self.left = self.inner_left = inner[0] + left_margin
        self.pixels = self.inner_pixels = grey[:, self.left : inner[1] - right_margin]
        self.is_slanted = inner[0] - outer[0] > EDGE_MARGIN or outer[1] - inner[1] > EDGE_MARGIN
        if self.is_slanted:
            self.left = outer[0] + left_margin
            self.pixels = grey[:, self.left : outer[1] - right_margin]

    def clear_background(self, mask: Array) -> None:
        """Zero the pixels of `mask`, which has the view's shape, that lie beyond the edges."""
        region = self.region
        if not self.is_slanted or region.edge_paths is None:
            return
        sides = zip(region.edge_paths, region.bounded, (1, -1), (-1, mask.shape[1]), strict=True)
        for edge_path, is_bounded, direction, border in sides:
            if is_bounded:
                shift = direction * EDGE_MARGIN - self.left - (direction > 0)
                points = [(round(x + shift), i * region.row_step) for i, x in enumerate(edge_path)]
                polygon = np.array([(border, 0), *points, (border, points[-1][1])], np.int32)
                cv2.fillPoly(mask, [polygon], (0,))

    def get_point_test(self) -> Callable[[int, int], bool] | None:
        """Return a test for whether a point (x, y) is metal, or None if every point is."""
        return self._is_metal if self.is_slanted else None

    def _is_metal(self, x: int, y: int) -> bool:
        left, right = self._get_columns(y)
        return left <= x < right

    def get_touched_sides(self, x: int, y: int, width: int, height: int) -> tuple[bool, bool]:
        """Whether a rectangle of the view reaches the left and the right end of the metal."""
        top, bottom = self._get_columns(y), self._get_columns(y + height)
        return x <= max(top[0], bottom[0]) + 1, x + width >= min(top[1], bottom[1]) - 1

    def _get_columns(self, row: float) -> tuple[float, float]:
        """The range of the view's columns that is metal in `row`."""
        if not self.is_slanted:
            return 0, self.pixels.shape[1]
        (left, right), bounded = self.region.get_edges(row), self.region.bounded
        return (
            left + EDGE_MARGIN * bounded[0] - self.left,
            right - EDGE_MARGIN * bounded[1] - self.left,
        )
