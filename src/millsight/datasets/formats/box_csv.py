"""A table with one box a row, as TensorFlow's and RetinaNet's tools, Roboflow and VoTT write it.

A row that leaves its box empty labels the whole image, or without a class marks it as clean.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    EMPTY_VALUES,
    IMAGE_COLUMNS,
    UNNAMED_CLASS,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    read_each_file,
    remove_clean_tags,
)
from millsight.datasets.formats.shapes import LabelledObject, compute_bounding_box, parse_points
from millsight.datasets.text import (
    TABLE_SUFFIXES,
    find_table_header,
    parse_number,
    parse_size,
    read_table_rows,
)
from millsight.imaging.files import is_image_file

_CLASS_COLUMNS = "class label classname labelname category name defect classid type".split()
_CORNER_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_EXTENT_COLUMNS = (
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
)
_BOX_COLUMNS = _CORNER_COLUMNS + _EXTENT_COLUMNS
_HEADERS = [{image, *box} for box in _BOX_COLUMNS for image in IMAGE_COLUMNS]
_RETINANET_HEADER = "filename,xmin,ymin,xmax,ymax,class"

_NumberedRows = list[tuple[int, dict[str, str]]]


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is a table of boxes."""
    if file.suffix not in TABLE_SUFFIXES:
        return False
    return bool(find_table_header(file.lines, _HEADERS)) or _is_retinanet_table(file.lines)


def _is_retinanet_table(lines: list[str]) -> bool:
    """RetinaNet's table has no header, and the class in its sixth column."""
    cells = next(filter(str.strip, lines), "").split(",")
    is_box = all(cell.strip().replace(".", "").isdigit() for cell in cells[1:5])
    return len(cells) == 6 and is_image_file(cells[0]) and (is_box or not any(cells[1:5]))


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the box tables `files` for the images in `file_index`."""
    return read_each_file("box CSV", files, file_index, _read_file)


def _read_file(
    annotation_set: AnnotationSet, file: LabelFile, file_index: DatasetFileIndex
) -> None:
    if _is_retinanet_table(file.lines):
        numbered = read_table_rows(file.path, [_RETINANET_HEADER, *file.lines], _HEADERS)
        rows = [(line_number - 1, row) for line_number, row in numbered]
    else:
        rows = list(read_table_rows(file.path, file.lines, _HEADERS))
    if not rows:
        raise ValueError("the table has a header, but no row")
    columns = rows[0][1].keys()
    image_column = next(column for column in IMAGE_COLUMNS if column in columns)
    class_column = next((column for column in _CLASS_COLUMNS if column in columns), None)
    box_columns = next(names for names in _BOX_COLUMNS if columns >= set(names))
    size_prefix = "image" if "width" in box_columns or "imagewidth" in columns else ""
    rows_by_image: dict[str, _NumberedRows] = defaultdict(list)
    for line_number, row in rows:
        if row[image_column]:
            rows_by_image[row[image_column]].append((line_number, row))
        elif all(any(map(str.isdigit, row[column])) for column in box_columns):
            raise ValueError(f"line {line_number} names no image, so its box cannot be assigned")
    are_fractions = _are_fractions([row[column] for _, row in rows for column in box_columns])
    split = parse_split_name(file.path.stem)
    for name, image_rows in rows_by_image.items():
        images = file_index.find_images_by_reference(name, file.path)
        with annotation_set.catch_malformed(file.path, images, f"{name}: "):
            _, row = image_rows[0]
            size = parse_size(row.get(f"{size_prefix}width"), row.get(f"{size_prefix}height"))
            objects = partial(_parse_rows, image_rows, class_column, box_columns, are_fractions)
            annotation = ImageAnnotation(file.path, objects, size, split)
            if class_column and all(_has_no_box(row, box_columns) for _, row in image_rows):
                labels = remove_clean_tags(row[class_column] for _, row in image_rows)
                tags = [label for label in labels if label.lower() not in EMPTY_VALUES]
                annotation = ImageAnnotation(file.path, (), size, split, tags)
            annotation_set.add(images, annotation, name)


def _has_no_box(row: dict[str, str], box_columns: tuple[str, ...]) -> bool:
    return all(row[column].lower() in EMPTY_VALUES for column in box_columns)


def _are_fractions(cells: list[str]) -> bool:
    """Whether a table's coordinates are fractions of the image's size, not pixels."""
    values = []
    for cell in cells:
        with suppress(ValueError):
            values.append(parse_number(cell))
    return any(0 < value < 1 for value in values) and not any(value > 1.5 for value in values)


def _parse_rows(
    rows: _NumberedRows,
    class_column: str | None,
    box_columns: tuple[str, ...],
    are_fractions: bool,
    width: int,
    height: int,
) -> list[LabelledObject]:
    objects = []
    for line_number, row in rows:
        label = row[class_column] if class_column else ""
        if _has_no_box(row, box_columns):
            if label.lower() not in EMPTY_VALUES and remove_clean_tags([label]):
                raise ValueError(f"line {line_number} has the class {label}, but no box")
            continue
        try:
            corners = parse_points([parse_number(row[column]) for column in box_columns])
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from None
        if box_columns in _EXTENT_COLUMNS:
            corners[1] += corners[0]
        if are_fractions:
            corners *= (width, height)
        box = compute_bounding_box(corners)
        objects.append(LabelledObject(label if class_column else UNNAMED_CLASS, box))
    return objects
