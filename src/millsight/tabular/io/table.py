"""A table in memory, column by column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.tabular.io.cells import ColumnValues, concatenate_values, normalize_table_name
from millsight.tabular.io.reader import TableReader

MAX_CELL_COUNT = 200_000_000
_MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class InMemoryTable:
    """The rows of one or more files, concatenated."""

    files: list[str]
    columns: dict[str, ColumnValues]
    file_indices: Array
    """(N,) each row's index in `files`."""
    row_numbers: Array
    """(N,) each row's number in its file, as a spreadsheet shows it."""
    errors: dict[int, str]
    """By row index, why a row cannot be read."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def name(self) -> str:
        return ", ".join(self.files)

    def describe_row(self, index: int) -> str:
        """Return where the user finds the row at `index`, such as "row 7 of b.csv"."""
        location = f"row {self.row_numbers[index]}"
        if len(self.files) > 1:
            location += f" of {self.files[self.file_indices[index]]}"
        return location


def join_names(names: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `names` for a message, with an ellipsis for the rest."""
    listed = ", ".join(names[:max_count])
    return f"{listed}, ..." if len(names) > max_count else listed


def find_column_indices(reader: TableReader, column_names: Sequence[str]) -> list[int]:
    """Return the index of each of `column_names` in the header of `reader`.

    Raises:
        DataError: If a name matches no column, or several.
    """
    header_keys = list(map(normalize_table_name, reader.header))
    key_counts = Counter(header_keys)
    key_by_name = {name: normalize_table_name(name) for name in column_names}
    if missing := [name for name, key in key_by_name.items() if key not in key_counts]:
        subject = "the column" if len(missing) == 1 else f"{len(missing)} columns:"
        listed = join_names(missing, _MAX_LISTED_COLUMNS)
        raise DataError(f"{reader.name}: the table lacks {subject} {listed}")
    for name, key in key_by_name.items():
        if key_counts[key] > 1:
            raise DataError(f"{reader.name}: more than one column is called {name}; rename one")
    index_by_key = {key: index for index, key in enumerate(header_keys)}
    return [index_by_key[key_by_name[name]] for name in column_names]


def read_tables(readers: Sequence[TableReader], column_names: Sequence[str]) -> InMemoryTable:
    """Read `column_names` from each of `readers`, and concatenate the rows."""
    parts: dict[str, list[ColumnValues]] = {name: [] for name in column_names}
    errors: dict[int, str] = {}
    file_indices, row_numbers = [], []
    row_count = 0
    for file_index, reader in enumerate(readers):
        for chunk in reader.read_chunks(find_column_indices(reader, column_names)):
            for name, values in zip(column_names, chunk.columns, strict=True):
                parts[name].append(values)
            file_indices.append(np.full_like(chunk.row_numbers, file_index))
            row_numbers.append(chunk.row_numbers)
            errors |= {row_count + index: message for index, message in chunk.errors.items()}
            row_count += len(chunk.row_numbers)
            if row_count * len(column_names) > MAX_CELL_COUNT:
                raise DataError(
                    f"{reader.name}: past the limit of {MAX_CELL_COUNT:,} labelled cells"
                )
    files = [reader.name for reader in readers]
    if not row_count:
        raise DataError(f"{', '.join(files)}: the table has no rows")
    # Each column's chunks are freed as soon as they are concatenated.
    columns = {name: concatenate_values(parts.pop(name)) for name in column_names}
    return InMemoryTable(
        files, columns, np.concatenate(file_indices), np.concatenate(row_numbers), errors
    )
