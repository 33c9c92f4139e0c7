"""A labelled table: its usable rows and columns, its validation groups and its issues."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.datasets.types import DatasetIssue
from millsight.tabular.encoding import MAX_CATEGORY_COUNT
from millsight.tabular.exclusion import ColumnExclusion, ExclusionCode, find_exclusion
from millsight.tabular.groups import (
    RESULT_COLUMNS,
    assign_blocks,
    can_validate,
    find_first_duplicates,
    find_group_column,
    group_by_column,
    is_inspection_result,
)
from millsight.tabular.io.cells import (
    ColumnValues,
    describe_unreadable_cell,
    is_ambiguous,
    normalize_table_name,
)
from millsight.tabular.io.discovery import resolve_table_source
from millsight.tabular.io.reader import open_table
from millsight.tabular.io.table import InMemoryTable, read_tables
from millsight.tabular.labels import UNLABELLED, TableLabel, match_columns, read_label
from millsight.tabular.leakage import LeakSearchResult, compute_expected_class_changes, find_leaks

_MAX_LISTED_ROWS = 20
_MIN_DISTINCT_ROWS = 100
_LEAK_SEARCH_ROW_COUNT = 10_000
_MIN_ROWS_PER_CLASS = 5
# Of the class changes between neighbouring rows that a shuffled table would have.
_MAX_SORTED_CHANGE_RATIO = 0.2

_DROPPED = ColumnExclusion(ExclusionCode.DROPPED, "was named with --drop")
_GROUP = ColumnExclusion(
    ExclusionCode.GROUP, "ties rows together, which stay on one side of every split"
)
_INSPECTION_RESULT = ColumnExclusion(
    ExclusionCode.INSPECTION_RESULT, "is an output of inspect, not a measurement"
)


class RowGroups(NamedTuple):
    """The groups that cross-validation and the test split keep whole."""

    indices: Array
    """(N,) each row's group."""
    column: str | None
    """The column that defines the groups; None if they are blocks of neighbouring rows."""
    duplicate_count: int
    """How many rows repeat an earlier one. Each is in the group of that row."""


@dataclass(frozen=True)
class TabularDataset:
    """The usable rows of a labelled table, to which `label`, `columns` and `groups` refer."""

    files: list[str]
    format: str
    header: list[str]
    label: TableLabel
    columns: dict[str, ColumnValues]
    """The model's inputs, by name."""
    text_columns: list[str]
    groups: RowGroups
    exclusions: dict[str, ColumnExclusion]
    """The other columns, except the label's."""
    issues: list[DatasetIssue]
    is_sorted_by_class: bool

    @property
    def name(self) -> str:
        return ", ".join(self.files)

    @property
    def row_count(self) -> int:
        return len(self.label.targets)

    @property
    def grouping_text(self) -> str:
        """What cross-validation holds out, for a message."""
        if self.groups.column:
            return f"groups of rows with the same {self.groups.column}"
        return "blocks of neighbouring rows"

    @property
    def exclusion_reasons(self) -> dict[str, str]:
        return {name: exclusion.reason for name, exclusion in self.exclusions.items()}


