"""Batches of crops: on defects, and on the clean metal that the network scores highest."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import compute_box_sizes
from millsight.core.parallel import WORKER_COUNT
from millsight.methods.segmenter.frame_cache import MASK_STRIDE, CachedFrame
from millsight.runtime.manifest import STRIDE
from millsight.runtime.segmentation.network_input import TARGET_BRIGHTNESS
from millsight.runtime.steps.segmentation import PATCH_SIZE

CROP_PIXELS = 128 * 256
_MAX_CROP_HEIGHT = 160
# Small crops hold more defect for each pixel. Large ones show the network what lies far from any
# border, as most of a frame does.
_LARGE_CROP_PROBABILITY = 0.15
_POSITIVE_FRACTION = 0.4
_BLOCK_SIDE = 128
# Labels are often incomplete, so unlabelled parts of a defective frame count for less.
_DEFECTIVE_FRAME_WEIGHT = 0.05
_BACKGROUND_WEIGHT = 0.1
_BACKGROUND_LEVEL = 0.15 * TARGET_BRIGHTNESS
# A clean block is drawn in proportion to this plus the running mean of its score.
EASY_NEGATIVE_WEIGHT = 0.1
INITIAL_SCORE = 0.1
_REFRESH_INTERVAL = 16
# Half-widths of the augmentation's ranges, as logarithms, at strength 0 and for each unit of it.
_GAIN_SPREAD = 0.15, 0.2
_CONTRAST_SPREAD = 0.0, 0.3
_ZOOM_SPREAD = 0.0, 0.2
_MAX_SHEAR = 0.1


class CropBatch(NamedTuple):
    pixels: Pixels
    """(N, H, W, C)."""
    coverage: Pixels
    """(N, classes, H / 4, W / 4): the defective fraction of each cell, from 0 to 255."""
    block_indices: Array
    """For the negative crops, which come last, the blocks that they were drawn from."""


class CropSampler:
    def __init__(
        self,
        frames: Sequence[CachedFrame],
        class_count: int,
        batch_size: int,
        seed: Sequence[int],
        map_function: Callable[..., Iterable[Any]] = map,
    ) -> None:
        """`map_function` renders a batch's crops; a thread pool's keeps a GPU supplied."""
        self._frames, self._class_count, self._batch_size = frames, class_count, batch_size
        self._map_function = map_function
        self._rng = np.random.default_rng(seed)
        self._frame_sizes = np.array([frame.pixels.shape[1::-1] for frame in frames])
        # Weighted by area, so that many small clean images do not shrink the crops.
        areas = self._frame_sizes.prod(axis=1)
        median_size = np.quantile(self._frame_sizes, 0.5, 0, method="inverted_cdf", weights=areas)
        self._max_size = np.maximum(median_size, 2 * STRIDE)
        height = min(self._max_size[1], _MAX_CROP_HEIGHT)
        self._crop_size = np.minimum([CROP_PIXELS / height, height], self._max_size)
        self._defect_frames, self._defect_boxes, weights = _list_defects(frames)
        self._defect_cdf = np.cumsum(weights)
        self._block_frames, self._block_boxes, self._block_weights = _list_clean_blocks(frames)
        self._block_scores = np.full(len(self._block_weights), INITIAL_SCORE)
        self._batch_count = 0
        defective_count = len(np.unique(self._defect_frames)) or len(frames)
        self.pixels_per_epoch = defective_count * self._crop_size.prod() / _POSITIVE_FRACTION
        """An epoch has one positive crop for each defective frame."""

    def sample_batch(self, strength: float) -> CropBatch:
        """Draw a batch. `strength`, from 0 to about 1.5, scales the augmentation."""
        rng = self._rng
        if self._batch_count % _REFRESH_INTERVAL == 0:
            hardness = EASY_NEGATIVE_WEIGHT + self._block_scores
            self._block_cdf = np.cumsum(self._block_weights * hardness)
        self._batch_count += 1
        factor = 2 if rng.random() < _LARGE_CROP_PROBABILITY else 1
        size = (np.minimum(factor * self._crop_size, self._max_size) // STRIDE * STRIDE).astype(int)
        count = max(round(self._batch_size * self._crop_size.prod() / size.prod()), 4)
        positive_count = round(count * _POSITIVE_FRACTION) if len(self._block_cdf) else count
        positive_count *= bool(len(self._defect_cdf))
        defects = self._draw_indices(self._defect_cdf, positive_count)
        blocks = self._draw_indices(self._block_cdf, count - positive_count)
        frame_indices = np.concatenate([self._defect_frames[defects], self._block_frames[blocks]])
        boxes = np.vstack([self._defect_boxes[defects], self._block_boxes[blocks]])
        matrices = self._draw_transforms(self._frame_sizes[frame_indices], boxes, size, strength)
        slopes, offsets = draw_photometric_jitter(rng, strength, count)

        width, height = size.tolist()
        pixels = np.empty((count, height, width, *self._frames[0].pixels.shape[2:]), np.uint8)
        map_shape = height // PATCH_SIZE, width // PATCH_SIZE
        coverage = np.zeros((count, self._class_count, *map_shape), np.uint8)

        pixel_warps = _convert_to_warps(matrices, 1, size)
        mask_warps = _convert_to_warps(matrices, MASK_STRIDE, size)

        def render_crops(rows: range) -> None:
            for row in rows:
                frame = self._frames[frame_indices[row]]
                warped = _warp_image(frame.pixels, pixel_warps[row], width, height)
                cv2.addWeighted(warped, slopes[row], warped, 0, offsets[row], pixels[row])
                for class_index, mask in frame.masks.items():
                    mask_size = width // MASK_STRIDE, height // MASK_STRIDE
                    warped = _warp_image(mask, mask_warps[row], *mask_size)
                    coverage[row, class_index] = cv2.resize(warped, map_shape[::-1])

        list(
            self._map_function(
                render_crops, [range(i, count, WORKER_COUNT) for i in range(WORKER_COUNT)]
            )
        )
        return CropBatch(pixels, coverage, blocks)

    def update_hard_negatives(self, batch: CropBatch, scores: Array) -> None:
        """Record the `scores` that the network gave to the crops of `batch`."""
        rows = slice(len(scores) - len(batch.block_indices), None)
        # A crop on a defective frame may have caught a part of its defect.
        false_scores = scores[rows] * ~batch.coverage[rows].any(axis=(1, 2, 3))
        self._block_scores[batch.block_indices] += false_scores
        self._block_scores[batch.block_indices] /= 2

    def _draw_indices(self, cdf: Array, count: int) -> Array:
        return np.searchsorted(cdf, self._rng.random(count) * cdf[-1:])

    def _draw_transforms(
        self, frame_sizes: Array, boxes: Array, size: Array, strength: float
    ) -> Array:
        """Return matrices (N, 2, 3) from crop to frame coordinates, each showing part of a box."""
        rng, count = self._rng, len(boxes)
        zoom = _draw_factors(rng, _ZOOM_SPREAD, strength, (count, 1))
        zoom = zoom * _draw_factors(rng, _ZOOM_SPREAD, strength / 2, (count, 2))
        # Interpolation would smooth the grain that inspection sees, so many crops keep their scale.
        is_warped = rng.random((count, 1)) < 0.6 * strength
        zoom = np.where(is_warped, zoom, 1)
        spans = size * zoom
        focus = rng.uniform(boxes[:, :2], boxes[:, 2:])
        starts = focus - spans * rng.uniform(0.15, 0.85, (count, 2))
        slack = frame_sizes - spans
        starts = starts.clip(np.minimum(slack, 0), np.maximum(slack, 0)).round()
        matrices = np.zeros((count, 2, 3))
        matrices[:, [0, 1], [0, 1]] = zoom * rng.choice([-1, 1], (count, 2))
        matrices[:, [0, 1], [1, 0]] = is_warped * rng.uniform(-_MAX_SHEAR, _MAX_SHEAR, (count, 2))
        matrices[:, :, 2] = starts + spans / 2 - matrices[:, :, :2] @ (size / 2)
        return matrices


def draw_photometric_jitter(
    rng: np.random.Generator, strength: float, count: int
) -> tuple[list[float], list[float]]:
    """Draw from `rng` the slopes and offsets of `count` grey-level changes at `strength`."""
    gains = _draw_factors(rng, _GAIN_SPREAD, strength, (count,))
    contrasts = _draw_factors(rng, _CONTRAST_SPREAD, strength, (count,))
    return (gains * contrasts).tolist(), (gains * (1 - contrasts) * TARGET_BRIGHTNESS).tolist()


def _draw_factors(
    rng: np.random.Generator, spread: tuple[float, float], strength: float, shape: tuple[int, ...]
) -> Array:
    return np.exp(rng.uniform(-1, 1, shape) * (spread[0] + strength * spread[1]))


def _convert_to_warps(matrices: Array, stride: int, size: Array) -> list[tuple[Array, list[int]]]:
    """Return each crop's matrix as OpenCV takes it, and the box of the image that it applies to.

    The image has a value every `stride` pixels. OpenCV counts from the first pixel's centre, and
    cannot warp an image of more than 32,767 pixels a side.
    """
    warps = matrices.copy()
    warps[:, :, 2] = matrices[:, :, 2] / stride + matrices[:, :, :2].sum(axis=2) / 2 - 0.5
    margin = 2 * int(size.sum())
    corners = (warps[:, :, 2] - margin).clip(min=0).astype(int)
    warps[:, :, 2] -= corners
    return list(zip(warps, np.hstack([corners, corners + 2 * margin]).tolist(), strict=True))


def _warp_image(image: Pixels, warp: tuple[Array, list[int]], width: int, height: int) -> Array:
    matrix, (x0, y0, x1, y1) = warp
    return cv2.warpAffine(
        image[y0:y1, x0:x1],
        matrix,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT_101,
    )


def _list_defects(frames: Sequence[CachedFrame]) -> tuple[Array, Array, Array]:
    """Return each defect's frame index, box and sampling weight. Rare classes weigh more."""
    defective = [(index, frame) for index, frame in enumerate(frames) if len(frame.boxes)]
    if not defective:
        return np.zeros(0, int), np.zeros((0, 4)), np.zeros(0)
    frame_counts = np.bincount([index for _, frame in defective for index in set(frame.classes)])
    weights = []
    for _, frame in defective:
        fractions = np.sqrt(compute_box_sizes(frame.boxes).prod(axis=1))
        fractions /= np.bincount(frame.classes, fractions)[frame.classes]
        weights.append(fractions / np.sqrt(frame_counts[frame.classes]))
    indices = [np.full(len(frame.boxes), index) for index, frame in defective]
    boxes = [frame.boxes for _, frame in defective]
    return np.concatenate(indices), np.vstack(boxes), np.concatenate(weights)


