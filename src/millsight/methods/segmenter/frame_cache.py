"""The training frames as the network sees them, decoded once and kept in a mapped file."""

import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.class_names import normalize_class_name
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.pipelines.base import load_and_filter_image
from millsight.runtime.segmentation.network_input import create_network_input, rescale_image
from millsight.training.data.image_cache import cache_arrays

MASK_STRIDE = 2
"""Masks are stored at one value for each square of this many network pixels."""
_MIN_FRAME_COUNT = 200


class CachedFrame(NamedTuple):
    pixels: Pixels
    masks: dict[int, Pixels]
    """For each class index in the frame, its coverage from 0 to 255."""
    boxes: Array
    """In network pixels."""
    classes: Array

    @property
    def is_image_level(self) -> bool:
        """Whether the frame has classes but no masks. Each box is then the whole frame."""
        return bool(len(self.classes)) and not self.masks


def cache_frames(
    samples: Sequence[Sample],
    class_names: Sequence[str],
    preprocessing: PreprocessingConfig,
    file: BinaryIO,
    timeout: float | None = None,
) -> list[CachedFrame]:
    """Decode `samples` in order into `file`, as `preprocessing` describes.

    Masks are keyed by their index in `class_names`. Samples that are not reached in `timeout`
    seconds are omitted.
    """
    class_indices = {normalize_class_name(name): index for index, name in enumerate(class_names)}
    scale, started = preprocessing.scale, time.monotonic()

    def iterate_samples() -> Iterator[Sample]:
        for count, sample in enumerate(samples):
            if timeout and count >= _MIN_FRAME_COUNT and time.monotonic() - started > timeout:
                return
            yield sample

    def decode_sample(sample: Sample) -> list[Pixels]:
        pixels = create_network_input(
            load_and_filter_image(sample.read_source(), preprocessing), scale
        )
        height, width = (side // MASK_STRIDE for side in pixels.shape[:2])
        if sample.is_image_level:
            return [pixels]
        arrays, masks = [pixels], sample.read_class_masks()
        for label in dict.fromkeys(sample.labels):
            mask = rescale_image(masks[label].view(np.uint8) * np.uint8(255), scale / MASK_STRIDE)
            mask = mask[:height, :width]
            padding = (0, height - mask.shape[0]), (0, width - mask.shape[1])
            arrays.append(np.pad(mask, padding, "reflect"))
        return arrays

    frames = []
    stored = cache_arrays(ordered_map(decode_sample, iterate_samples()), file)
    for sample, (pixels, *masks) in zip(samples, stored, strict=False):
        classes = [class_indices[normalize_class_name(label)] for label in sample.labels]
        mask_by_class = dict(zip(dict.fromkeys(classes), masks, strict=False))
        frames.append(CachedFrame(pixels, mask_by_class, sample.boxes * scale, np.array(classes)))
    return frames
