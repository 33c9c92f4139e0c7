"""Returning freed memory to the operating system."""

import ctypes
import platform
import time

_TRIM_INTERVAL_SECONDS = 5


def release_free_memory() -> None:
    """Call `malloc_trim`, since glibc keeps the memory that threads free."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class MallocTrimmer:
    """For a long-running process, whose free memory grows for hours with arrays of many sizes."""

    def __init__(self) -> None:
        self._next_trim_time = time.monotonic() + _TRIM_INTERVAL_SECONDS

    def trim_if_due(self) -> None:
        """Release the free memory if the interval has passed since the last call."""
        if time.monotonic() >= self._next_trim_time:
            release_free_memory()
            self._next_trim_time = time.monotonic() + _TRIM_INTERVAL_SECONDS
