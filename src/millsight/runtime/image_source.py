"""Decoding a job's images at one bit depth.

A 16-bit file seldom states how many bits its camera has. Estimated from one image, an underexposed
frame would seem to have fewer and would be brightened, so one estimate serves the whole job.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.batching import split_into_batches
from millsight.core.errors import ImageError
from millsight.imaging.bit_depth import MIN_RELIABLE_BITS, estimate_bit_depth, has_16_bit_pixels
from millsight.imaging.conversion import convert_to_uint8
from millsight.imaging.io import has_unstated_bit_depth, read_raw_image

ImageSource = str | Path | Array

_MAX_SAMPLE_COUNT = 16
_MAX_SAMPLE_BYTES = 2**27


class JobImage(NamedTuple):
    """An image with the bit depth that was estimated for its job."""

    source: ImageSource | bytes
    job_bits: int | None


def decode_source(
    source: ImageSource | JobImage, colour: bool, bits: int | None
) -> tuple[Pixels, bool]:
    """Return the 8-bit pixels of `source`, in RGB if `colour`, and whether its depth is reliable.

    A depth that the file states has precedence, then `bits`, then the job's estimate. A `source`
    without an estimate is a job of its own.
    """
    image, job_bits = source if isinstance(source, JobImage) else (source, None)
    if isinstance(image, str | os.PathLike | bytes):
        array, stated_bits = read_raw_image(image, colour)
    else:
        array, stated_bits = np.asarray(image), None
    if stated_bits or not has_16_bit_pixels(array):
        return convert_to_uint8(array, colour, stated_bits), True
    if bits:
        return convert_to_uint8(array, colour, bits), True
    job_bits = job_bits or estimate_bit_depth(array)
    return convert_to_uint8(array, colour, job_bits), job_bits >= MIN_RELIABLE_BITS


def estimate_source_bytes(source: ImageSource | JobImage) -> int:
    """Return the size of the file `source`, or the typical encoded size of an array."""
    image = source.source if isinstance(source, JobImage) else source
    if isinstance(image, str | os.PathLike):
        try:
            return os.stat(image).st_size
        except (OSError, ValueError):
            return 0  # Decoding it gives the error.
    return int(np.size(image)) // 4


def assign_job_bit_depth(sources: Iterable[ImageSource]) -> Iterator[ImageSource | JobImage]:
    """Yield `sources` in order, with the job's bit depth from the first that needs it.

    A sequence is sampled evenly, and an iterator from its start. Sampled files are passed on
    decoded, so that none is decoded twice.
    """
    iterator = iter(sources)
    for source in iterator:
        if _needs_bit_depth(source):
            if isinstance(sources, Sequence):
                yield from _assign_to_sequence([source, *iterator])
            else:
                yield from _assign_to_iterator(chain([source], iterator))
            return
        yield source


def estimate_job_bit_depth(sources: Sequence[ImageSource]) -> int | None:
    """Return the depth that a job of `sources` is read at, or None if no image needs one."""
    images = assign_job_bit_depth(sources)
    return next((image.job_bits for image in images if isinstance(image, JobImage)), None)


def _needs_bit_depth(source: ImageSource) -> bool:
    if isinstance(source, str | os.PathLike):
        return has_unstated_bit_depth(source)
    return has_16_bit_pixels(np.asarray(source))


def _decode_if_needed(source: ImageSource) -> ImageSource:
    """Return the raw pixels of `source` if they count in the estimate, and otherwise `source`."""
    if isinstance(source, str | os.PathLike) and has_unstated_bit_depth(source):
        with suppress(ImageError):  # Inspecting it gives the error record.
            return read_raw_image(source)[0]
    return source


def _get_array_bytes(source: ImageSource) -> int:
    return source.nbytes if isinstance(source, np.ndarray) else 0


def _estimate_max_bit_depth(sample: Iterable[ImageSource]) -> int | None:
    arrays = [source for source in sample if isinstance(source, np.ndarray)]
    return max(map(estimate_bit_depth, filter(has_16_bit_pixels, arrays)), default=None)


def _split_into_samples(sources: Iterable[ImageSource]) -> Iterator[list[ImageSource]]:
    decoded = map(_decode_if_needed, sources)
    return split_into_batches(decoded, _get_array_bytes, _MAX_SAMPLE_COUNT, _MAX_SAMPLE_BYTES)


def _assign_to_sequence(sources: list[ImageSource]) -> Iterator[JobImage]:
    step = -(-len(sources) // _MAX_SAMPLE_COUNT)
    sample = next(_split_into_samples(sources[::step]))
    job_bits = _estimate_max_bit_depth(sample)
    sources[: len(sample) * step : step] = sample
    return (JobImage(source, job_bits) for source in sources)


def _assign_to_iterator(sources: Iterator[ImageSource]) -> Iterator[JobImage]:
    """A stream may begin in the dark, so an unreliable estimate holds for its sample only."""
    job_bits = None
    for sample in _split_into_samples(sources):
        job_bits = _estimate_max_bit_depth(sample)
        yield from (JobImage(source, job_bits) for source in sample)
        if job_bits and job_bits >= MIN_RELIABLE_BITS:
            break
    yield from (JobImage(source, job_bits) for source in sources)
