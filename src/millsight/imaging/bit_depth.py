"""The bit depth of the camera behind 16-bit pixels."""

import numpy as np

from millsight.core.arrays import Array

MIN_RELIABLE_BITS = 12
"""A lower estimate is no evidence: an underexposed 12-bit or 16-bit image gives it too."""

_SAMPLE_PIXEL_COUNT = 2**14
# Hot pixels and transfer errors must not decide the depth.
_OUTLIER_FRACTION = 0.001


def has_16_bit_pixels(array: Array) -> bool:
    """Whether `array` is a non-empty image of 16-bit integers."""
    return (
        array.dtype.itemsize == 2 and array.dtype.kind in "ui" and array.ndim > 1 and array.size > 0
    )


def _count_used_bits(array: Array) -> int:
    """The depth of the camera behind 16-bit pixels, which files seldom state."""
    used_bits = int(np.bitwise_or.reduce(array, axis=None))
    unused_low_bits = (used_bits & -used_bits).bit_length() - 1
    # Unused low bits mean that 8 bits or more were shifted up, however dark the image is.
    required_bits = max(used_bits.bit_length(), 8 + unused_low_bits)
    return 10 if required_bits <= 10 else 12 if required_bits <= 12 else 16


def estimate_bit_depth(array: Array) -> int:
    """Return 10, 12 or 16: the depth that the 16-bit `array` uses, ignoring hot pixels."""
    step = max(int((array.size / _SAMPLE_PIXEL_COUNT) ** 0.5), 1)
    sample = np.sort(array[::step, ::step], axis=None)
    return _count_used_bits(sample[: len(sample) - int(_OUTLIER_FRACTION * len(sample))])


def exceeds_bit_depth(array: Array, bits: int) -> bool:
    """Whether a value of `array` needs more than `bits` bits."""
    return bits < 16 and bool(int(array.max()) >> bits)


def clip_to_bit_depth(array: Array, bits: int) -> Array:
    """Saturate the values of `array` above 2**`bits` - 1, which would wrap around to black."""
    return np.minimum(array, 2**bits - 1) if exceeds_bit_depth(array, bits) else array
