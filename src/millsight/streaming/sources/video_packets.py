"""Checks of compressed video packets, for damage that FFmpeg decodes without an error."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import simplejpeg

_JPEG_DAMAGE = re.compile(r"Corrupt JPEG data|Premature end")
# USB cameras pad their JPEG segments with a few bytes.
_JPEG_PADDING = re.compile(r": [1-4] extraneous bytes")
# In H.264 and H.265, emulation prevention leaves three zero bytes only before a start code.
_FORBIDDEN_ZERO_RUN = re.compile(rb"\x00\x00\x00[^\x00\x01]")
# The index of `lengthSizeMinusOne` in the configuration record of each codec.
_LENGTH_SIZE_INDICES = {"h264": 4, "hevc": 21}


def create_packet_check(codec: str, extradata: bytes | None) -> Callable[[bytes], bool] | None:
    """Return a function that tells whether a packet is damaged, if there is one for `codec`.

    `codec` is FFmpeg's name, and `extradata` is the stream's configuration record.
    """
    if codec == "mjpeg":
        return _is_jpeg_damaged
    if codec not in _LENGTH_SIZE_INDICES:
        return None
    index = _LENGTH_SIZE_INDICES[codec]
    if extradata and extradata[0] == 1 and len(extradata) > index:
        return partial(_has_damaged_nal_unit, length_size=(extradata[index] & 3) + 1)
    return _has_forbidden_zero_run  # Annex B separates the units with start codes.


def _is_jpeg_damaged(packet: bytes) -> bool:
    """Unlike FFmpeg, libjpeg reports entropy-coded data that does not end with the last block."""
    try:
        # The smallest output scale skips most of the work after entropy decoding.
        simplejpeg.decode_jpeg(packet, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:  # Also raised for variants that only FFmpeg supports.
        return bool(_JPEG_DAMAGE.search(str(error))) and not _JPEG_PADDING.search(str(error))
    return False


def _has_forbidden_zero_run(content: bytes) -> bool:
    return _FORBIDDEN_ZERO_RUN.search(content) is not None


def _has_damaged_nal_unit(packet: bytes, length_size: int) -> bool:
    return any(map(_has_forbidden_zero_run, _split_nal_units(packet, length_size)))


def _split_nal_units(packet: bytes, length_size: int) -> Iterator[bytes]:
    end = 0
    while end < len(packet):
        start = end + length_size
        end = start + int.from_bytes(packet[end:start], "big")
        yield packet[start:end]
