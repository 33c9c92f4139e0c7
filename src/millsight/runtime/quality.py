"""Exposure, blur and out-of-distribution (OOD) checks, which decide if a tile can be inspected."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
import safetensors.numpy

from millsight.core.arrays import Array, Pixels
from millsight.core.reasons import ReasonCode
from millsight.runtime.manifest import QualityLimits

BRIGHT_LEVEL = 250
_BLOCK_SIZE = 4
_MIN_BLOCK_DIFFERENCE = 0.05

DISCARDING_CODES = (
    ReasonCode.TOO_DARK,
    ReasonCode.SATURATED,
    ReasonCode.BLURRED,
    ReasonCode.OUT_OF_DISTRIBUTION,
)
"""A tile that fails with one of these codes can lose its detections."""


class TileQuality(NamedTuple):
    """One value for each tile."""

    dark_fraction: Array
    bright_fraction: Array
    detail: Array
    """The second difference between pixels, over the brightness, on the axis that has less."""
    sharpness: Array
    """That difference, over the one between blocks of pixels. Blur lowers it."""


def measure_quality(tiles: Pixels, dark_level: int) -> TileQuality:
    """Measure `tiles` (N, H, W, C), whose sides are multiples of 4.

    A pixel is dark if its grey level is below `dark_level`.
    """
    count, height, width, channels = tiles.shape
    stack = tiles.reshape(count * height, width, channels)  # One call then serves the batch.
    grey = cv2.cvtColor(stack, cv2.COLOR_RGB2GRAY) if channels == 3 else stack[..., 0]
    sample = np.ascontiguousarray(grey[::4, ::2]).reshape(count, -1)
    blocks = cv2.resize(
        grey, None, fx=1 / _BLOCK_SIZE, fy=1 / _BLOCK_SIZE, interpolation=cv2.INTER_AREA
    )
    fine = _measure_second_differences(grey.reshape(count, height, width), _BLOCK_SIZE)
    coarse = _measure_second_differences(blocks.reshape(count, height // _BLOCK_SIZE, -1), 1)
    return TileQuality(
        dark_fraction=_compute_row_means((sample < dark_level).view(np.uint8)),
        bright_fraction=_compute_row_means((sample >= BRIGHT_LEVEL).view(np.uint8)),
        detail=fine.min(axis=0) / np.maximum(_compute_row_means(sample), 1),
        sharpness=(fine / np.maximum(coarse, _MIN_BLOCK_DIFFERENCE)).min(axis=0),
    )


def _compute_row_means(rows: Array) -> Array:
    return np.asarray(cv2.reduce(rows, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[:, 0])


def _measure_second_differences(grey: Array, row_step: int) -> Array:
    """The mean absolute second difference in y and in x, (2, N), on every `row_step`th row."""
    above = grey[:, :-2:row_step].astype(np.int16)
    middle = grey[:, 1:-1:row_step].astype(np.int16)
    below = grey[:, 2::row_step].astype(np.int16)
    along_y = above + below - 2 * middle
    along_x = middle[..., :-2] + middle[..., 2:] - 2 * middle[..., 1:-1]
    return np.array(
        [_compute_row_means(abs(values).reshape(len(grey), -1)) for values in (along_y, along_x)]
    )


@dataclass(frozen=True, slots=True)
class OodScorer:
    """The k-means centroids of the training tiles' whitened embeddings.

    The field names are the keys of the stored tensors.
    """

    whitening: Array
    """(D, K)."""
    centres: Array
    """(centroids, K)."""

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load the safetensors file `content`."""
        return cls(**safetensors.numpy.load(content))

    def compute_ood_scores(self, embeddings: Array) -> Array:
        """Return the RMS distance from each of `embeddings` (N, D) to its nearest centroid.

        A training tile scores about 1.
        """
        points = embeddings @ self.whitening
        centroid_terms = (self.centres**2).sum(axis=1) - 2 * points @ self.centres.T
        squared_distances = (points**2).sum(axis=1) + centroid_terms.min(axis=1)
        return np.asarray(np.sqrt(np.maximum(squared_distances, 0) / points.shape[1]))


@dataclass(frozen=True, slots=True)
class TileQualityChecker:
    limits: QualityLimits
    ood_scorer: OodScorer

    def check_tiles(self, tiles: Pixels, embeddings: Array) -> list[ReasonCode | None]:
        """Return the first check that each of `tiles` (N, H, W, C) fails, or None.

        `embeddings` (N, D) is the network's output for them.
        """
        return [self._check_tile(*values) for values in self._measure_tiles(tiles, embeddings)]

    def check_detector_tiles(
        self, tiles: Pixels, embeddings: Array
    ) -> tuple[list[ReasonCode | None], list[int]]:
        """Return `check_tiles` of `tiles` and `embeddings`, and the indices of discarded tiles.

        A tile loses its detections if it still fails with the limits' `discard_margin`.
        """
        measurements, margin = self._measure_tiles(tiles, embeddings), self.limits.discard_margin
        codes = [self._check_tile(*values) for values in measurements]
        discarded = [
            index
            for index, code in enumerate(codes)
            if code and self._check_tile(*measurements[index], margin) in DISCARDING_CODES
        ]
        return codes, discarded

    def _measure_tiles(
        self, tiles: Pixels, embeddings: Array
    ) -> list[tuple[float, float, float, float, float]]:
        quality = measure_quality(tiles, self.limits.dark_level)
        measurements = np.array([*quality, self.ood_scorer.compute_ood_scores(embeddings)])
        return list(zip(*measurements.tolist(), strict=True))

    def _check_tile(
        self,
        dark_fraction: float,
        bright_fraction: float,
        detail: float,
        sharpness: float,
        ood_score: float,
        margin: float = 1,
    ) -> ReasonCode | None:
        limits = self.limits
        if dark_fraction > limits.dark_fraction[1]:
            return ReasonCode.TOO_DARK
        if bright_fraction > limits.bright_fraction[1]:
            return ReasonCode.SATURATED
        if margin * detail < limits.detail or margin * sharpness < limits.sharpness:
            return ReasonCode.BLURRED
        if not ood_score <= margin * limits.max_ood_score:  # NaN fails too.
            return ReasonCode.OUT_OF_DISTRIBUTION
        if dark_fraction > limits.dark_fraction[0]:
            return ReasonCode.PARTLY_DARK
        if bright_fraction > limits.bright_fraction[0]:
            return ReasonCode.PARTLY_SATURATED
        return None
