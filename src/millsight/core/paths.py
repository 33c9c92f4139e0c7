"""Paths as users give them on the command line."""

import glob
import os


def expand_wildcards(path: str) -> list[str]:
    """Return the sorted matches of `path`, or `path` alone if it exists or matches nothing.

    Windows shells leave patterns such as *.jpg to the program.
    """
    if os.path.exists(path):
        return [path]
    return sorted(glob.glob(path)) or [path]
