"""Listing the image files in a directory tree."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from millsight.core.output import is_prelabel_directory

# Unsupported formats are listed too, so that each gives an error record.
_SUPPORTED_EXTENSIONS = "jpg jpeg jpe jfif png bmp dib tif tiff pgm ppm webp"
_UNSUPPORTED_EXTENSIONS = "gif heic heif avif jp2 jxl exr raw dng cr2 nef"
IMAGE_SUFFIXES = tuple(
    f".{suffix}" for suffix in f"{_SUPPORTED_EXTENSIONS} {_UNSUPPORTED_EXTENSIONS}".split()
)
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_DIGITS = re.compile(r"\d+")


def is_image_file(name: str) -> bool:
    """Whether the file `name` has an image suffix, supported or not."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key by which the numbers in `name` sort by value."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold()), name


def walk_files(directory: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """Yield every file below `directory`, in natural order, following each link once.

    `on_error` gets the error for each directory that cannot be listed.
    """
    visited = {Path(directory).resolve()}
    for parent, subdirectories, names in os.walk(directory, onerror=on_error, followlinks=True):
        selected = []
        for name in sorted(subdirectories, key=get_natural_sort_key):
            resolved = Path(parent, name).resolve()
            is_hidden = name.startswith(".") or name in _SYSTEM_DIRECTORIES
            if not (is_hidden or resolved in visited or is_prelabel_directory(resolved)):
                visited.add(resolved)
                selected.append(name)
        subdirectories[:] = selected
        for name in sorted(names, key=get_natural_sort_key):
            if not name.startswith("._"):  # macOS leaves these beside files that it copies.
                yield os.path.join(parent, name)
