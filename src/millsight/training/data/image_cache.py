"""The training images at the model's scale, kept on disk so that memory does not limit them."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample
from millsight.evaluation.matching import get_target_classes
from millsight.imaging.conversion import resize_image
from millsight.runtime.manifest import STRIDE, PreprocessingConfig
from millsight.runtime.pipelines.base import load_and_filter_image
from millsight.runtime.tiling import plan_tiles


class TrainingSample(NamedTuple):
    pixels: Array
    """Bytes, height x width x channels."""
    boxes: Array
    classes: Array
    mask: Pixels | None = None
    """255 where it is defective. Only for networks that learn masks, from labels that have them."""


def cache_samples(
    samples: Sequence[Sample],
    classes: Sequence[str],
    preprocessing: PreprocessingConfig,
    file: BinaryIO,
    masks: bool = False,
) -> list[TrainingSample]:
    """Resize images as inspection does, and return them mapped into memory.

    Args:
        samples: The images to load.
        classes: The class names, in the order of their indices.
        preprocessing: The scale, colour mode and filters.
        file: Receives the pixels.
        masks: Whether to cache the masks of samples that have them.
    """
    plans = [plan_tiles(sample.width, sample.height, preprocessing) for sample in samples]

    def load_resized(index: int) -> list[Pixels]:
        sample, plan = samples[index], plans[index]
        layers = [load_and_filter_image(sample.read_source(), preprocessing)]
        if masks and sample.mask:
            layers.append(sample.mask().astype(np.uint8) * np.uint8(255))
        resized = (resize_image(layer, plan.width, plan.height) for layer in layers)
        return [layer.reshape(plan.height, plan.width, -1) for layer in resized]

    cached = cache_arrays(ordered_map(load_resized, range(len(samples))), file)
    return [
        TrainingSample(
            pixels, sample.boxes / plan.scale_to_source, get_target_classes(sample, classes), *mask
        )
        for sample, plan, (pixels, *mask) in zip(samples, plans, cached, strict=True)
    ]


def cache_arrays(groups: Iterable[Sequence[Pixels]], file: BinaryIO) -> list[list[Pixels]]:
    """Write `groups` of uint8 arrays to `file`, and return them mapped into memory."""
    locations = []
    for arrays in groups:
        locations.append(
            [(file.tell(), file.write(array.tobytes()), array.shape) for array in arrays]
        )
    file.flush()
    cached = np.asarray(np.memmap(file, np.uint8, "r"))
    return [
        [cached[offset : offset + size].reshape(shape) for offset, size, shape in row]
        for row in locations
    ]


def is_large_enough(sample: Sample, preprocessing: PreprocessingConfig) -> bool:
    """Return whether `sample` can be inspected at the scale of `preprocessing`."""
    return min(sample.width, sample.height) * preprocessing.scale >= STRIDE / 2


def extract_cached_tiles(
    sample: TrainingSample, preprocessing: PreprocessingConfig
) -> list[Pixels]:
    """Return the tiles of `sample`, which is already at the scale of `preprocessing`."""
    height, width = sample.pixels.shape[:2]
    unscaled = preprocessing.model_copy(update={"scale": 1.0})
    return plan_tiles(width, height, unscaled).extract_tiles(sample.pixels)


def get_defect_mask(sample: TrainingSample) -> Pixels:
    """Return the mask (H, W, 1) of `sample`, or else its filled boxes. Defects are 255."""
    if sample.mask is not None:
        return sample.mask
    mask = np.zeros((*sample.pixels.shape[:2], 1), np.uint8)
    for x0, y0, x1, y1 in sample.boxes.round().astype(int).tolist():
        mask[y0:y1, x0:x1] = 255
    return mask
