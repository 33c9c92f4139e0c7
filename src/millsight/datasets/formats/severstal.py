"""Severstal: a table of run-length masks, counted down the columns from 1."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import AnnotationSet, ImageAnnotation, LabelFile
from millsight.datasets.formats.masks import extract_mask_boxes
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import LabelledObject
from millsight.datasets.text import TABLE_SUFFIXES, find_table_header, read_table_rows

_HEADERS = ({"imageid", "classid", "encodedpixels"}, {"imageidclassid", "encodedpixels"})
_EMPTY_MASK_VALUES = ("", "nan", "na", "n/a", "null", "none", "-1")
_MAX_GAP_PROBABILITY = 0.001


class _MaskRow(NamedTuple):
    line_number: int
    label: str
    encoded_pixels: str


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is a table with Severstal's columns."""
    return file.suffix in TABLE_SUFFIXES and bool(find_table_header(file.lines, _HEADERS))


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the Severstal tables `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("Severstal CSV")
    # The published table lists defects only. A table that lists clean images too, or names images
    # that are not there, gives no ground for calling the unlisted ones clean.
    defect_tables: dict[Path, Path] = {}
    excluded_directories: set[Path] = set()
    for file in files:
        with annotation_set.catch_malformed(file.path, []):
            directories, lists_defects_only = _read_file(annotation_set, file, file_index)
            defect_tables |= dict.fromkeys(directories, file.path)
            if not lists_defects_only:
                excluded_directories |= directories
    images_by_directory = defaultdict(list)
    for image in file_index.images:
        images_by_directory[image.parent].append(image)
    for directory, table in defect_tables.items():
        if directory not in excluded_directories:
            _label_unlisted_images(annotation_set, images_by_directory[directory], table)
    return annotation_set


def _read_file(
    annotation_set: AnnotationSet, file: LabelFile, file_index: DatasetFileIndex
) -> tuple[set[Path], bool]:
    """Returns the images' directories, and whether every row is a defect of a present image."""
    rows_by_image: dict[str, list[_MaskRow]] = defaultdict(list)
    for line_number, row in read_table_rows(file.path, file.lines, _HEADERS):
        if "imageidclassid" in row:
            name, _, label = row["imageidclassid"].rpartition("_")
        else:
            name, label = row["imageid"], row["classid"].removesuffix(".0")
        rows = rows_by_image[name]
        if row["encodedpixels"][:5].lower() not in _EMPTY_MASK_VALUES:
            rows.append(_MaskRow(line_number, label, row["encodedpixels"]))
    directories: set[Path] = set()
    lists_defects_only = True
    for name, rows in rows_by_image.items():
        images = file_index.find_images_by_reference(name, file.path)
        annotation_set.add(images, ImageAnnotation(file.path, partial(_parse_masks, rows)), name)
        directories.update(image.parent for image in images)
        lists_defects_only &= bool(images and rows)
    annotation_set.classes += sorted({row.label for rows in rows_by_image.values() for row in rows})
    return directories, lists_defects_only


def _label_unlisted_images(annotation_set: AnnotationSet, images: list[Path], table: Path) -> None:
    """Call the `images` of one directory clean that `table` omits, where it covers them."""
    listed = annotation_set.annotations.keys() | annotation_set.rejected_images
    uncovered = _find_uncovered_images(images, listed)
    uncovered |= _find_uncovered_images(sorted(images, key=lambda image: image.name), listed)
    clean_images = [image for image in images if image not in listed and image not in uncovered]
    if clean_images:
        annotation_set.annotations |= dict.fromkeys(clean_images, ImageAnnotation(table))
        message = f"lists defects only, so the {len(clean_images)} images it omits count as clean"
        annotation_set.add_note(table, message)
    if uncovered:
        message = (
            f"covers only part of {images[0].parent}: {len(uncovered)} consecutive images, such "
            f"as {min(uncovered).name}, have no row. If they are clean, move them to a directory "
            "called good, or list them with empty EncodedPixels"
        )
        annotation_set.add_note(table, message)


def _find_uncovered_images(images: Sequence[Path], listed: set[Path]) -> set[Path]:
    """The runs of `images` without a `listed` one that are too long to be clean by chance."""
    runs = [list(run) for is_listed, run in groupby(images, listed.__contains__) if not is_listed]
    unlisted_count = sum(map(len, runs))
    listed_count = len(images) - unlisted_count
    uncovered: set[Path] = set()
    for run in sorted(runs, key=len, reverse=True):
        # Of all orders of the listed and unlisted images, the fraction with a run this long.
        log_probability = (
            math.log(listed_count + 1)
            + _compute_log_binomial(listed_count + unlisted_count - len(run), listed_count)
            - _compute_log_binomial(listed_count + unlisted_count, listed_count)
        )
        if log_probability > math.log(_MAX_GAP_PROBABILITY):
            break
        uncovered.update(run)
        unlisted_count -= len(run)
    return uncovered


def _compute_log_binomial(total: int, count: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)


def _parse_masks(rows: list[_MaskRow], width: int, height: int) -> list[LabelledObject]:
    objects = []
    for row in rows:
        try:
            mask = _parse_mask(row.encoded_pixels, width, height)
        except ValueError as error:
            raise ValueError(f"line {row.line_number}: {error}") from None
        first_column, columns = mask.decode_columns()
        boxes = extract_mask_boxes(columns, first_column)
        objects += [LabelledObject(row.label, box, mask) for box in boxes]
    return objects


def _parse_mask(encoded_pixels: str, width: int, height: int) -> RunLengthMask:
    if not encoded_pixels.encode().translate(None, b"0123456789 \t\r\n"):
        numbers = np.fromstring(encoded_pixels, np.int64, sep=" ")
        if len(numbers) % 2 == 0:
            return RunLengthMask.from_runs(numbers[::2] - 1, numbers[1::2], width, height)
    raise ValueError("the mask is not pairs of whole numbers")
