"""A table of image-level labels: a column of class names, or a column of 0 and 1 for each class."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from millsight.core.delimited_text import DELIMITER_NAMES, split_lines
from millsight.datasets.directory_names import is_clean_directory_name, parse_split_name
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
from millsight.datasets.text import TABLE_SUFFIXES, find_table_header, read_table_rows
from millsight.imaging.files import is_image_file

FORMAT_NAME = "label CSV"

_IMAGE_COLUMNS = (*IMAGE_COLUMNS, "id", "name")
_HEADERS = [{column} for column in _IMAGE_COLUMNS]
_LABEL_COLUMNS = (
    "label labels class classes classname labelname classid category defecttype defectclass "
    "defect defects tags target"
).split()
# These may hold only 0 and 1 without being classes.
_METADATA_COLUMN_PATTERN = re.compile(
    r"|unnamed\d*|index|fold|kfold|(is)?(train|val|valid|test)|split|set|subset|group|coil"
    r"|(camera|cam|line|coil)(id)?|side|face|shift|trigger|checked|reviewed"
)
_SUMMARY_COLUMN_PATTERN = re.compile(r"(is|has|any)?(defect|defects|defective)|label|target|bad|ng")
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", ""), False),
}
_MAX_DAMAGED_FRACTION = 0.1
# A space separates only numbers, since class names contain spaces.
_SEPARATOR_PATTERN = re.compile(r"[;,|]|(?<=\d) +(?=\d)")


class _LabelTable(NamedTuple):
    rows: list[tuple[int, dict[str, str]]]
    image_column: str
    label_column: str | None
    class_by_flag_column: dict[str, str]


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is a table that gives images a class, or a flag for each class."""
    return file.suffix in TABLE_SUFFIXES and _parse_table(file) is not None


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the label tables `files` for the images in `file_index`."""
    return read_each_file(FORMAT_NAME, files, file_index, _read_file)


def _parse_table(file: LabelFile) -> _LabelTable | None:
    """Return the rows of `file` and the roles of its columns, or None if none holds labels."""
    lines, line_offset = file.lines, 0
    if delimiter := _find_headerless_delimiter(lines):
        lines, line_offset = [f"image{delimiter}label", *lines], 1
    header = find_table_header(lines, _HEADERS, is_strict=True)
    if header is None:
        return None
    numbered = read_table_rows(file.path, lines, _HEADERS, is_strict=True)
    rows = [(line_number - line_offset, row) for line_number, row in numbered]
    image_column = next(column for column in _IMAGE_COLUMNS if column in header.columns)
    (titles,) = split_lines([lines[header.line_index]], header.delimiter)
    flag_columns = {
        column: title.strip()
        for column, title in zip(header.columns, titles, strict=False)
        if column not in _IMAGE_COLUMNS
        and not _METADATA_COLUMN_PATTERN.fullmatch(column)
        and _is_flag_column([row[column] for _, row in rows], column in _LABEL_COLUMNS)
    }
    label_column = next(
        (name for name in _LABEL_COLUMNS if name in header.columns and name not in flag_columns),
        None,
    )
    if not rows or not (label_column or flag_columns):
        return None
    return _LabelTable(rows, image_column, label_column, flag_columns)


def _find_headerless_delimiter(lines: list[str]) -> str | None:
    first_line = next(filter(str.strip, lines), "")
    for delimiter in DELIMITER_NAMES:
        cells = next(iter(split_lines([first_line], delimiter)), [])
        if len(cells) == 2 and delimiter != " " and is_image_file(cells[0].strip()):
            return delimiter
    return None


def _is_flag_column(cells: list[str], may_hold_names: bool) -> bool:
    """A few other values are mistakes, which exclude their rows and not the column's class."""
    other_values = [cell for cell in cells if cell.lower() not in _FLAGS]
    if any(may_hold_names or cell.isdigit() for cell in other_values):
        return False
    return any(cells) and len(other_values) <= _MAX_DAMAGED_FRACTION * sum(map(bool, cells))


def _read_file(
    annotation_set: AnnotationSet, file: LabelFile, file_index: DatasetFileIndex
) -> None:
    table = _parse_table(file)
    assert table
    rows_by_image = defaultdict(list)
    for line_number, row in table.rows:
        if row[table.image_column]:
            rows_by_image[row[table.image_column]].append((line_number, row))
    images_by_name = {
        name: file_index.find_images_by_reference(name, file.path) for name in rows_by_image
    }
    if not any(images_by_name.values()):
        annotation_set.add_note(file.path, "not read as labels: it names none of the images")
        return
    labels = {row[table.label_column] for _, row in table.rows} if table.label_column else set()
    # Among class numbers, 0 may be the first class. Among names, it can only mean none.
    has_class_numbers = any(label[:1].isdigit() for label in labels - {"0"})
    clean_cells = {"none"} if has_class_numbers else {"none", "0"}
    if not table.label_column:
        titles = ", ".join(table.class_by_flag_column.values())
        annotation_set.add_note(file.path, f"its columns {titles} are read as labels")
    elif "0" in labels and has_class_numbers:
        message = "the label 0 is read as a class; if it means no defect, write good instead"
        annotation_set.add_note(file.path, message)
    # Beside labels that say "clean", an empty one means that nobody has looked yet.
    names_clean_images = any(
        is_clean_directory_name(label) or label.lower() in clean_cells for label in labels
    )
    for name, rows in rows_by_image.items():
        images = images_by_name[name]
        with annotation_set.catch_malformed(file.path, images, f"{name}: "):
            tags = [tag for row in rows for tag in _parse_row(table, *row, clean_cells)]
            split = parse_split_name(rows[0][1].get("split") or file.path.stem)
            if tags or not names_clean_images:
                annotation = ImageAnnotation(file.path, split=split, tags=remove_clean_tags(tags))
                annotation_set.add(images, annotation, name)


def _parse_row(
    table: _LabelTable, line_number: int, row: dict[str, str], clean_cells: set[str]
) -> list[str]:
    """Return the class names in `row`, including those that mean a clean surface."""
    if table.label_column:
        cell = row[table.label_column]
        if cell.lower() in clean_cells:
            return ["good"]
        names = [name.strip() for name in _SEPARATOR_PATTERN.split(cell)]
        return [name for name in names if name.lower() not in EMPTY_VALUES | {"-"}]
    names, is_defective = [], False
    for column, title in table.class_by_flag_column.items():
        is_set = _FLAGS.get(row[column].lower())
        if is_set is None:
            raise ValueError(f"line {line_number}: {title} is {row[column]!r}, not 0 or 1")
        if is_clean_directory_name(title):
            is_defective |= not is_set
        elif _SUMMARY_COLUMN_PATTERN.fullmatch(column):
            is_defective |= is_set
        elif is_set:
            names.append(title)
    return names or [UNNAMED_CLASS] * is_defective
