"""Batches of clean windows with synthetic defects, and of whatever real defects there are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.imaging.synthetic_defects import add_synthetic_defect
from millsight.methods.anomaly.network import CELL_SIZE
from millsight.runtime.manifest import STRIDE
from millsight.training.data.augmentation import (
    copy_paste_defect,
    jitter_photometric,
    sample_random_crop,
)
from millsight.training.data.image_cache import TrainingSample, get_defect_mask

WINDOW_SIZE = 128
BATCH_SIZE = 16
BATCH_PIXELS = BATCH_SIZE * WINDOW_SIZE**2
# Small windows hold more defect area. The rest are as large as the tiles at inspection,
# since a network that has always seen a border behaves differently without one.
_WINDOW_SIDES, _WINDOW_SIDE_PROBABILITIES = (WINDOW_SIZE, 256, 384), (0.62, 0.2, 0.18)
_SYNTHETIC_DEFECT_PROBABILITY = 0.75
# Of the windows: a little for the first real defect, and up to this as more are added.
_MAX_REAL_DEFECT_PROBABILITY = 0.35
_COPY_PASTE_PROBABILITY = 0.4
_DILATION_KERNEL = np.ones((5, 5), np.uint8)
_PSEUDO_BOX_SIZE = 32
_AUGMENTATION_STRENGTH = 0.4


class AnomalyBatch(NamedTuple):
    tiles: Pixels
    defective: Array
    """By cell."""
    clean: Array
    """By cell. Cells beside a defect are neither."""
    is_exact: Array
    """By window: whether all of its defective cells are so, or only some of them."""


class DefectiveSample(NamedTuple):
    sample: TrainingSample
    has_image_label: bool


def _downsample_mask(mask: Array) -> Array:
    size = mask.shape[1] // CELL_SIZE, len(mask) // CELL_SIZE
    return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.1


class AnomalySampler:
    locate_defect: Callable[[Pixels], Array] | None = None
    """Returns an image's highest-scoring point. Until it is set, image-level labels are unused."""
    _shape: tuple[int, int]
    _cumulative_areas: Array

    def __init__(
        self,
        clean: Sequence[TrainingSample],
        defective: Sequence[DefectiveSample],
        seed: Sequence[int],
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.batch_scale = 1
        """Multiplies the number of windows in a batch."""
        self._clean, self._defective = clean, defective
        self._shapes = np.array([sample.pixels.shape[:2] for sample in clean])
        self.pixels_per_epoch = int(self._shapes.prod(axis=1).sum())
        first_classes = np.array([entry.sample.classes[0] for entry in defective], int)
        self._cumulative_weights = np.cumsum(1 / np.sqrt(np.bincount(first_classes))[first_classes])
        self._real_defect_probability = (
            _MAX_REAL_DEFECT_PROBABILITY * len(defective) / (len(defective) + 8)
        )
        self.pseudo_boxes: dict[int, Array] = {}

    def sample_batch(self, strength: float = 0.0) -> AnomalyBatch:
        """Return a batch of one window size. Augmentation is constant: `strength` is unused."""
        rng = self.rng
        side = rng.choice(_WINDOW_SIDES, p=_WINDOW_SIDE_PROBABILITIES)
        shape = (np.minimum(rng.choice(self._shapes), side) // STRIDE * STRIDE).clip(min=2 * STRIDE)
        fits = (self._shapes.clip(min=2 * STRIDE) >= shape).all(axis=1)
        self._shape = tuple(shape.tolist())
        self._cumulative_areas = np.cumsum(self._shapes.prod(axis=1) * fits)
        count = np.clip(BATCH_PIXELS // shape.prod(), 2, 2 * BATCH_SIZE)
        windows = [self._sample_window() for _ in range(self.batch_scale * count)]
        return AnomalyBatch(*map(np.stack, zip(*windows, strict=True)))

    def _sample_index(self, cumulative: Array) -> int:
        return int(np.searchsorted(cumulative, self.rng.random() * cumulative[-1], "right"))

    def _sample_clean_window(self) -> Pixels:
        sample = self._clean[self._sample_index(self._cumulative_areas)]._replace(mask=None)
        focus = self.rng.uniform(0, sample.pixels.shape[1::-1])
        return sample_random_crop(
            self.rng, sample, *self._shape, focus, _AUGMENTATION_STRENGTH
        ).pixels

    def _sample_window(self) -> tuple[Pixels, Array, Array, bool]:
        rng = self.rng
        real = self._sample_real_defect() if rng.random() < self._real_defect_probability else None
        if real:
            pixels, mask, is_exact, is_fully_labelled = real
        else:
            pixels, mask = self._sample_clean_window(), np.zeros(self._shape, bool)
            is_exact = is_fully_labelled = True
            if rng.random() < _SYNTHETIC_DEFECT_PROBABILITY:
                mask = add_synthetic_defect(rng, pixels)
        defective = _downsample_mask(mask)
        clean = (cv2.dilate(defective.view(np.uint8), _DILATION_KERNEL) == 0) & is_fully_labelled
        return jitter_photometric(rng, pixels, _AUGMENTATION_STRENGTH), defective, clean, is_exact

    def _sample_real_defect(self) -> tuple[Pixels, Array, bool, bool] | None:
        rng, index = self.rng, self._sample_index(self._cumulative_weights)
        sample, has_image_label = self._defective[index]
        if has_image_label:
            if not self.locate_defect:
                return None
            if index not in self.pseudo_boxes:
                point = self.locate_defect(sample.pixels)
                self.pseudo_boxes[index] = np.hstack(
                    [point - _PSEUDO_BOX_SIZE / 2, point + _PSEUDO_BOX_SIZE / 2]
                )
            box = self.pseudo_boxes[index].clip(0, sample.pixels.shape[1::-1] * 2)
            sample = TrainingSample(sample.pixels, box[None], sample.classes[:1])
        box = rng.choice(sample.boxes)
        crop = sample_random_crop(rng, sample, *self._shape, rng.uniform(box[:2], box[2:]), 1.0)
        mask, is_exact = get_defect_mask(crop)[..., 0] > 64, sample.mask is not None
        if not has_image_label and mask.any() and rng.random() < _COPY_PASTE_PROBABILITY:
            return (
                copy_paste_defect(crop.pixels, mask, self._sample_clean_window()),
                mask,
                is_exact,
                True,
            )
        return crop.pixels, mask, is_exact, not has_image_label
