"""A classifier's examples: caching them, and sampling augmented batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import as_boxes
from millsight.training.data.augmentation import (
    jitter_photometric,
    sample_random_crop,
    transpose_sample,
)
from millsight.training.data.image_cache import TrainingSample, cache_arrays

BATCH_SIZE = 32


class ClassificationExample(NamedTuple):
    image: Pixels
    """(size, size, C)."""
    class_index: int
    mask: Pixels | None = None
    """(size, size, 1), 255 where defective."""


class ClassificationExamples(NamedTuple):
    images: Sequence[Pixels]
    class_indices: Array
    masks: Sequence[Pixels] = ()
    """Empty, or one for each image."""


def cache_examples(
    examples: Iterable[ClassificationExample], file: BinaryIO
) -> ClassificationExamples:
    """Write `examples` to `file`, and return them mapped into memory."""
    class_indices = []

    def iterate_layers() -> Iterator[list[Pixels]]:
        for image, class_index, mask in examples:
            class_indices.append(class_index)
            yield [image] if mask is None else [image, mask]

    rows = cache_arrays(iterate_layers(), file)
    images = [row[0] for row in rows]
    masks = [mask for row in rows for mask in row[1:]]
    return ClassificationExamples(images, np.array(class_indices), masks)


class ClassificationSampler:
    def __init__(
        self,
        examples: ClassificationExamples,
        rng: np.random.Generator,
        quarter_turns: bool = False,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        """Sample `batch_size` of `examples` with `rng`. `quarter_turns` adds rotations."""
        self._batch_size = batch_size
        self._examples = examples
        self.rng = rng
        self._quarter_turns = quarter_turns
        # A rare class is oversampled, though not so much that it is memorised.
        weights = np.bincount(examples.class_indices)[examples.class_indices] ** -0.5
        self._cumulative_probabilities = (weights / weights.sum()).cumsum()

    def sample_batch(self, strength: float) -> list[Array]:
        """Return images augmented at `strength`, their class indices, and any masks."""
        indices = np.searchsorted(self._cumulative_probabilities, self.rng.random(self._batch_size))
        indices = indices.clip(max=len(self._examples.images) - 1)
        samples = [self.augment_example(index, strength) for index in indices.tolist()]
        batch = [np.stack([sample.pixels for sample in samples])]
        batch.append(self._examples.class_indices[indices])
        if masks := [sample.mask for sample in samples if sample.mask is not None]:
            batch.append(np.stack(masks))
        return batch

    def augment_example(self, index: int, strength: float) -> TrainingSample:
        """Return the example at `index`, with its mask, augmented at `strength`."""
        rng, image = self.rng, self._examples.images[index]
        mask = self._examples.masks[index] if self._examples.masks else None
        sample = TrainingSample(image, as_boxes([]), np.zeros(0, np.intp), mask)
        # An image-level label does not locate its defect, so little may be cropped off.
        size = len(image)
        sample = sample_random_crop(rng, sample, size, size, np.full(2, size / 2), strength / 3)
        if self._quarter_turns and rng.random() < 0.5:
            sample = transpose_sample(sample)
        return sample._replace(pixels=jitter_photometric(rng, sample.pixels, strength))
