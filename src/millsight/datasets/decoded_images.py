"""Keeping decoded images in a temporary file, so that a training decodes each file once."""

import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np

from millsight.core.arrays import Pixels

_MAX_BYTES = 4 * 2**30
# The training's own caches and its checkpoints need space too.
_MAX_FREE_SPACE_FRACTION = 0.25


class DecodedImageCache:
    """Safe for several threads. It does not map its file, which would count as process memory."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        """Store up to `max_bytes` of pixels in `file`."""
        self._file, self._max_bytes = file, max_bytes
        self._byte_count = 0
        self._lock = threading.Lock()

    def store_image(self, pixels: Pixels) -> Callable[[], Pixels] | None:
        """Return a function that reads `pixels` back, or None if they do not fit."""
        with self._lock:
            offset = self._byte_count
            if offset + pixels.nbytes > self._max_bytes:
                return None
            self._file.seek(offset)
            self._byte_count += self._file.write(np.ascontiguousarray(pixels).data)
        return partial(self._read_image, offset, pixels.shape)

    def _read_image(self, offset: int, shape: tuple[int, ...]) -> Pixels:
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)


@contextmanager
def open_decoded_image_cache() -> Iterator[DecodedImageCache]:
    """Yield an empty cache in the temporary directory. Its images are readable until it exits."""
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    with tempfile.TemporaryFile() as file:
        yield DecodedImageCache(file, min(_MAX_BYTES, int(_MAX_FREE_SPACE_FRACTION * free_bytes)))
