"""Converting arrays of any depth and channel count to 8-bit grey or RGB, and resizing them."""

import cv2
import numpy as np
import simplejpeg

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import ImageError
from millsight.imaging.bit_depth import clip_to_bit_depth, estimate_bit_depth, has_16_bit_pixels

MAX_PIXEL_COUNT = 1_000_000_000
MAX_LINEAR_REDUCTION = 1.5
"""A stronger reduction averages areas, since linear interpolation would skip pixels."""


def validate_image_size(width: int, height: int) -> None:
    """Raise `ImageError` if `width` x `height` exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise ImageError(
            f"{width} x {height} pixels exceed the limit of {MAX_PIXEL_COUNT // 10**6:,} megapixels"
        )


def convert_to_uint8(array: Array, colour: bool, bits: int | None = None) -> Pixels:
    """Convert a grey, grey-alpha, RGB or RGBA `array` to RGB if `colour`, and otherwise to grey.

    Alpha is ignored. `bits` is the depth of its values; by default that of 16-bit pixels is
    estimated.
    """
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise ImageError(
            f"an array of shape {array.shape} is not an image: "
            "expected height x width, with up to 4 channels last"
        )
    validate_image_size(array.shape[1], array.shape[0])
    if array.ndim == 3:
        array = array[..., :3] if array.shape[2] >= 3 else array[..., 0]
    pixels = np.ascontiguousarray(_reduce_bit_depth(array, bits))
    if colour == (pixels.ndim == 3):
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY))


def _reduce_bit_depth(array: Array, bits: int | None) -> Pixels:
    if array.dtype == np.uint8:
        return array if bits is None else array * np.uint8(255 // (2**bits - 1))
    if array.dtype == bool:
        return array.astype(np.uint8) * np.uint8(255)
    if array.dtype.kind == "f":
        return _convert_floats(array)
    if not has_16_bit_pixels(array) or array.min() < 0:
        raise ImageError(f"pixels of type {array.dtype} are not supported: use 8 or 16 bits")
    shifted = np.empty(array.shape, np.uint8)
    bits = bits or estimate_bit_depth(array)
    np.right_shift(clip_to_bit_depth(array, bits), bits - 8, out=shifted, casting="unsafe")
    return shifted


def _convert_floats(array: Array) -> Pixels:
    """Values up to 1 are fractions of white, and higher ones are grey levels."""
    min_value, max_value = array.min(), array.max()
    if not (min_value >= 0 and max_value <= 255):
        raise ImageError(
            "floating-point pixels must lie between 0 and 1, or between 0 and 255; "
            f"these lie between {min_value:g} and {max_value:g}"
        )
    return np.rint(array * 255 if max_value <= 1 else array).astype(np.uint8)


def has_colour(rgb: Pixels) -> bool:
    """Whether over 0.1 % of the image `rgb` (H, W, 3) is coloured, beyond JPEG noise."""
    sample = rgb[::2, ::2]
    red, green, blue = (sample[..., channel].astype(np.int16) for channel in range(3))
    return bool(((abs(red - green) > 12) | (abs(blue - green) > 12)).mean() > 0.001)


def resize_image(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize `pixels` to `width` x `height`. A one-pixel line fades, but never disappears."""
    if (height, width) == pixels.shape[:2]:
        return pixels
    is_small_reduction = (
        MAX_LINEAR_REDUCTION * width >= pixels.shape[1]
        and MAX_LINEAR_REDUCTION * height >= pixels.shape[0]
    )
    interpolation = cv2.INTER_LINEAR if is_small_reduction else cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """Encode the grey or RGB `pixels` at `quality`, from 1 to 100."""
    channels = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
    colour_space = "RGB" if channels.shape[2] == 3 else "GRAY"
    return bytes(simplejpeg.encode_jpeg(channels, quality, colour_space, "420", fastdct=True))