def _list_clean_blocks(frames: Sequence[CachedFrame]) -> tuple[Array, Array, Array]:
    """Return the frame index, box and prior weight of each grid block that has no defect."""
    indices, boxes, weights = [], [], []
    for index, frame in enumerate(frames):
        height, width = frame.pixels.shape[:2]
        grid = math.ceil(width / _BLOCK_SIDE), math.ceil(height / _BLOCK_SIDE)
        sparse = frame.pixels[::16, ::16]
        brightness = cv2.resize(sparse, grid, interpolation=cv2.INTER_AREA).reshape(*grid[::-1], -1)
        weight = np.where(brightness.max(axis=2) < _BACKGROUND_LEVEL, _BACKGROUND_WEIGHT, 1.0)
        block_size = np.array([width, height]) / grid
        if len(frame.boxes):
            weight *= _DEFECTIVE_FRAME_WEIGHT
            for x0, y0, x1, y1 in (frame.boxes / np.tile(block_size, 2)).astype(int).tolist():
                weight[y0 : y1 + 1, x0 : x1 + 1] = 0
        corners = np.argwhere(weight)[:, ::-1] * block_size
        indices.append(np.full(len(corners), index))
        boxes.append(np.hstack([corners, corners + block_size]))
        weights.append(weight[weight > 0])
    return np.concatenate(indices), np.vstack(boxes), np.concatenate(weights)
