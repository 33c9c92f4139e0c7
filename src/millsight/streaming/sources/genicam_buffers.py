"""Decoding of GenTL buffers. Harvesters' own fails on packed formats with row padding."""

import math
import re
from typing import Any, NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import SourceError
from millsight.streaming.sources.base import Frame

_PIXEL_FORMAT = re.compile(r"(Mono|RGBa?|BGRa?|Bayer(?:RG|GR|GB|BG))(8|10|12|14|16)(p|Packed)?")
_BAYER_CONVERSIONS = {
    "BayerRG": cv2.COLOR_BayerRGGB2RGB,
    "BayerGR": cv2.COLOR_BayerGRBG2RGB,
    "BayerGB": cv2.COLOR_BayerGBRG2RGB,
    "BayerBG": cv2.COLOR_BayerBGGR2RGB,
}


class PixelFormatError(SourceError):
    """The camera delivers a pixel format that cannot be decoded."""


class ImageLayout(NamedTuple):
    """Where an image lies in a buffer. `padding_bytes` follow each row, from byte `offset` on."""

    pixel_format: str
    width: int
    height: int
    padding_bytes: int = 0
    offset: int = 0


def decode_buffer(buffer: Any, node_map: Any) -> Frame:
    """Copy the rows delivered in the GenTL `buffer`. `node_map` gives what the producer omits."""
    from genicam.gentl import PAYLOADTYPE_INFO_IDS
    from harvesters.util.pfnc import dict_by_ints

    if buffer.payload_type == PAYLOADTYPE_INFO_IDS.PAYLOAD_TYPE_MULTI_PART:
        image, names = buffer.parts[0], ("data_format", "x_padding", "data_offset")
    else:
        image, names = buffer, ("pixel_format", "padding_x", "image_offset")
    format_code, padding_bytes, offset = (_query_info(image, name) for name in names)
    format_code = format_code or node_map.PixelFormat.get_int_value()
    # A line-scan frame that a trigger ends early fills only part of its buffer.
    height = _query_info(image, "delivered_image_height") or _query_info(image, "height")
    layout = ImageLayout(
        dict_by_ints.get(format_code, hex(format_code)),
        _query_info(image, "width") or node_map.Width.value,
        height or node_map.Height.value,
        padding_bytes,
        offset,
    )
    return decode_image(buffer.raw_buffer, layout)


def _query_info(image: Any, name: str) -> int:
    """Return 0 for information that the producer does not provide."""
    from genicam.gentl import GenericException

    try:
        return int(getattr(image, name))
    except GenericException:
        return 0


def decode_image(content: bytes, layout: ImageLayout) -> Frame:
    """Decode `content` by `layout` to a new array (H, W, C) of uint8 or uint16, in RGB order."""
    if not (match := _PIXEL_FORMAT.fullmatch(layout.pixel_format)):
        raise PixelFormatError(
            f"set PixelFormat to Mono, Bayer, RGB or BGR, not {layout.pixel_format}"
        )
    colour_space, bits, packing = match[1], int(match[2]), match[3]
    channel_count = len(colour_space) if colour_space[:3] in ("RGB", "BGR") else 1
    if bits == 8 or not packing or (packing == "Packed" and channel_count > 1):
        packing, stored_bits = None, 8 if bits == 8 else 16
    else:
        stored_bits = 12 if packing == "Packed" else bits
    # Without padding, packed rows follow each other with no regard to byte boundaries.
    run_count = layout.height if layout.padding_bytes else 1
    run_values = layout.width * channel_count * layout.height // run_count
    run_bytes = math.ceil(run_values * stored_bits / 8)
    strides = run_bytes + layout.padding_bytes, 1
    runs: Array = np.ndarray((run_count, run_bytes), np.uint8, content, layout.offset, strides)
    if packing == "p":
        values = _unpack_bit_stream(runs, bits, run_values)
    elif packing == "Packed":
        values = _unpack_pairs(runs, bits, run_values)
    else:
        values = runs.copy().view(f"<u{stored_bits // 8}")
    pixels = values.reshape(layout.height, layout.width, channel_count)
    if colour_space in _BAYER_CONVERSIONS:
        pixels = cv2.cvtColor(pixels, _BAYER_CONVERSIONS[colour_space])
    elif colour_space.startswith("BGR"):
        pixels = pixels[..., 2::-1]
    return Frame(pixels, bits if bits > 8 else None)


def _split_groups(runs: Array, group_bytes: int) -> Array:
    padded = np.pad(runs, ((0, 0), (0, -runs.shape[1] % group_bytes)))
    return padded.reshape(len(runs), -1, group_bytes).astype(np.uint16)


def _unpack_bit_stream(runs: Array, bits: int, value_count: int) -> Array:
    """PFNC's `p` formats: values follow each other, least significant bit first."""
    group_bits = math.lcm(bits, 8)
    groups = _split_groups(runs, group_bits // 8)
    values = np.empty((*groups.shape[:2], group_bits // bits), np.uint16)
    for index in range(values.shape[2]):
        first_byte, shift = divmod(index * bits, 8)
        value = groups[..., first_byte] >> shift
        for byte in range(1, math.ceil((shift + bits) / 8)):
            value |= groups[..., first_byte + byte] << (8 * byte - shift)
        values[..., index] = value & (2**bits - 1)
    return values.reshape(len(runs), -1)[:, :value_count]


def _unpack_pairs(runs: Array, bits: int, value_count: int) -> Array:
    """GigE Vision's `Packed` formats: the middle byte of three holds both values' low bits."""
    first, middle, second = np.moveaxis(_split_groups(runs, 3), -1, 0)
    shift, mask = bits - 8, 2 ** (bits - 8) - 1
    values = np.stack([first << shift | middle & mask, second << shift | middle >> 4 & mask], -1)
    return values.reshape(len(runs), -1)[:, :value_count]
