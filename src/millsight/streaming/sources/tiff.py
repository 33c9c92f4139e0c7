"""Incremental reading of a TIFF with several pages, or with one very long page."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from millsight.core.errors import ImageError
from millsight.imaging.io import apply_exif_orientation
from millsight.imaging.tiff import (
    can_decode_in_runs,
    decode_page,
    decode_page_in_runs,
    get_orientation,
    is_auxiliary_page,
)
from millsight.streaming.sources.base import DroppedFrames, Frame

logger = logging.getLogger(__name__)

_TIFF_SUFFIXES = (".tif", ".tiff")
_MAX_PAGE_PIXEL_COUNT = 2**24
_RUN_BYTES = 2**22
_MIN_TRANSPOSED_ORIENTATION = 5


def is_multi_frame_tiff(path: Path) -> bool:
    """Whether `path` is a TIFF with several pages, or with one too large to decode at once."""
    if path.suffix.lower() not in _TIFF_SUFFIXES:
        return False
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            return _has_next_page(tiff, page) or page.size > _MAX_PAGE_PIXEL_COUNT
    except Exception:  # Reading it as a single image reports the cause.
        logger.debug("cannot read the header of %s", path, exc_info=True)
        return False


def read_tiff(path: Path) -> Iterator[Frame | DroppedFrames]:
    """Yield the pages of the TIFF at `path`, a very long one in runs of rows."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        for page_number, entry in enumerate(tiff.pages, 1):
            page = entry.aspage()
            if not is_auxiliary_page(page):
                yield from _read_page(page, f"{path.name}, page {page_number}")
        if _has_next_page(tiff, page):
            reason = f"{path.name}: the file is cut short after page {page_number}"
            yield DroppedFrames(reason, length_known=False)


def _has_next_page(tiff: Any, page: Any) -> bool:
    """Whether `page` has the offset of a next page. tifffile only logs it if that is missing."""
    layout, file = tiff.tiff, tiff.filehandle
    byte_order: Literal["big", "little"] = "big" if tiff.byteorder == ">" else "little"
    file.seek(page.offset)
    tag_count = int.from_bytes(file.read(layout.tagnosize), byte_order)
    file.seek(page.offset + layout.tagnosize + tag_count * layout.tagsize)
    return file.read(layout.offsetsize) != bytes(layout.offsetsize)


def _read_page(page: Any, name: str) -> Iterator[Frame | DroppedFrames]:
    orientation = get_orientation(page)
    is_transposed = orientation >= _MIN_TRANSPOSED_ORIENTATION
    remaining_rows = page.imagewidth if is_transposed else page.imagelength
    is_complete = page.size <= _MAX_PAGE_PIXEL_COUNT or not can_decode_in_runs(page)
    try:
        runs = [decode_page(page)] if is_complete else decode_page_in_runs(page, _RUN_BYTES)
        for rows, bits in runs:
            frame = Frame(apply_exif_orientation(rows, orientation), bits, is_complete)
            yield frame
            remaining_rows -= len(frame.array)
    except Exception as error:  # Decoders raise many exception types for damaged files.
        logger.info("cannot decode %s", name, exc_info=True)
        cause = error if isinstance(error, ImageError) else f"damaged or cut short ({error})"
        yield DroppedFrames(f"{name}: {cause}", row_count=remaining_rows)
