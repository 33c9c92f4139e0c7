"""Data-free distillation: the parent's outputs on procedural textures stand in for its data."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from millsight.core.arrays import Array, Pixels
from millsight.imaging.procedural_textures import generate_textured_image
from millsight.nn.boxes import compute_distance_iou
from millsight.runtime.quality import OodScorer

_IMAGE_SIDE = 160
_INITIAL_IMAGE_COUNT, _MAX_IMAGE_COUNT = 256, 4096
# The pool grows while training, so that a long run cannot memorise it.
_CHUNK_SIZE, _STEPS_PER_CHUNK = 16, 4
_BATCH_SIZE = 8
_BACKGROUND_PROBABILITY = 0.25
_MIN_BOX_SCORE = 0.05
_BOX_WEIGHT = 4.0


class DensePrediction(NamedTuple):
    logits: Tensor
    """(N, positions, classes)."""
    boxes: Tensor | None
    """(N, positions, 4), for a detector."""
    embeddings: Tensor
    """(N, D), as the out-of-distribution scorer takes them."""


DensePredictor = Callable[[Any, Pixels], DensePrediction]
"""Runs a network on images (N, H, W, C)."""


class TextureDistiller:
    """A pool of textures with the parent's outputs. Those that resemble its data count most."""

    def __init__(
        self,
        network: nn.Module,
        predict: DensePredictor,
        known_class_count: int,
        channel_count: int,
        ood_scorer: OodScorer,
        seed: Sequence[int],
    ) -> None:
        """Fill the pool.

        Args:
            network: Holds the parent's weights, in evaluation mode. It is copied.
            predict: Runs it.
            known_class_count: The number of its first classes that are the parent's.
            channel_count: Of the network's input.
            ood_scorer: The parent's statistics of its training images.
            seed: Seeds the textures and the sampling.
        """
        self._teacher, self._predict = copy.deepcopy(network), predict
        self._known_class_count, self._channel_count = known_class_count, channel_count
        self._ood_scorer = ood_scorer
        self._rng = np.random.default_rng(seed)
        self._images: list[Pixels] = []
        self._scores: list[Tensor] = []
        self._boxes: list[Tensor] = []
        self._weights = np.zeros((0, known_class_count + 1))
        self._step_count = 0
        while len(self._images) < _INITIAL_IMAGE_COUNT:
            self._add_chunk()

    def sample_images(self, count: int) -> Pixels:
        """Return `count` textures (N, H, W, C), distributed as training draws them."""
        return np.stack([self._images[index] for index in self._draw_indices(count)])

    def compute_loss(self, network: nn.Module) -> Tensor:
        """Return how far `network` departs from the parent on a batch of textures."""
        self._step_count += 1
        if self._step_count % _STEPS_PER_CHUNK == 0 and len(self._images) < _MAX_IMAGE_COUNT:
            self._add_chunk()
        indices = self._draw_indices(_BATCH_SIZE)
        predicted = self._predict(network, np.stack([self._images[index] for index in indices]))
        scores = torch.stack([self._scores[index] for index in indices]).float()
        # The parent's data has none of the new classes.
        targets = nn.functional.pad(scores, (0, predicted.logits.shape[2] - scores.shape[2]))
        loss = binary_cross_entropy_with_logits(predicted.logits, targets, reduction="sum")
        weights = scores.amax(2) * (scores.amax(2) > _MIN_BOX_SCORE)
        if predicted.boxes is not None:
            boxes = torch.stack([self._boxes[index] for index in indices])
            errors = 1 - compute_distance_iou(predicted.boxes, boxes)
            loss = loss + _BOX_WEIGHT * (errors * weights).sum()
        return loss / weights.sum().clamp(min=_BATCH_SIZE / 4)

    @torch.no_grad()
    def _add_chunk(self) -> None:
        images = [
            generate_textured_image(self._rng, _IMAGE_SIDE, self._channel_count)
            for _ in range(_CHUNK_SIZE)
        ]
        predicted = self._predict(self._teacher, np.stack(images))
        scores = predicted.logits[..., : self._known_class_count].float().sigmoid()
        self._images += images
        self._scores += scores.half().unbind()
        if predicted.boxes is not None:
            self._boxes += predicted.boxes.unbind()
        embeddings = predicted.embeddings.float().cpu().numpy()
        familiarity = self._ood_scorer.compute_ood_scores(embeddings).clip(min=1) ** -2
        # A column for each class, and a last one that draws textures whatever they show.
        weights = np.column_stack([scores.amax(1).cpu().numpy() ** 2 + 1e-9, np.ones(len(images))])
        self._weights = np.vstack([self._weights, weights * familiarity[:, None]])

    def _draw_indices(self, count: int) -> Array:
        distributions = self._weights / self._weights.sum(axis=0)
        probabilities = _BACKGROUND_PROBABILITY * distributions[:, -1]
        probabilities += (1 - _BACKGROUND_PROBABILITY) * distributions[:, :-1].mean(axis=1)
        return self._rng.choice(len(probabilities), count, p=probabilities)