def load_tabular_dataset(
    sources: Sequence[Any],
    label: Sequence[str] = (),
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> TabularDataset:
    """Read labelled tables, and exclude the rows and columns that would mislead a model.

    Args:
        sources: Paths or tables in memory, with the same columns. They are concatenated.
        label: Patterns for the label's columns, as `match_columns` takes them. Empty to detect.
        keep: Patterns for columns that are never excluded.
        drop: Patterns for further columns to exclude.
    """
    readers = [open_table(resolve_table_source(source)) for source in sources]
    header = readers[0].header
    table = read_tables(readers, header)
    table_label = read_label(table, match_columns(table.name, header, label))
    kept_names = match_columns(table.name, header, keep)
    dropped_names = match_columns(table.name, header, drop)

    candidate_names = [name for name in header if name not in table_label.columns]
    text_names = [name for name in candidate_names if _is_text_column(table, name)]
    checked_names = [name for name in candidate_names if name not in kept_names + dropped_names]
    exclusions = dict.fromkeys(dropped_names, _DROPPED)
    group_column = find_group_column(candidate_names)
    exclusions |= _find_exclusions(table, checked_names, text_names, group_column)

    input_names = [name for name in candidate_names if name not in exclusions]
    numeric_names = [name for name in input_names if name not in text_names]
    cell_errors = _find_unreadable_cells(table, numeric_names)
    rows, row_issues = select_usable_rows(table, table_label, cell_errors)
    table_label = table_label.select_rows(rows)
    columns = {name: table.columns[name].select_rows(rows) for name in input_names}
    columns |= {name: ColumnValues(columns[name].numbers, None) for name in numeric_names}

    leak_search = _search_for_leaks(columns, table_label, kept_names)
    exclusions |= leak_search.leaks
    columns = {name: values for name, values in columns.items() if name not in exclusions}
    groups = _assign_groups(table, rows, table_label, columns, group_column)
    is_sorted = _is_sorted_by_class(table_label.targets)

    notes = [note for reader in readers for note in reader.notes]
    notes += _describe_grouping(groups, group_column, is_sorted)
    notes += _describe_classes(table_label, leak_search.separating_columns)
    issues = _describe_exclusions(table, exclusions)
    issues += [DatasetIssue(Path(table.name), "note", note) for note in notes]
    return TabularDataset(
        files=table.files,
        format=readers[0].format,
        header=header,
        label=table_label,
        columns=columns,
        text_columns=[name for name in text_names if name in columns],
        groups=groups,
        exclusions=exclusions,
        issues=issues + row_issues,
        is_sorted_by_class=is_sorted,
    )


def select_usable_rows(
    table: InMemoryTable, label: TableLabel, cell_errors: Mapping[int, str]
) -> tuple[Array, list[DatasetIssue]]:
    """Return the indices of the labelled, readable rows, and issues about the others.

    Args:
        table: All rows.
        label: The label of all rows.
        cell_errors: By row index, why one of its cells cannot be used.

    Raises:
        DataError: If no row is usable.
    """
    errors = {**cell_errors, **table.errors}
    is_usable = label.targets != UNLABELLED
    is_usable[list(errors)] = False
    unusable_rows = np.flatnonzero(~is_usable)
    no_label = "it has no label" if len(label.columns) == 1 else "it has no class, or several"
    path = Path(table.name)
    issues = []
    for row in unusable_rows[:_MAX_LISTED_ROWS].tolist():
        message = f"{table.describe_row(row)}: {errors.get(row, no_label)}"
        issues.append(
            DatasetIssue(path, "broken label" if row in errors else "unlabelled", message, True)
        )
    if not is_usable.any():
        raise DataError(f"{table.name}: no row can be used; {issues[0].message}")
    if len(unusable_rows) > _MAX_LISTED_ROWS:
        message = f"{len(unusable_rows) - _MAX_LISTED_ROWS:,} more rows that cannot be used"
        issues.append(DatasetIssue(path, "note", message, True))
    return np.flatnonzero(is_usable), issues


def _is_text_column(table: InMemoryTable, name: str) -> bool:
    """Rare text among measurements is an error; among a few codes, as in 304 and 316L, not."""
    values = table.columns[name]
    if values.texts is None:
        return False
    text_rows = np.flatnonzero(values.is_text)
    texts = values.texts[text_rows]
    numbers = values.present_numbers
    if len(texts) > 1 and all(map(is_ambiguous, texts[:100])):
        cause = describe_unreadable_cell(texts[0])
        raise DataError(f"{table.name}: {table.describe_row(text_rows[0])}: column {name}: {cause}")
    if len(texts) > len(numbers):
        return True
    has_few_numbers = len(np.unique(numbers)) <= min(MAX_CATEGORY_COUNT, len(numbers) / 4)
    has_repeated_texts = len(texts) >= 3 * len(set(texts))
    return has_few_numbers and has_repeated_texts and len(texts) > 0.02 * len(numbers)


def _find_exclusions(
    table: InMemoryTable, names: Sequence[str], text_names: Sequence[str], group_column: str | None
) -> dict[str, ColumnExclusion]:
    result_keys = RESULT_COLUMNS if is_inspection_result(list(table.columns)) else frozenset()
    exclusions = {}
    for name in names:
        if name == group_column:
            exclusions[name] = _GROUP
        elif normalize_table_name(name) in result_keys:
            exclusions[name] = _INSPECTION_RESULT
        elif exclusion := find_exclusion(name, table.columns[name], name in text_names):
            exclusions[name] = exclusion
    return exclusions


def _find_unreadable_cells(table: InMemoryTable, numeric_names: list[str]) -> dict[int, str]:
    errors: dict[int, str] = {}
    for name in numeric_names:
        for row, cause in table.columns[name].describe_text_cells().items():
            errors.setdefault(row, f"column {name}: {cause}")
    return errors


def _search_for_leaks(
    columns: Mapping[str, ColumnValues], label: TableLabel, kept_names: Sequence[str]
) -> LeakSearchResult:
    row_count = len(label.targets)
    # Duplicate rows would make any column appear to determine the class.
    rows = np.unique(find_first_duplicates(columns, row_count))
    if len(rows) < min(_MIN_DISTINCT_ROWS, row_count / 2):
        rows = np.arange(row_count)
    rows = np.random.default_rng(0).permutation(rows)[:_LEAK_SEARCH_ROW_COUNT]
    candidates = {
        name: values.select_rows(rows) for name, values in columns.items() if name not in kept_names
    }
    return find_leaks(candidates, label.targets[rows], label.classes)


def _assign_groups(
    table: InMemoryTable,
    rows: Array,
    label: TableLabel,
    columns: Mapping[str, ColumnValues],
    group_column: str | None,
) -> RowGroups:
    """Group `rows` by `group_column` if that allows validation, else by blocks."""
    first_duplicates = find_first_duplicates(columns, len(rows))
    duplicate_count = len(rows) - len(np.unique(first_duplicates))
    if 2 * duplicate_count > len(rows) and all(
        len(np.unique(values.numbers)) <= MAX_CATEGORY_COUNT for values in columns.values()
    ):
        # With so few values, rows are equal by chance and are not copies.
        first_duplicates, duplicate_count = np.arange(len(rows)), 0
    originals, original_by_row = np.unique(first_duplicates, return_inverse=True)
    blocks = assign_blocks(label.targets[originals])[original_by_row]
    if group_column:
        group_values = table.columns[group_column].select_rows(rows)
        groups = group_by_column(group_values, blocks)[first_duplicates]
        if can_validate(label.targets, groups):
            return RowGroups(groups, group_column, duplicate_count)
    return RowGroups(blocks, None, duplicate_count)


def _is_sorted_by_class(targets: Array) -> bool:
    change_count = (targets[1:] != targets[:-1]).sum()
    return bool(change_count < _MAX_SORTED_CHANGE_RATIO * compute_expected_class_changes(targets))


def _describe_grouping(groups: RowGroups, group_column: str | None, is_sorted: bool) -> list[str]:
    notes = []
    if group_column and not groups.column:
        notes.append(
            f"too few classes occur under several values of {group_column} to validate by it, "
            "so blocks of neighbouring rows are held out; accuracy on new material may be lower"
        )
    if is_sorted:
        notes.append(
            "the rows are sorted by class, so a split by position would mislead; "
            "Millsight's folds are stratified"
        )
    if groups.duplicate_count:
        notes.append(
            f"{groups.duplicate_count:,} rows repeat another; "
            "copies stay on one side of every split"
        )
    return notes


def _describe_classes(label: TableLabel, separating_columns: list[str]) -> list[str]:
    notes = []
    if separating_columns:
        notes.append(
            f"the classes are separated by any one of {', '.join(separating_columns[:10])}; "
            "use --drop for any that is not known at inspection"
        )
    is_rare = np.bincount(label.targets) < _MIN_ROWS_PER_CLASS
    if is_rare.any():
        rare_names = ", ".join(label.classes[index] for index in np.flatnonzero(is_rare))
        notes.append(f"too few rows to learn or measure well: {rare_names}")
    return notes


def _describe_exclusions(
    table: InMemoryTable, exclusions: Mapping[str, ColumnExclusion]
) -> list[DatasetIssue]:
    issues = []
    for exclusion in dict.fromkeys(exclusions.values()):
        message = exclusion.describe(
            [name for name in table.columns if exclusions.get(name) == exclusion]
        )
        issues.append(
            DatasetIssue(Path(table.name), "leak" if exclusion.is_leak else "note", message, True)
        )
    return issues
