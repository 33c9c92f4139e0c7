"""Resizing an image to the model's scale and cutting it into overlapping tiles."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import Box, compute_box_sizes
from millsight.imaging.conversion import resize_image
from millsight.runtime.manifest import STRIDE, PreprocessingConfig

# A side of up to this many tile lengths is not tiled, which saves a seam and some work.
MAX_UNTILED_RATIO = 1.3


@dataclass(frozen=True, slots=True)
class TileLayout:
    """`width` and `height` are those of the resized image."""

    width: int
    height: int
    regions: Array
    """Each tile's box in the resized image, row by row, (N, 4)."""
    column_count: int
    scale_to_source: Array
    """The factors (4,) that convert a box to source pixels."""

    def get_source_box(self, index: int) -> Box:
        """Return the box of tile `index` in source pixels."""
        x0, y0, x1, y1 = (self.regions[index] * self.scale_to_source).round(1).tolist()
        return x0, y0, x1, y1

    def extract_tiles(self, pixels: Pixels) -> list[Pixels]:
        """Return the tiles of the source image `pixels`, each (H, W, C)."""
        if len(self.regions) == 1:
            resized = resize_image(pixels, self.width, self.height)
            return [resized.reshape(self.height, self.width, -1)]
        return self.extract_windows(pixels, self.regions)

    def extract_windows(self, pixels: Pixels, regions: Array) -> list[Pixels]:
        """Return `regions` (N, 4) of the resized image, resizing only those parts of `pixels`."""
        scale = np.divide(pixels.shape[1::-1] * 2, (self.width, self.height) * 2)
        source_boxes = (regions * scale).round().astype(int)
        source_boxes[:, :2] = np.minimum(source_boxes[:, :2], source_boxes[:, 2:] - 1).clip(min=0)
        return [
            resize_image(pixels[y0:y1, x0:x1], width, height).reshape(height, width, -1)
            for (x0, y0, x1, y1), (width, height) in zip(
                source_boxes.tolist(), compute_box_sizes(regions).tolist(), strict=True
            )
        ]


def compute_tile_cores(regions: Array, column_count: int, width: int, height: int) -> Array:
    """Shrink the overlapping `regions` (N, 4) until they partition a `width` x `height` area.

    They form a grid of `column_count` columns, and adjacent ones meet midway.
    """
    grid = regions.reshape(-1, column_count, 4)
    cores = np.empty_like(grid)
    cores[:, :-1, 2] = cores[:, 1:, 0] = (grid[:, :-1, 2] + grid[:, 1:, 0]) // 2
    cores[:-1, :, 3] = cores[1:, :, 1] = (grid[:-1, :, 3] + grid[1:, :, 1]) // 2
    cores[:, 0, 0], cores[:, -1, 2] = 0, width
    cores[0, :, 1], cores[-1, :, 3] = 0, height
    return cores.reshape(-1, 4)


def plan_tiles(width: int, height: int, preprocessing: PreprocessingConfig) -> TileLayout:
    """Return the layout that `preprocessing` gives an image of `width` x `height` source pixels."""
    return _plan_tiles_cached(
        width, height, preprocessing.scale, preprocessing.tile, preprocessing.overlap_pixels
    )


@lru_cache(maxsize=256)
def _plan_tiles_cached(
    width: int, height: int, scale: float, tile_size: int, overlap: float
) -> TileLayout:
    resized_width, tile_width, lefts = _plan_axis(width * scale, tile_size, overlap)
    resized_height, tile_height, tops = _plan_axis(height * scale, tile_size, overlap)
    regions = np.array([(x, y, x + tile_width, y + tile_height) for y in tops for x in lefts])
    scale_to_source = np.array([width / resized_width, height / resized_height] * 2)
    return TileLayout(resized_width, resized_height, regions, len(lefts), scale_to_source)


def _plan_axis(length: float, tile_size: int, overlap: float) -> tuple[int, int, list[int]]:
    """Return the length to resize a side to, the length of its tiles, and where each starts."""
    if length <= MAX_UNTILED_RATIO * tile_size:
        resized_length = max(STRIDE, round(length / STRIDE) * STRIDE)
        return resized_length, resized_length, [0]
    resized_length = round(length)
    last_start = resized_length - tile_size
    step_count = math.ceil(last_start / (tile_size - overlap))
    starts = [round(step * last_start / step_count) for step in range(step_count + 1)]
    return resized_length, tile_size, starts
