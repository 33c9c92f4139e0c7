"""Listing and ordering of the frame files in a directory."""

import logging
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from millsight.core.errors import SourceError
from millsight.core.text import escape_surrogates
from millsight.imaging.files import get_natural_sort_key, is_image_file, walk_files
from millsight.streaming.sources.base import DroppedFrames, Frame
from millsight.streaming.sources.tiff import is_multi_frame_tiff, read_tiff
from millsight.streaming.sources.video import is_video, read_video

logger = logging.getLogger(__name__)


def is_frame_file(name: str) -> bool:
    """Whether `name` has the suffix of an image or a video."""
    return is_image_file(name) or is_video(name)


def list_frame_files(source: Path) -> list[str]:
    """Return paths relative to the directory `source` in reading order, or a single file's name."""
    if not source.is_dir():
        return [source.name]

    def raise_source_error(error: OSError) -> None:
        raise SourceError(f"{error.filename}: {error.strerror}") from error

    prefix_length = len(os.path.join(source, ""))
    return [
        file[prefix_length:].replace(os.sep, "/")
        for file in walk_files(str(source), raise_source_error)
        if is_frame_file(file)
    ]


@lru_cache(maxsize=4)
def get_sort_key(file: str) -> tuple[str, ...]:
    """Return a key for the relative path `file` that sorts as `list_frame_files` does."""
    *directories, name = escape_surrogates(file).split("/")
    # The prefixes put a directory's files before its subdirectories.
    keys = ["1" + "/".join(get_natural_sort_key(directory)) for directory in directories]
    return *keys, "0" + "/".join(get_natural_sort_key(name))


def get_change_time(path: Path) -> float:
    """Return the Unix time at which `path` was last written or moved, or 0 if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return 0
    return max(status.st_mtime, status.st_ctime)


def is_multi_frame_file(path: Path) -> bool:
    """Whether `path` is a video or a TIFF that is read incrementally."""
    return is_video(path.name) or is_multi_frame_tiff(path)


def read_multi_frame_file(path: Path) -> Iterator[Frame | DroppedFrames]:
    """Yield the frames of the video or TIFF at `path`, and `DroppedFrames` for damaged parts."""
    try:
        yield from read_video(path) if is_video(path.name) else read_tiff(path)
    except Exception as error:  # Decoders raise many exception types for damaged files.
        logger.info("cannot decode %s", path, exc_info=True)
        reason = f"{path.name}: the file is damaged or cut short ({error})"
        yield DroppedFrames(reason, length_known=False)
