"""Opening a table, and reading its rows in chunks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.tabular.io.cells import (
    Cell,
    ColumnValues,
    DecimalSeparator,
    cell_to_text,
    detect_decimal_separators,
    normalize_table_name,
    parse_column,
)
from millsight.tabular.io.header import find_filled_cells, find_table_start
from millsight.tabular.io.sources import is_path, open_file_rows, open_object_rows

MAX_COLUMN_COUNT = 5000
_SAMPLE_ROW_COUNT = 300
_MAX_FOOTER_ROWS = 3
_SUMMARY_ROW_NAMES = {"total", "totals", "grandtotal", "sum", "summe", "average", "mean"}
_CELLS_PER_CHUNK = 70_000
_MIN_ROWS_PER_CHUNK = 64

_NumberedRow = tuple[int, list[Cell] | str]
"""A row's number, and its cells or an error message."""


class TableChunk(NamedTuple):
    """Consecutive rows of a table, parsed by column."""

    row_numbers: Array
    """Each row's number, as a spreadsheet shows it."""
    columns: list[ColumnValues]
    errors: dict[int, str]
    """By index in the chunk, why a row cannot be read. Its cells count as empty."""


@dataclass(frozen=True)
class TableReader:
    """An open table, which can be read once."""

    name: str
    format: str
    header: list[str]
    has_header: bool
    """False if the table has no header, so that its columns are only numbered."""
    notes: tuple[str, ...]
    _sample_rows: list[list[Cell]]
    _default_separator: DecimalSeparator
    _raw_header: list[Cell] | None
    _rows: Iterator[_NumberedRow]

    def read_chunks(self, column_indices: Sequence[int]) -> Iterator[TableChunk]:
        """Yield the rows in chunks, with the columns at `column_indices` in the header."""
        width = len(self.header)
        sample_columns = list(zip_longest(*self._sample_rows, [""] * width, fillvalue=""))[:width]
        separators = detect_decimal_separators(sample_columns, self._default_separator)
        min_length = self._estimate_min_row_length()
        chunk_size = max(_CELLS_PER_CHUNK // width, _MIN_ROWS_PER_CHUNK)
        while batch := list(islice(self._rows, chunk_size)):
            row_numbers, rows, errors = self._align_rows(batch, min_length)
            if not rows:
                continue
            cells = list(zip(*rows, strict=True))
            columns = [parse_column(cells[index], separators[index]) for index in column_indices]
            yield TableChunk(np.array(row_numbers), columns, errors)

    def _estimate_min_row_length(self) -> int:
        """Some programs omit trailing empty cells. In other files, a short row has lost a cell."""
        width = len(self.header)
        lengths = sorted(map(len, self._sample_rows)) or [width]
        outlier_count = min(max(2, len(lengths) // 20), len(lengths) - 1)
        if lengths[outlier_count] <= width / 2:
            return width
        return min(lengths[outlier_count], width)

    def _align_rows(
        self, batch: list[_NumberedRow], min_length: int
    ) -> tuple[list[int], list[list[Cell]], dict[int, str]]:
        """Return the row numbers, the rows at the header's width, and the errors by index."""
        width = len(self.header)
        blank_row: list[Cell] = [""] * width
        row_numbers: list[int] = []
        rows: list[list[Cell]] = []
        errors: dict[int, str] = {}
        for row_number, row in batch:
            if isinstance(row, str):
                errors[len(rows)] = row
                row = blank_row
            elif row == self._raw_header:  # Concatenated tables repeat their header.
                continue
            elif len(row) != width:
                if len(row) < min_length or find_filled_cells(row[width:]):
                    errors[len(rows)] = f"it has {len(row)} cells, and the table {width} columns"
                    row = []
                row = (row + blank_row)[:width]
            row_numbers.append(row_number)
            rows.append(row)
        for index in range(len(rows))[-_MAX_FOOTER_ROWS:]:
            if _is_summary_row(rows[index]):
                errors[index] = "it sums up the other rows"
                rows[index] = blank_row
        return row_numbers, rows, errors


def open_table(table: Any, expected_columns: Iterable[str] = ()) -> TableReader:
    """Open a table, and find its header.

    Args:
        table: A file's path, or rows in memory as `open_object_rows` takes them.
        expected_columns: Column names that help to select the sheet and the header row.

    Raises:
        DataError: If the table cannot be read, has no rows or has too many columns.
    """
    expected_keys = set(map(normalize_table_name, expected_columns))
    is_file = is_path(table)
    rows: Iterator[_NumberedRow]
    if is_file:
        # A file name need not be valid Unicode.
        name = os.fspath(table).replace(os.sep, "/").encode(errors="backslashreplace").decode()
        source = open_file_rows(Path(table), expected_keys)
        numbered_rows = enumerate(source.rows, 1)
        rows = ((number, row) for number, row in numbered_rows if any(map(cell_to_text, row)))
    else:
        name = "rows"
        source = open_object_rows(table)
        rows = enumerate(source.rows, 1)

    first_rows = list(islice(rows, _SAMPLE_ROW_COUNT))
    header = source.header
    raw_header: list[Cell] | None = None
    if is_file and first_rows:
        start = find_table_start([list(row) for _, row in first_rows], expected_keys)
        first_rows = first_rows[start.row_index :]
        if start.is_header:
            raw_header = list(first_rows.pop(0)[1])
            header = [" ".join(cell_to_text(cell).split()) for cell in raw_header]
    if not first_rows:
        raise DataError(f"{name}: the table has no rows")

    sample_rows = [row for _, row in first_rows if not isinstance(row, str)]
    width = _count_columns(header, sample_rows, is_file)
    if not 0 < width <= MAX_COLUMN_COUNT:
        raise DataError(f"{name}: {width:,} columns; a table may have 1 to {MAX_COLUMN_COUNT:,}")
    titles = (header or [""] * width)[:width]
    return TableReader(
        name=name,
        format=source.format,
        header=[title or f"column {number}" for number, title in enumerate(titles, 1)],
        has_header=header is not None,
        notes=source.notes,
        _sample_rows=sample_rows,
        _default_separator=source.default_separator,
        _raw_header=raw_header,
        _rows=chain(first_rows, rows),
    )


def _count_columns(header: list[str] | None, sample_rows: list[list[Cell]], is_file: bool) -> int:
    filled_lengths = sorted(map(_measure_filled_length, sample_rows)) or [0]
    if header is not None:
        # An unnamed column counts if the header has a cell for it and most rows use it.
        used_length = min(filled_lengths[len(filled_lengths) // 2], len(header))
        return max(_measure_filled_length(header), used_length)
    median_length = sorted(map(len, sample_rows))[len(sample_rows) // 2]
    return min(median_length, filled_lengths[-1]) if is_file else median_length


def _measure_filled_length(row: Sequence[Cell]) -> int:
    return max(find_filled_cells(row), default=-1) + 1


def _is_summary_row(row: Sequence[Cell]) -> bool:
    first_text = next(filter(None, map(cell_to_text, row)), "")
    return normalize_table_name(first_text).strip(":") in _SUMMARY_ROW_NAMES
