"""Decoding of `tifffile` pages, whole or in runs of rows, to grey or RGB arrays."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import ImageError
from millsight.imaging.conversion import validate_image_size

_ORIENTATION_TAG = 274
_AUXILIARY_PAGE_FLAGS = 0b101  # The bits of a page's type that mark a thumbnail or a mask.
_JPEG_COMPRESSION = 7
_PLANAR_AXES = "SYX"


def is_auxiliary_page(page: Any) -> bool:
    """Whether `page` is a thumbnail or a mask."""
    return bool(page.subfiletype & _AUXILIARY_PAGE_FLAGS)


def get_orientation(page: Any) -> int:
    """Return the orientation tag of `page`, from 1 to 8."""
    return int(page.tags.valueof(_ORIENTATION_TAG, 1))


def decode_page(page: Any) -> tuple[Array, int | None]:
    """Return the pixels of `page` in stored orientation, and their depth unless it is 8 or 16."""
    validate_image_size(page.imagewidth, page.imagelength)
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise ImageError("the image is damaged or cut short (pixels are missing)")
    array = page.asarray()
    return _apply_photometric(page, np.moveaxis(array, 0, -1) if _is_planar(page) else array)


def can_decode_in_runs(page: Any) -> bool:
    """Whether `page` stores complete rows from top to bottom."""
    return not _is_planar(page) and get_orientation(page) <= 2


def decode_page_in_runs(page: Any, run_bytes: int) -> Iterator[tuple[Array, int | None]]:
    """Like `decode_page` on `page`, reading about `run_bytes` at a time."""
    width, length, file = page.imagewidth, page.imagelength, page.parent.filehandle
    if page.is_final:
        row_bytes = page.nbytes // length
        step, dtype = math.ceil(run_bytes / row_bytes), page.parent.byteorder + page.dtype.char
        for row in range(0, length, step):
            file.seek(page.dataoffsets[0] + row * row_bytes)
            count = min(step, length - row) * page.size // length
            rows = file.read_array(dtype, count).reshape(-1, *page.shape[1:])
            yield _apply_photometric(page, rows)
    else:
        validate_image_size(width, page.chunks[0])
        segments = page.segments(maxworkers=2, buffersize=run_bytes)
        for row, group in groupby(segments, key=lambda segment: segment[1][2]):
            rows = np.hstack([segment[0][0] for segment in group])[: length - row, :width]
            yield _apply_photometric(page, rows.reshape(-1, *page.shape[1:]))


def _is_planar(page: Any) -> bool:
    return bool(page.axes == _PLANAR_AXES)


def _apply_photometric(page: Any, array: Array) -> tuple[Array, int | None]:
    photometric = getattr(page.photometric, "name", page.photometric)
    bits = page.bitspersample if page.bitspersample in (2, 4, 10, 12, 14) else None
    if photometric == "PALETTE" and page.colormap is not None:
        palette = page.colormap.T
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return palette[array.astype(np.uint16)], None
    if photometric == "MINISWHITE":
        return ~array if bits is None else (2**bits - 1) - array, bits
    if photometric not in ("MINISBLACK", "RGB") and page.compression != _JPEG_COMPRESSION:
        raise ImageError(f"TIFF colour type {photometric} is not supported: save as grey or RGB")
    return array, bits
