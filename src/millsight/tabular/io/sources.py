"""Rows of cells from text files, workbooks and Python objects."""

import codecs
import csv
import numbers
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from millsight.core.delimited_text import DELIMITER_NAMES, detect_delimiter
from millsight.core.errors import DataError
from millsight.core.table_files import WORKBOOK_SUFFIXES
from millsight.imaging.files import is_image_file
from millsight.tabular.io.cells import Cell, DecimalSeparator, is_number, normalize_table_name
from millsight.tabular.io.header import MAX_TITLE_ROWS

_MAX_LINE_LENGTH = 2**20
_SNIFFED_LINE_COUNT = 60
_MAX_WORKBOOK_BYTES = 2**31


class RowSource(NamedTuple):
    """Unparsed rows, and what their source says about them."""

    rows: Iterator[list[Cell] | str]
    """Every row from the top. A string in place of a row is an error message."""
    format: str
    default_separator: DecimalSeparator = "likely point"
    header: list[str] | None = None
    """None unless the source stores it separately from the rows."""
    notes: tuple[str, ...] = ()


def open_file_rows(path: Path, expected_keys: set[str]) -> RowSource:
    """Open the table file at `path`. The column names `expected_keys` select a workbook's sheet."""
    if is_image_file(path.name):
        raise DataError(f"{path}: this is an image, where a table of measurements is needed")
    with _translate_read_errors(path):
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _open_workbook_rows(path, expected_keys)
        first_lines = list(islice(_read_lines(path), _SNIFFED_LINE_COUNT))
    if any("\0" in line for line in first_lines):
        raise DataError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or as XLSX")
    delimiter = detect_delimiter(first_lines, _score_rows)
    return RowSource(
        _read_text_rows(path, delimiter),
        f"text table with {DELIMITER_NAMES[delimiter]}",
        "unsure" if delimiter == ";" else "likely point",
    )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as CSV UTF-8 or as XLSX") from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from error


def _read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as raw_file:  # Excel's "Unicode text" is UTF-16.
        is_utf16 = raw_file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", newline="") as file:
        while line := file.readline(_MAX_LINE_LENGTH):
            if len(line) == _MAX_LINE_LENGTH:
                raise DataError(f"{path}: a line is past the limit of a million characters")
            yield line


def _score_rows(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many characters fall into numeric cells, and how many rows have several cells."""
    split_rows = [row for row in rows if len(row) > 1]
    return sum(len(cell) for row in split_rows for cell in row if is_number(cell)), len(split_rows)


def _read_text_rows(path: Path, delimiter: str) -> Iterator[list[Cell]]:
    # Unless the reader is strict, one unclosed quote merges all later rows into a cell.
    reader = csv.reader(_read_lines(path), delimiter=delimiter, skipinitialspace=True, strict=True)
    row_count = 0
    with _translate_read_errors(path):
        try:
            for row_count, row in enumerate(reader, 1):  # noqa: B007
                yield row  # type: ignore[misc]
        except csv.Error as error:
            raise DataError(f"{path}: row {row_count + 1} has a stray quote ({error})") from error


def _open_workbook_rows(path: Path, expected_keys: set[str]) -> RowSource:
    """Open the sheet that has the most of `expected_keys`, failing that the largest."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    def rank_sheet(sheet: Any) -> tuple[int, int]:
        first_rows = sheet.to_python(nrows=MAX_TITLE_ROWS)
        keys = {normalize_table_name(str(cell)) for row in first_rows for cell in row}
        return len(expected_keys & keys), sheet.height * sheet.width

    has_merged_cells = path.suffix.lower() != ".ods"
    try:
        path.stat()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
                    raise DataError(f"{path}: past the limit of 2 GiB unpacked; save it as CSV")
        with CalamineWorkbook.from_path(path) as workbook:
            visible_names = [
                entry.name
                for entry in workbook.sheets_metadata
                if entry.visible == SheetVisibleEnum.Visible
            ]
            visible_sheets = (
                workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                for name in visible_names
            )
            sheets = [sheet for sheet in visible_sheets if sheet.height]
    except (CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise DataError(f"{path}: not a readable workbook ({error})") from error
    if not sheets:
        raise DataError(f"{path}: the workbook is empty")
    selected = max(sheets, key=rank_sheet)
    other_names = ", ".join(sheet.name for sheet in sheets if sheet is not selected)
    notes = (f"only the sheet {selected.name} is read, not {other_names}",) if other_names else ()
    return RowSource(_read_sheet_rows(selected), f"workbook, sheet {selected.name}", notes=notes)


def _read_sheet_rows(sheet: Any) -> Iterator[list[Cell]]:
    # A cell that is merged downwards applies to each of its rows.
    merged: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for index in range(top + 1, min(bottom, sheet.end[0]) + 1):
            merged.setdefault(index, []).append(left - sheet.start[1])
    previous_cells: list[Cell] = []
    for index, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        cells = [
            cell if type(cell) in (float, str) else _to_cell(getattr(cell, "value", cell))
            for cell in row
        ]
        for column in merged.get(index, ()):
            if 0 <= column < len(previous_cells):
                cells[column] = previous_cells[column]
        previous_cells = cells
        yield cells


def _to_cell(value: Any) -> Cell:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            return float(value)
    return "" if value is None else str(value)


def is_path(table: Any) -> bool:
    """Return whether `table` is a path, and not rows in memory."""
    return isinstance(table, str | os.PathLike)


def to_source_list(data: Any) -> list[Any]:
    """Return `data` as a list: of one or several paths, or of one table in memory."""
    if isinstance(data, Iterator):
        first = list(islice(data, 1))
        data = [*first, *data] if all(map(is_path, first)) else chain(first, data)
    are_paths = isinstance(data, list | tuple | set) and data and all(map(is_path, data))
    return list(data) if are_paths else [data]


def open_object_rows(table: Any) -> RowSource:
    """Open `table`: a data frame, a mapping of columns, or rows as mappings or sequences."""
    header = None
    if hasattr(table, "columns"):  # pandas and Polars
        table = {name: table[name] for name in table.columns}
    if isinstance(table, Mapping):
        _require_equal_lengths(table)
        header = list(map(str, table))
        table = zip(*table.values(), strict=True)
    rows = iter(table)
    first = list(islice(rows, 1))
    if first and isinstance(first[0], Mapping):
        header = list(map(str, first[0]))
        return RowSource(
            _read_mapping_rows(chain(first, rows), header), "rows in memory", header=header
        )
    if first and (not isinstance(first[0], Iterable) or is_path(first[0])):
        raise DataError(
            f"a row must be a dictionary or a sequence of cells, not {type(first[0]).__name__}"
        )
    cells = (list(map(_to_cell, row)) for row in chain(first, rows))
    return RowSource(cells, "rows in memory", header=header)


def _require_equal_lengths(columns: Mapping[Any, Any]) -> None:
    for (name, column), (next_name, next_column) in pairwise(columns.items()):
        if len(column) != len(next_column):
            raise DataError(
                f"the columns differ in length: {name} has {len(column):,} cells, "
                f"and {next_name} has {len(next_column):,}"
            )


def _read_mapping_rows(
    rows: Iterable[Mapping[Any, Any]], header: list[str]
) -> Iterator[list[Cell] | str]:
    for row in rows:
        if list(row) == header:
            yield list(map(_to_cell, row.values()))
            continue
        by_key = {normalize_table_name(str(name)): value for name, value in row.items()}
        if missing := [name for name in header if normalize_table_name(name) not in by_key]:
            yield f"it lacks {', '.join(missing)}"
        else:
            yield [_to_cell(by_key[normalize_table_name(name)]) for name in header]
