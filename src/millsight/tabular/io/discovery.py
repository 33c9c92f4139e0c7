"""Telling tables from image data sets, and finding table files."""

import re
from pathlib import Path
from typing import Any

from millsight.core.errors import DataError
from millsight.core.table_files import TABLE_SUFFIXES
from millsight.imaging.files import is_image_file, walk_files
from millsight.tabular.io.sources import is_path

_IMAGE_LABEL_SUFFIXES = (".json", ".yaml", ".yml", ".xml", ".names")
_SNIFFED_BYTE_COUNT = 4096
_MAX_LISTED_FILES = 10


def is_tabular_source(data: Any) -> bool:
    """Return whether `data`, a path or an object, is a table and not images or their labels."""
    if not is_path(data):
        return True
    path = Path(data)
    suffix = path.suffix.lower()
    if path.is_dir():
        files = walk_files(str(path), lambda _: None)
        return not any(map(is_image_file, files)) and bool(list_table_files(path))
    if not path.is_file():
        return suffix in TABLE_SUFFIXES
    if is_image_file(path.name) or suffix in _IMAGE_LABEL_SUFFIXES:
        return False
    with path.open("rb") as file:
        letters = re.sub(rb"[^a-z]", b"", file.read(_SNIFFED_BYTE_COUNT).lower())
    is_severstal_csv = b"encodedpixels" in letters
    is_yolo_list = suffix == ".txt" and (
        path.stem.lower() == "classes" or (path.parent / "images").is_dir()
    )
    return not (is_severstal_csv or is_yolo_list)


def list_table_files(directory: Path) -> list[str]:
    """Return the paths of the table files below `directory`, in natural order."""

    def raise_data_error(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}")

    return [
        file
        for file in walk_files(str(directory), raise_data_error)
        # Excel keeps a lock file beside an open workbook.
        if file.lower().endswith(TABLE_SUFFIXES) and not Path(file).name.startswith("~$")
    ]


def resolve_table_source(data: Any) -> Any:
    """Return the only table file in `data` if that is a directory, else `data` itself."""
    if not (is_path(data) and Path(data).is_dir()):
        return data
    if not is_tabular_source(data):
        raise DataError(f"{data}: a table of measurements is needed here, and not images")
    files = list_table_files(Path(data))
    if len(files) > 1:
        listed = ", ".join(files[:_MAX_LISTED_FILES])
        raise DataError(f"{data}: name the table to use; there are: {listed}")
    return files[0]
