"""Sampling a detector's batches: crops of defects, of clean metal and of hard negatives."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import as_boxes, compute_box_sizes
from millsight.imaging.simulation import generate_clean_strip
from millsight.nn.recipe import DEFAULT_RECIPE, TrainingRecipe
from millsight.runtime.manifest import STRIDE
from millsight.training.data.augmentation import (
    apply_mixup,
    copy_paste_defect,
    estimate_brightness,
    jitter_photometric,
    sample_random_crop,
    transpose_sample,
)
from millsight.training.data.batch_loader import BatchLoader
from millsight.training.data.image_cache import TrainingSample, get_defect_mask
from millsight.training.distributed import DistributedContext

_BATCH_PIXELS = 16 * 160 * 160
# Small windows hold more defect for each pixel, so most batches use them; the rest show full tiles.
_SMALL_WINDOW_SIZE = 160
# A small window would mostly lie inside boxes whose median longer side exceeds this.
_MAX_SMALL_WINDOW_BOX_SIDE = 128
_FULL_TILE_PROBABILITY = 0.4
_MAX_CLEAN_PROBABILITY = 0.25
_SIMULATED_PROBABILITY = 0.02
_HARD_NEGATIVE_PROBABILITY = 0.06
_HARD_NEGATIVE_SCORE = 0.2
# Of the windows whose defects have masks.
_COPY_PASTE_PROBABILITY = 0.6
# At strength 1.
_MOSAIC_PROBABILITY = 0.4
_MIXUP_PROBABILITY = 0.25


class DetectionBatch(NamedTuple):
    tiles: Pixels
    boxes: Array
    classes: Array
    """Padded with -1, like `boxes` with zeros."""
    masks: Pixels


class DetectionSampler:
    def __init__(
        self,
        samples: Sequence[TrainingSample],
        tile_size: int,
        seed: Sequence[int],
        recipe: TrainingRecipe = DEFAULT_RECIPE,
    ) -> None:
        """Sample crops of `samples` up to `tile_size` from `seed`, as `recipe` sets."""
        self.batch_scale = 1
        """Multiplies the number of crops in a batch."""
        self._recipe = recipe
        self.rng = np.random.default_rng(seed)
        self._samples = samples
        self._tile_size = tile_size
        self._hard_negatives: deque[TrainingSample] = deque(maxlen=64)
        first_classes = np.array(
            [sample.classes[0] if len(sample.classes) else -1 for sample in samples]
        )
        self._class_by_sample = first_classes
        self._samples_by_class = {
            class_index: np.flatnonzero(first_classes == class_index)
            for class_index in np.unique(first_classes)
        }
        self._probabilities = self._compute_sampling_probabilities()
        self._queue: list[int] = []
        defective = [sample for sample in samples if len(sample.classes)]
        sides = np.median([sample.pixels.shape[:2] for sample in defective or samples], axis=0)
        self._is_elongated = bool(sides.max() > 1.3 * sides.min())
        self._sides = np.maximum(np.round(sides / STRIDE).astype(int), 2) * STRIDE
        box_sizes = np.concatenate([compute_box_sizes(sample.boxes) for sample in samples])
        self._uses_small_windows = bool(
            tile_size > 1.4 * _SMALL_WINDOW_SIZE
            and (not defective or np.median(box_sizes.max(axis=1)) <= _MAX_SMALL_WINDOW_BOX_SIDE)
        )
        # Of a large image, only the tiles on its defects count.
        self.pixels_per_epoch = sum(
            min(
                sample.pixels[..., 0].size,
                float(np.maximum(compute_box_sizes(sample.boxes), tile_size).prod(axis=1).sum()),
            )
            for sample in defective
        ) or sum(min(sample.pixels[..., 0].size, tile_size**2) for sample in samples)

    def _compute_sampling_probabilities(self) -> Array:
        """Rare classes are drawn more often, and clean images never outnumber the defects."""
        probabilities = np.zeros(len(self._samples))
        for class_index, members in self._samples_by_class.items():
            probabilities[members] = (class_index >= 0) / np.sqrt(len(members))
        clean = self._class_by_sample < 0
        if clean.all():
            return np.full(len(clean), 1 / len(clean))
        clean_probability = min(clean.mean(), _MAX_CLEAN_PROBABILITY)
        probabilities *= (1 - clean_probability) / probabilities.sum()
        probabilities[clean] = clean_probability / max(clean.sum(), 1)
        return probabilities

    def _sample_index(self) -> int:
        if not self._queue:
            # Systematic sampling gives each image its expected count, with the least variance.
            count = len(self._probabilities)
            quantiles = (np.arange(count) + self.rng.random()) / count
            order = self.rng.permutation(count)
            indices = np.searchsorted(self._probabilities[order].cumsum(), quantiles).clip(
                max=count - 1
            )
            self._queue = self.rng.permutation(order[indices]).tolist()
        return self._queue.pop()

    def _sample_same_class(self, index: int) -> int:
        """Another image of the same class, so that a tile's context stays a real one."""
        return int(self.rng.choice(self._samples_by_class[self._class_by_sample[index]]))

    def sample_batch(self, strength: float) -> DetectionBatch:
        """Return a batch of one crop size, augmented at `strength`."""
        full = self.rng.random() < _FULL_TILE_PROBABILITY or not self._uses_small_windows
        height = width = self._tile_size if full else _SMALL_WINDOW_SIZE
        if self._is_elongated:
            height, width = np.minimum(self._sides, height).tolist()
        count = self.batch_scale * int(
            np.clip(round(_BATCH_PIXELS / (height * width)), 4, self._recipe.max_batch_size)
        )
        windows = [self._sample_window(height, width, strength) for _ in range(count)]
        max_box_count = max(1, *(len(window.classes) for window in windows))
        boxes = np.zeros((count, max_box_count, 4), np.float32)
        classes = np.full((count, max_box_count), -1)
        for index, window in enumerate(windows):
            boxes[index, : len(window.boxes)] = window.boxes
            classes[index, : len(window.classes)] = window.classes
        masks = np.stack([get_defect_mask(window) for window in windows])
        return DetectionBatch(
            np.stack([window.pixels for window in windows]), boxes, classes, masks
        )

    def update_hard_negatives(self, batch: DetectionBatch, top_scores: Array) -> None:
        """Store the clean crops of `batch` with high `top_scores` (N), to sample them again."""
        self.add_hard_negatives(_select_hard_negatives(batch, top_scores))

    def add_hard_negatives(self, tiles: Pixels) -> None:
        """Store the clean `tiles` (N, H, W, C), to sample them again."""
        self._hard_negatives.extend(map(_make_clean_sample, tiles))

    def _sample_window(self, height: int, width: int, strength: float) -> TrainingSample:
        rng = self.rng
        uniform = rng.random()
        if uniform < _SIMULATED_PROBABILITY:
            # Without this, a set with no clean image implies that every image has a defect.
            channels = self._samples[0].pixels.shape[2]
            window = _make_clean_sample(
                generate_clean_strip(rng, height, width)[..., None].repeat(channels, axis=2)
            )
        elif uniform < _SIMULATED_PROBABILITY + _HARD_NEGATIVE_PROBABILITY and self._hard_negatives:
            window = self._sample_crop(self._hard_negatives.pop(), height, width, strength)
        else:
            index = self._sample_index()
            window = self._sample_mosaic(index, height, width, strength)
            if rng.random() < _MIXUP_PROBABILITY * strength:
                window = apply_mixup(
                    window,
                    self._sample_mosaic(self._sample_same_class(index), height, width, strength),
                )
        if self._recipe.quarter_turns and height == width and rng.random() < 0.5:
            window = transpose_sample(window)
        return window._replace(pixels=jitter_photometric(rng, window.pixels, strength))

    def _sample_mosaic(
        self, first: int, height: int, width: int, strength: float
    ) -> TrainingSample:
        """Fill a window from one image, or from several of one class."""
        rng = self.rng
        sample = self._samples[first]
        mixed = (rng.random(2) < 0.7) & (rng.random() < _MOSAIC_PROBABILITY * strength)
        rows, columns = (
            self._sample_mosaic_spans(length, available, mix)
            for length, available, mix in zip(
                (height, width), sample.pixels.shape, mixed, strict=False
            )
        )
        if len(rows) == len(columns) == 1:
            return self._sample_crop(sample, height, width, strength)
        canvas = np.empty((height, width, sample.pixels.shape[2]), np.uint8)
        mask = np.empty((height, width, 1), np.uint8)
        boxes, classes, brightness = [], [], 0.0
        for y0, y1 in rows:
            for x0, x1 in columns:
                crop = self._sample_crop(sample, y1 - y0, x1 - x0, strength)
                crop_brightness = estimate_brightness(crop.pixels)
                brightness = brightness or crop_brightness
                gain = np.clip(brightness / crop_brightness, 0.5, 2)
                normalized = cv2.convertScaleAbs(crop.pixels, alpha=gain)
                canvas[y0:y1, x0:x1] = normalized.reshape(crop.pixels.shape)
                mask[y0:y1, x0:x1] = get_defect_mask(crop)
                boxes.append(crop.boxes + (x0, y0, x0, y0))
                classes.append(crop.classes)
                sample = self._samples[self._sample_same_class(first)]
        return TrainingSample(canvas, np.concatenate(boxes), np.concatenate(classes), mask)

    def _sample_mosaic_spans(self, length: int, available: int, mix: bool) -> list[tuple[int, int]]:
        parts = max(round(length / available), 2 if mix else 1)
        inner = (np.arange(1, parts) + self.rng.uniform(-0.3, 0.3, parts - 1)) * length / parts
        edges = [0, *inner.astype(int).tolist(), length]
        return list(zip(edges, edges[1:], strict=False))

    def _sample_crop(
        self, sample: TrainingSample, height: int, width: int, strength: float
    ) -> TrainingSample:
        rng = self.rng
        region = np.array([0, 0, *sample.pixels.shape[1::-1]])
        if len(sample.boxes) and rng.random() < 0.75:
            region = rng.choice(sample.boxes)
        crop = sample_random_crop(
            rng, sample, height, width, rng.uniform(region[:2], region[2:]), strength
        )
        can_paste = crop.mask is not None and len(crop.boxes) and -1 in self._samples_by_class
        if can_paste and rng.random() < _COPY_PASTE_PROBABILITY:
            clean = self._samples[rng.choice(self._samples_by_class[-1])]
            background = self._sample_crop(clean, height, width, strength).pixels
            mask = get_defect_mask(crop)[..., 0] > 64
            return crop._replace(pixels=copy_paste_defect(crop.pixels, mask, background))
        return crop


