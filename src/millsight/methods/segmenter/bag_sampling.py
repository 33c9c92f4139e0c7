"""Batches of whole frames for multiple-instance learning: each frame is a bag of cells."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.methods.segmenter.sampling import (
    EASY_NEGATIVE_WEIGHT,
    INITIAL_SCORE,
    draw_photometric_jitter,
)

_MAX_FRAME_COUNT = 32


class BagBatch(NamedTuple):
    pixels: Pixels
    """(N, H, W, C)."""
    presence: Array
    """(N, classes): whether the class occurs anywhere in the frame."""
    clean_indices: Array
    """For the clean frames, which come last, their indices among the sampler's clean frames."""


class BagSampler:
    def __init__(
        self,
        frames: Sequence[CachedFrame],
        class_count: int,
        batch_pixels: int,
        seed: Sequence[int],
    ) -> None:
        """Sample the image-level and the clean ones of `frames`, about `batch_pixels` at a time."""
        self._rng = np.random.default_rng(seed)
        self._class_count = class_count
        self._defective = [frame for frame in frames if frame.is_image_level]
        self._clean = [frame for frame in frames if not len(frame.classes)]
        self._clean_scores = np.full(len(self._clean), INITIAL_SCORE)
        frame_counts = np.bincount(np.concatenate([frame.classes for frame in self._defective]))
        weights = np.array([frame_counts[frame.classes].min() ** -0.5 for frame in self._defective])
        self._probabilities = weights / weights.sum()
        area = np.mean([np.prod(frame.pixels.shape[:2]) for frame in self._defective])
        count = int(np.clip(batch_pixels / area, 2, _MAX_FRAME_COUNT))
        self._clean_count = count // 2 if self._clean else 0
        self.defective_count = count - self._clean_count
        """In each batch."""

    def sample_batch(self, strength: float) -> BagBatch:
        """Draw a batch. `strength`, from 0 to about 1.5, scales the augmentation."""
        rng = self._rng
        indices = rng.choice(len(self._defective), self.defective_count, p=self._probabilities)
        hardness = (EASY_NEGATIVE_WEIGHT + self._clean_scores).cumsum()
        clean_indices = np.searchsorted(hardness, rng.random(self._clean_count) * hardness[-1:])
        frames = [self._defective[index] for index in indices]
        # A crop might lose the defect, so the batch is as large as its largest defective frame.
        height, width = np.max([frame.pixels.shape[:2] for frame in frames], axis=0).tolist()
        frames += [self._clean[index] for index in clean_indices]
        pixels = np.empty((len(frames), height, width, *frames[0].pixels.shape[2:]), np.uint8)
        presence = np.zeros((len(frames), self._class_count), bool)
        slopes, offsets = draw_photometric_jitter(rng, strength, len(frames))
        for row, frame in enumerate(frames):
            view = self._draw_view(frame.pixels, height, width)
            cv2.addWeighted(view, slopes[row], view, 0, offsets[row], pixels[row])
            presence[row, frame.classes.astype(int)] = True
        return BagBatch(pixels, presence, clean_indices)

    def update_hard_negatives(self, batch: BagBatch, scores: Array) -> None:
        """Record the `scores` that the network gave to the frames of `batch`."""
        self._clean_scores[batch.clean_indices] += scores[self.defective_count :]
        self._clean_scores[batch.clean_indices] /= 2

    def _draw_view(self, pixels: Pixels, height: int, width: int) -> Array:
        """Flip and shift `pixels` at random, and mirror or crop them to `height` x `width`."""
        row_step, column_step = self._rng.choice([-1, 1], 2).tolist()
        # A shift of a few pixels changes every patch of the stem, which delays memorisation.
        top, left = self._rng.integers(0, 4, 2).tolist()
        view = np.ascontiguousarray(pixels[::row_step, ::column_step][:height, :width][top:, left:])
        bottom, right = height - view.shape[0], width - view.shape[1]
        return np.asarray(cv2.copyMakeBorder(view, 0, bottom, 0, right, cv2.BORDER_REFLECT_101))
