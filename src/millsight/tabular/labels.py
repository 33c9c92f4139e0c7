"""Finding a table's label: one column, or a one-hot group of columns."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.datasets.directory_names import is_clean_directory_name
from millsight.tabular.groups import is_group_column
from millsight.tabular.io.cells import ColumnValues, normalize_table_name
from millsight.tabular.io.table import InMemoryTable, join_names

MAX_CLASS_COUNT = 100
UNLABELLED = -1
# In order of confidence.
_LABEL_NAME_PATTERNS = (
    r"(class|label|target)(name|id|label)?",
    r"(defect|fault|flaw)(class|type|name|label|kind|code|category)",
    r"defects?|faults?|flaw|category|result|diagnosis",
)
_CLEAN_NAME_PATTERN = r"none|pass(ed)?|no(fault|flaw)s?|faultfree|i\.?o\.?"
_DEFECT_FLAG_PATTERN = r"(is|has)?(defect(ive)?|faulty?|flaw(ed)?|fail(ed|ure)|reject(ed)?)\??"
_COLUMN_RANGE_PATTERN = r"([1-9]\d{0,5})(?:-(\d{1,6}))?"
_FALSE_VALUES = {"0", "false", "no", "n"}
_TRUE_VALUES = {"1", "true", "yes", "y", "x"}
_SAMPLE_ROW_COUNT = 5000
_MAX_FLAG_COLUMNS = 200
_MAX_FLAG_OVERLAP = 0.05
_MIN_ONE_HOT_FRACTION = 0.9
_MAX_LISTED_COLUMNS = 60
_MAX_LISTED_CANDIDATES = 10


class TableLabel(NamedTuple):
    """The label's columns, its class names, and the class of each row."""

    columns: list[str]
    classes: list[str]
    targets: Array
    """(N,) indices into `classes`, or `UNLABELLED`."""

    def select_rows(self, rows: Array) -> "TableLabel":
        """Return the label of the labelled `rows`, without the classes that they lack."""
        class_indices, targets = np.unique(self.targets[rows], return_inverse=True)
        return TableLabel(self.columns, [self.classes[index] for index in class_indices], targets)

    def list_clean_classes(self) -> list[str]:
        """Return the classes whose name means that there is no defect."""
        column_key = normalize_table_name(self.columns[0])
        is_defect_flag = len(self.classes) == 2 and re.fullmatch(_DEFECT_FLAG_PATTERN, column_key)
        return [
            name
            for name in self.classes
            if is_clean_directory_name(name)
            or re.fullmatch(_CLEAN_NAME_PATTERN, normalize_table_name(name))
            or (is_defect_flag and normalize_table_name(name) in _FALSE_VALUES)
        ]


