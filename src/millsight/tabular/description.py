"""The description of a table that `check` returns."""

from typing import TypedDict

import numpy as np

from millsight.tabular.dataset import TabularDataset
from millsight.tabular.io.cells import ColumnValues


class ColumnDescription(TypedDict, total=False):
    """`range` is the minimum, median and maximum of a numeric column."""

    empty: int
    categories: list[str]
    range: list[float]


class ClassDescription(TypedDict):
    rows: int
    clean: bool


class TableDescription(TypedDict):
    format: str
    rows: int
    label: list[str]
    classes: dict[str, ClassDescription]
    columns: dict[str, ColumnDescription]
    left_out: dict[str, str]
    sorted_by_class: bool
    group_column: str | None


def describe_table(dataset: TabularDataset) -> TableDescription:
    """Return the classes and columns of `dataset`, as plain values."""
    label = dataset.label
    clean_classes = label.list_clean_classes()
    row_counts = np.bincount(label.targets).tolist()
    return {
        "format": dataset.format,
        "rows": dataset.row_count,
        "label": label.columns,
        "classes": {
            name: {"rows": row_count, "clean": name in clean_classes}
            for name, row_count in zip(label.classes, row_counts, strict=True)
        },
        "columns": {
            name: _describe_column(values, name in dataset.text_columns)
            for name, values in dataset.columns.items()
        },
        "left_out": dataset.exclusion_reasons,
        "sorted_by_class": dataset.is_sorted_by_class,
        "group_column": dataset.groups.column,
    }


def _describe_column(values: ColumnValues, is_text: bool) -> ColumnDescription:
    empty_count = int(values.is_empty.sum())
    if is_text:
        return {"empty": empty_count, "categories": values.factorize()[0]}
    numbers = values.present_numbers
    percentiles = np.percentile(numbers, [0, 50, 100]).tolist() if len(numbers) else []
    return {"empty": empty_count, "range": percentiles}