class DetectionBatchLoader(BatchLoader[DetectionSampler]):
    """A `DetectionSampler` for the training device: on a GPU, larger batches from workers."""

    def __init__(self, sampler: DetectionSampler, distributed: DistributedContext) -> None:
        """Scale the batches of `sampler`, and start any workers, as `distributed` sets."""
        self.pixels_per_epoch = sampler.pixels_per_epoch
        sampler.batch_scale = distributed.compute_batch_scale(self.pixels_per_epoch / _BATCH_PIXELS)
        super().__init__(sampler, distributed.loader_worker_count)

    def sample_batch(self, strength: float) -> DetectionBatch:
        """Return a batch of one crop size, augmented at `strength`."""
        return DetectionBatch(*self.load_batch(strength))

    def update_hard_negatives(self, batch: DetectionBatch, top_scores: Array) -> None:
        """Store the clean crops of `batch` with high `top_scores` (N), to sample them again."""
        tiles = _select_hard_negatives(batch, top_scores)
        self.update_sampler(partial(DetectionSampler.add_hard_negatives, tiles=tiles))


def _select_hard_negatives(batch: DetectionBatch, top_scores: Array) -> Pixels:
    tiles: Pixels = batch.tiles[(batch.classes[:, 0] < 0) & (top_scores > _HARD_NEGATIVE_SCORE)]
    return tiles


def _make_clean_sample(pixels: Pixels) -> TrainingSample:
    return TrainingSample(pixels, as_boxes([]), np.zeros(0, np.intp))
