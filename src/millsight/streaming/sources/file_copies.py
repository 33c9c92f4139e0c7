"""Recognition of files that a file manager duplicated, such as `0003 - Copy.png`."""

import filecmp
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

_SEPARATOR = re.compile(r"[ _(.-]")


def is_file_copy(directory: Path, file: str, files: Set[str], has_coil_directories: bool) -> bool:
    """Whether `file` has the content of another of `files`, and that one's path plus some text.

    Paths are relative to `directory`. With `has_coil_directories`, each top-level name is a coil.
    """
    for original in _list_original_paths(file, first_index=int(has_coil_directories)):
        if original in files:
            with suppress(OSError):
                if filecmp.cmp(directory / original, directory / file, shallow=False):
                    return True
    return False


def _list_original_paths(file: str, first_index: int) -> Iterator[str]:
    stem, dot, suffix = file.rpartition(".")
    parts = stem.split("/")
    for index in range(first_index, len(parts)):
        name = parts[index]
        for separator in _SEPARATOR.finditer(name):
            originals = [name[: separator.start()]]
            if separator[0] == " ":
                originals.append(name[separator.end() :])  # "Copy of 0003"
            for original in originals:
                yield "/".join([*parts[:index], original, *parts[index + 1 :]]) + dot + suffix
