"""Decoding image files, with their EXIF orientation applied."""

import io
import logging
import re
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import simplejpeg

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import ImageError
from millsight.imaging.bit_depth import has_16_bit_pixels
from millsight.imaging.conversion import convert_to_uint8, validate_image_size
from millsight.imaging.tiff import decode_page, get_orientation, is_auxiliary_page

logger = logging.getLogger(__name__)

_HEADER_BYTES = 1024
_ORIENTATION_TAG = 274
_PNG_DEPTH_OFFSET = 24
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_SIGNATURE = b"\xff\xd8"
_PNG_SIGNATURE = b"\x89P"
# The magic number, width, height and maximum value, with comments between them.
_PGM_HEADER = re.compile(rb"P5(?:(?:\s|#.*\n)++(?P<max_value>\d++)){3}")
_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".webp")
_SMALL_JPEG_BYTES = 2**18


def read_image(
    path: str | Path | bytes, colour: bool = False, default_bits: int | None = None
) -> Pixels:
    """Decode `path`, a file or its content, to 8 bits: RGB if `colour`, and otherwise grey.

    `default_bits` is the depth of 16-bit pixels whose file states none; by default it is estimated.
    Raises `ImageError` with the cause.
    """
    array, bits = read_raw_image(path, colour)
    if bits is None and has_16_bit_pixels(array):
        bits = default_bits
    return convert_to_uint8(array, colour, bits)


def read_raw_image(path: str | Path | bytes, colour: bool = True) -> tuple[Array, int | None]:
    """Decode `path`, a file or its content, at its stored depth.

    Also return the depth that the file states, unless it is 8 or 16. If `colour` is false, a JPEG
    is decoded as grey. Raises `ImageError` with the cause.
    """
    try:
        with io.BytesIO(path) if isinstance(path, bytes) else open(path, "rb") as file:
            header = file.read(32)
            file.seek(0)
            if not header:
                raise ImageError("the file is empty")
            if header.startswith(_TIFF_SIGNATURES):
                array, bits, orientation = _read_tiff(file)
            else:
                array, bits, orientation = _read_non_tiff(file, header, colour)
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("there is not enough memory to read the image") from error
    except Exception as error:  # Decoders raise many exception types on damaged files.
        logger.debug("cannot decode an image", exc_info=True)
        cause = getattr(error, "strerror", None) or f"the image is damaged or cut short ({error})"
        raise ImageError(cause) from error
    return apply_exif_orientation(array, orientation), bits


def has_unstated_bit_depth(path: str | PathLike[str]) -> bool:
    """Whether the file at `path` has 16-bit pixels and states no depth. Reads its header only."""
    if fspath(path).lower().endswith(_8_BIT_SUFFIXES):
        return False
    try:
        with open(path, "rb") as file:
            header = file.read(_HEADER_BYTES)
            if header.startswith(_TIFF_SIGNATURES):
                import tifffile

                file.seek(0)
                with tifffile.TiffFile(file) as tiff:
                    return tiff.pages.first.bitspersample == 16
    except Exception:  # Decoding the file reports the cause.
        logger.debug("cannot read the header of %s", path, exc_info=True)
        return False
    if header.startswith(_PNG_SIGNATURE):
        return header[_PNG_DEPTH_OFFSET : _PNG_DEPTH_OFFSET + 1] == bytes([16])
    pgm_header = _PGM_HEADER.match(header)
    return pgm_header is not None and int(pgm_header["max_value"]) > 255


def _read_jpeg_fast(file: BinaryIO, colour: bool) -> Array | None:
    """Decode a small, valid JPEG without EXIF in half of Pillow's time. Return None for others."""
    content = file.read(_SMALL_JPEG_BYTES)
    if len(content) < _SMALL_JPEG_BYTES and b"Exif\0" not in content:
        with suppress(ValueError, KeyError):
            height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
            validate_image_size(width, height)
            if colour_space in ("Gray", "YCbCr"):
                return simplejpeg.decode_jpeg(content, "RGB" if colour else "GRAY", strict=True)
    file.seek(0)
    return None


def _read_non_tiff(file: BinaryIO, header: bytes, colour: bool) -> tuple[Array, None, int]:
    if (
        header.startswith(_JPEG_SIGNATURE)
        and (decoded := _read_jpeg_fast(file, colour)) is not None
    ):
        return decoded, None, 1
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin

    # Not `Image.open`: its process-wide size limit lies far below a long line-scan frame.
    plugin: Any = {
        _JPEG_SIGNATURE: JpegImagePlugin.JpegImageFile,
        _PNG_SIGNATURE: PngImagePlugin.PngImageFile,
        b"BM": BmpImagePlugin.BmpImageFile,
        b"P5": PpmImagePlugin.PpmImageFile,
        b"P6": PpmImagePlugin.PpmImageFile,
    }.get(header[:2])
    if header.startswith(b"RIFF") and header[8:12] == b"WEBP":
        plugin = WebPImagePlugin.WebPImageFile
    if plugin is None:
        raise ImageError("the file is not a JPEG, PNG, BMP, TIFF, PGM or WebP image")
    image = plugin(file)
    validate_image_size(*image.size)
    _validate_page_count(getattr(image, "n_frames", 1))
    if not colour:
        image.draft("L", None)  # A JPEG stores its luminance separately, so this halves the work.
    if image.format == "PNG" and header[_PNG_DEPTH_OFFSET] == 16 and image.mode != "I;16":
        import imagecodecs  # Pillow would drop the low byte of 16-bit colour.

        image.load()
        file.seek(0)
        array = np.asarray(imagecodecs.png_decode(file.read()))
    elif image.mode == "I":
        array = np.asarray(image).astype(np.uint16)
    else:
        is_array_compatible = image.mode in ("L", "RGB", "RGBA", "LA", "I;16")
        array = np.asarray(image if is_array_compatible else image.convert("RGBA"))
    orientation = image.getexif().get(_ORIENTATION_TAG, 1) if "exif" in image.info else 1
    return array, None, orientation


def _read_tiff(file: BinaryIO) -> tuple[Array, int | None, int]:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise ImageError("the image is damaged or cut short (it has no page)")
        page = tiff.pages.first
        validate_image_size(page.imagewidth, page.imagelength)
        _validate_page_count(sum(not is_auxiliary_page(entry.aspage()) for entry in tiff.pages))
        return *decode_page(page), get_orientation(page)


def _validate_page_count(page_count: int) -> None:
    if page_count > 1:
        raise ImageError(f"the file has {page_count} pages: save each as an image of its own")


def apply_exif_orientation(array: Array, orientation: int) -> Array:
    """Return a view of `array` with the EXIF `orientation`, from 1 to 8, applied."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return array