def match_columns(table_name: str, header: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the columns that match any of `patterns`, in the header's order.

    Args:
        table_name: For error messages.
        header: The column names.
        patterns: Names, wildcards, or numbers from 1 such as "28" or "28-34". Commas separate
            several in one string.

    Raises:
        DataError: If a pattern matches no column.
    """
    name_by_key = {normalize_table_name(name): name for name in header}
    selected = set()
    for argument in [patterns] if isinstance(patterns, str) else patterns:
        is_name = normalize_table_name(argument) in name_by_key
        for pattern in [argument] if is_name else argument.split(","):
            matches = _match_pattern(normalize_table_name(pattern), name_by_key, header)
            if not matches:
                raise DataError(
                    f"{table_name}: no column is called {pattern!r}; "
                    f"there are: {join_names(header, _MAX_LISTED_COLUMNS)}"
                )
            selected.update(matches)
    return [name for name in header if name in selected]


def _match_pattern(pattern: str, name_by_key: dict[str, str], header: Sequence[str]) -> list[str]:
    if pattern in name_by_key:
        return [name_by_key[pattern]]
    if matches := [name for key, name in name_by_key.items() if fnmatchcase(key, pattern)]:
        return matches
    if column_range := re.fullmatch(_COLUMN_RANGE_PATTERN, pattern):
        first, last = column_range.groups()
        return list(header[int(first) - 1 : int(last or first)])
    return []


def parse_flags(values: ColumnValues) -> Array | None:
    """Return `values` as booleans, with empty cells false; None if any is not a yes or a no."""
    if np.nanmax(abs(values.numbers - 0.5), initial=0) > 0.5:
        return None
    names, codes = values.factorize()
    keys = list(map(normalize_table_name, names))
    if not set(keys) <= _FALSE_VALUES | _TRUE_VALUES:
        return None
    return np.array([*(key in _TRUE_VALUES for key in keys), False])[codes]


def read_label(table: InMemoryTable, columns: Sequence[str] = ()) -> TableLabel:
    """Return the label of `table` from `columns`, which are detected if empty."""
    columns = list(columns) or _detect_label_columns(table)
    if len(columns) == 1:
        classes, targets = table.columns[columns[0]].factorize()
        if len(classes) > MAX_CLASS_COUNT:
            raise DataError(
                f"{table.name}: the label {columns[0]} has {len(classes):,} different values, past "
                f"the limit of {MAX_CLASS_COUNT} classes. Name the column of classes with --label"
            )
        return TableLabel(columns, classes, targets)
    flag_columns = []
    for name in columns:
        flags = parse_flags(table.columns[name])
        if flags is None:
            raise DataError(f"{table.name}: {name} holds more than 0 and 1, so it is not one-hot")
        flag_columns.append(flags)
    flag_matrix = np.array(flag_columns)
    targets = np.where(flag_matrix.sum(axis=0) == 1, flag_matrix.argmax(axis=0), UNLABELLED)
    return TableLabel(columns, columns, targets)


def complete_one_hot_group(table: InMemoryTable, columns: list[str]) -> list[str]:
    """Return the one-hot `columns`, and each flag of `table` set only where none of them is."""
    is_unlabelled = read_label(table, columns).targets == UNLABELLED
    flags_by_name = {name: parse_flags(values) for name, values in table.columns.items()}
    return [
        name
        for name, flags in flags_by_name.items()
        if name in columns or (flags is not None and flags.any() and is_unlabelled[flags].all())
    ]


def _detect_label_columns(table: InMemoryTable) -> list[str]:
    header = [name for name in table.columns if not is_group_column(name)]
    rows = np.unique(np.linspace(0, len(table) - 1, _SAMPLE_ROW_COUNT).astype(int))
    sample = {name: values.select_rows(rows) for name, values in table.columns.items()}
    groups = _find_one_hot_groups(sample, table)
    grouped_names = {name for group in groups for name in group}
    if named_column := _find_label_by_name(header, grouped_names):
        return [named_column]

    value_counts = {name: len(sample[name].factorize()[0]) for name in header}
    max_value_count = min(MAX_CLASS_COUNT, len(rows) / 2)
    candidates = [
        name
        for name in header
        if 2 <= value_counts[name] <= max_value_count and name not in grouped_names
    ]
    text_candidates = [name for name in candidates if sample[name].is_text.mean() > 0.5]
    large_groups = [group for group in groups if len(group) > 2]
    last_name = next((name for name in reversed(header) if value_counts[name] > 1), "")
    if trailing_groups := [group for group in large_groups or groups if last_name in group]:
        return trailing_groups[0]
    if len(large_groups) == 1 and last_name not in text_candidates:
        return large_groups[0]
    if not large_groups:
        is_last_unnamed = last_name in candidates and last_name == f"column {len(header)}"
        if last_name in text_candidates or is_last_unnamed:
            return [last_name]
        if header and text_candidates == header[:1]:
            return text_candidates
    options = [f'"{",".join(group)}"' for group in groups] + candidates
    hint = f" It might be: {'; '.join(options[:_MAX_LISTED_CANDIDATES])}" if options else ""
    raise DataError(f"{table.name}: the label column cannot be detected; use --label.{hint}")


def _find_label_by_name(header: Sequence[str], grouped_names: set[str]) -> str | None:
    for pattern in _LABEL_NAME_PATTERNS:
        matches = [name for name in header if re.fullmatch(pattern, normalize_table_name(name))]
        # "Flaw" may be one class of a one-hot group. "Class" is not, and its group is a leak.
        is_certain = pattern == _LABEL_NAME_PATTERNS[0]
        if len(matches) == 1 and (is_certain or matches[0] not in grouped_names):
            return matches[0]
    return None


def _find_one_hot_groups(
    sample: Mapping[str, ColumnValues], table: InMemoryTable
) -> list[list[str]]:
    """Return disjoint sets of flag columns of which nearly every row has exactly one set."""
    flags_by_name = {}
    for name, values in sample.items():
        flags = parse_flags(values)
        # A rare class may be missing from the sample, so the whole column is searched for it.
        if flags is not None and not flags.all() and np.any(parse_flags(table.columns[name])):
            flags_by_name[name] = flags
    names = list(flags_by_name)[-_MAX_FLAG_COLUMNS:]
    if not names:
        return []
    flag_matrix = np.array([flags_by_name[name] for name in names], float)

    def compute_coverage(members: list[int]) -> float:
        return float((flag_matrix[members].sum(axis=0) == 1).mean())

    overlaps = flag_matrix @ flag_matrix.T
    set_counts = overlaps.diagonal()
    conflicts = overlaps > _MAX_FLAG_OVERLAP * np.minimum.outer(set_counts, set_counts)
    by_frequency = np.argsort(-set_counts, kind="stable")
    groups: list[list[int]] = []
    for seed in reversed(range(len(names))):
        by_distance = np.argsort(abs(np.arange(len(names)) - seed), kind="stable")
        for order in (by_distance, by_frequency):
            members = _collect_exclusive_flags(seed, order, conflicts)
            is_new = len(members) > 1 and members not in groups
            if is_new and compute_coverage(members) >= _MIN_ONE_HOT_FRACTION:
                groups.append(members)
                break

    # Of two groups that share columns, the one that covers more rows is kept.
    disjoint_groups = []
    used_indices: set[int] = set()
    for members in sorted(groups, key=lambda members: -compute_coverage(members)):
        if used_indices.isdisjoint(members):
            disjoint_groups.append([names[index] for index in members])
        used_indices.update(members)
    return disjoint_groups


def _collect_exclusive_flags(seed: int, order: Array, conflicts: Array) -> list[int]:
    """Return `seed` with each flag of `order` that conflicts with none of those before it."""
    members = [seed]
    for index in order.tolist():
        if index != seed and not conflicts[index, members].any():
            members.append(index)
    return sorted(members)
