"""Locating the header of a table file, below any title rows."""

from collections.abc import Sequence
from typing import NamedTuple

from millsight.tabular.io.cells import Cell, cell_to_text, is_number, normalize_table_name

MAX_TITLE_ROWS = 30


class TableStart(NamedTuple):
    """The index of the first row below the titles, and whether that row is a header."""

    row_index: int
    is_header: bool


class _RowProfile(NamedTuple):
    filled_columns: set[int]
    number_columns: set[int]
    text_keys: set[str]
    """The normalised cells that are not numbers."""


def find_filled_cells(row: Sequence[Cell]) -> list[int]:
    """Return the indices of the cells of `row` that are not blank."""
    return [index for index, cell in enumerate(row) if cell_to_text(cell)]


def find_table_start(rows: Sequence[Sequence[Cell]], expected_keys: set[str]) -> TableStart:
    """Find where a table begins.

    Args:
        rows: The first non-blank rows of the file; at least one.
        expected_keys: Normalised column names, which identify the header if a row has any.
    """
    profiles = [_profile_row(row) for row in rows[: 3 * MAX_TITLE_ROWS]]
    # The lower half shows what a data row is like.
    data_profiles = profiles[len(profiles) // 2 :]
    lengths = sorted(len(profile.filled_columns) for profile in data_profiles)
    median_length = lengths[len(lengths) // 2]
    candidates = {
        index: profile
        for index, profile in enumerate(profiles[:MAX_TITLE_ROWS])
        if 2 * len(profile.filled_columns) > median_length
    } or {0: profiles[0]}

    best_index = max(candidates, key=lambda index: len(expected_keys & profiles[index].text_keys))
    if expected_keys & profiles[best_index].text_keys:
        return TableStart(best_index, True)
    first_index = min(candidates)
    if _is_pandas_default_header(rows[first_index]):
        return TableStart(first_index, True)
    numeric_columns = _find_numeric_columns(data_profiles)
    if not numeric_columns:
        return TableStart(max(candidates, key=lambda index: len(profiles[index].text_keys)), True)
    header_index = _find_header_above_data(candidates, numeric_columns, median_length)
    if header_index is None:
        return TableStart(first_index, False)
    return TableStart(header_index, True)


def _profile_row(row: Sequence[Cell]) -> _RowProfile:
    filled_columns = set(find_filled_cells(row))
    number_columns = {index for index in filled_columns if is_number(row[index])}
    texts = (cell_to_text(row[index]) for index in filled_columns - number_columns)
    return _RowProfile(filled_columns, number_columns, set(map(normalize_table_name, texts)))


def _is_pandas_default_header(row: Sequence[Cell]) -> bool:
    """Whether `row` is 0, 1, 2 and so on, as pandas writes for unnamed columns."""
    texts = [text for text in map(cell_to_text, row) if text]
    return len(texts) > 3 and texts == [str(index) for index in range(len(texts))]


def _find_numeric_columns(profiles: Sequence[_RowProfile]) -> set[int]:
    """Return the columns in which at least half of the filled cells are numbers."""
    numeric_columns = set()
    for column in set().union(*(profile.number_columns for profile in profiles)):
        number_count = sum(column in profile.number_columns for profile in profiles)
        filled_count = sum(column in profile.filled_columns for profile in profiles)
        if 2 * number_count >= filled_count:
            numeric_columns.add(column)
    return numeric_columns


def _find_header_above_data(
    candidates: dict[int, _RowProfile], numeric_columns: set[int], median_length: int
) -> int | None:
    """Return the row with the most text above the first data row, or None if there is none."""
    data_indices = [
        index for index, profile in candidates.items() if _is_data_row(profile, numeric_columns)
    ]
    # A title may hold a number, but a data row is not followed by a longer row of text.
    text_lengths = [
        len(profile.text_keys)
        for profile in list(candidates.values())[:5]
        if not profile.number_columns
    ]
    min_length = min(max(text_lengths, default=0), median_length)
    full_indices = [
        index for index in data_indices if len(candidates[index].filled_columns) >= min_length
    ]
    first_data_index = min(full_indices or data_indices, default=MAX_TITLE_ROWS)
    text_indices = [
        index for index in candidates if index < first_data_index and index not in data_indices
    ]
    return max(
        text_indices, key=lambda index: (len(candidates[index].text_keys), index), default=None
    )


def _is_data_row(profile: _RowProfile, numeric_columns: set[int]) -> bool:
    filled_count = len(profile.filled_columns & numeric_columns)
    return len(profile.number_columns & numeric_columns) >= max(filled_count / 2, 1)
