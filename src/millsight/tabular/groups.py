"""Groups of rows that are not independent, and so stay on one side of every split."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.tabular.io.cells import ColumnValues, normalize_table_name

RESULT_COLUMNS = frozenset("source verdict defect score x0 y0 x1 y1 harmless model".split())
"""What `inspect --measure` writes besides the label and the measurements."""
MIN_BLOCKS_PER_CLASS = 7

_ID_SUFFIX = r"[-.]?(id|no|nr|num|number|name|#)\.?"
# In order of preference. "Plate" or "heat" alone could be a category or a measurement.
_GROUP_COLUMN_PATTERNS = (
    re.compile("group"),
    re.compile(f"coil({_ID_SUFFIX})?"),
    re.compile(f"(plate|sheet|strip|slab|heat){_ID_SUFFIX}"),
    re.compile(f"(batch|lot)({_ID_SUFFIX})?"),
)
_TARGET_BLOCK_COUNT = 50


def is_inspection_result(header: Sequence[str]) -> bool:
    """Return whether `header` is that of a `defects.csv` written by `inspect`."""
    return set(map(normalize_table_name, header)) >= RESULT_COLUMNS


def is_group_column(name: str) -> bool:
    """Return whether the column `name` identifies a coil, a plate or another group of rows."""
    key = normalize_table_name(name)
    return any(pattern.fullmatch(key) for pattern in _GROUP_COLUMN_PATTERNS)


def find_group_column(header: Sequence[str]) -> str | None:
    """Return the column of `header` that identifies each row's group, coil or source image."""
    name_by_key = {normalize_table_name(name): name for name in header}
    for pattern in _GROUP_COLUMN_PATTERNS:
        if key := next(filter(pattern.fullmatch, name_by_key), None):
            return name_by_key[key]
    return name_by_key["source"] if is_inspection_result(header) else None


def find_first_duplicates(columns: Mapping[str, ColumnValues], row_count: int) -> Array:
    """For each of `row_count` rows, return the index of the first row with equal `columns`."""
    codes = np.zeros(row_count, int)
    for values in columns.values():
        cells = values.numbers if values.texts is None else values.factorize()[1]
        distinct, cell_codes = np.unique(cells, return_inverse=True)
        _, codes = np.unique(codes * len(distinct) + cell_codes, return_inverse=True)
        if codes.max() == row_count - 1:
            break
    _, first_indices = np.unique(codes, return_index=True)
    return first_indices[codes]


def assign_blocks(targets: Array) -> Array:
    """Return a block index for each row: the rows of each class in `targets`, cut into runs.

    Neighbouring rows often come from one coil, so shuffled folds would overstate accuracy.
    Cutting each class separately keeps folds stratified when a table is sorted by class.
    """
    blocks = np.zeros(len(targets), int)
    first_block = 0
    for target in np.unique(targets):
        rows = np.flatnonzero(targets == target)
        proportional_count = round(_TARGET_BLOCK_COUNT * len(rows) / len(targets))
        block_count = min(max(proportional_count, MIN_BLOCKS_PER_CLASS), len(rows))
        blocks[rows] = first_block + np.arange(len(rows)) * block_count // len(rows)
        first_block += block_count
    return blocks


def group_by_column(values: ColumnValues, fallback_groups: Array) -> Array:
    """Return a group index for each cell of `values`; for empty cells, by `fallback_groups`."""
    _, codes = values.factorize()
    return np.unique(np.where(codes < 0, -1 - fallback_groups, codes), return_inverse=True)[1]


def can_validate(targets: Array, groups: Array) -> bool:
    """Return whether at least two classes of `targets` each occur in several `groups`."""
    group_counts = [len(np.unique(groups[targets == target])) for target in np.unique(targets)]
    return sum(count > 1 for count in group_counts) > 1
