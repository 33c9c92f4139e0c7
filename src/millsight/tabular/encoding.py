"""From a table's columns to a model's inputs, in training and inspection alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.core.reasons import ReasonCode
from millsight.runtime.steps.table import TableColumn, TableStep
from millsight.tabular.io.cells import ColumnValues, normalize_table_name
from millsight.tabular.io.reader import TableReader

TRAINED_ROWS_PART = "rows.safetensors"
"""The bundle part that holds the fingerprints of the training rows."""
MAX_CATEGORY_COUNT = 50


class ReviewReason(NamedTuple):
    code: ReasonCode
    text: str


class EncodedRows(NamedTuple):
    inputs: Array
    """(N, inputs), with NaN for an empty numeric cell."""
    errors: dict[int, str]
    """By row index, why the row cannot be read."""
    review_reasons: dict[int, ReviewReason]
    """By row index, how the row differs from the training rows."""
    is_blank: Array
    """(N,) whether a row has no measurement at all."""


def fit_column_encoding(name: str, values: ColumnValues, is_text: bool) -> TableColumn:
    """Return the encoding of column `name` from its training `values`: one-hot if `is_text`."""
    may_be_empty = bool(values.is_empty.any())
    if is_text:
        names, codes = values.factorize()
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        most_frequent = np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT]
        categories = tuple(names[index] for index in most_frequent)
        return TableColumn(name=name, may_be_empty=may_be_empty, categories=categories)
    numbers = values.present_numbers
    span = (float(numbers.min()), float(numbers.max())) if len(numbers) else None
    return TableColumn(name=name, may_be_empty=may_be_empty, span=span)


def apply_training_header(reader: TableReader, step: TableStep) -> TableReader:
    """Return `reader`, with the column names of `step` if its table has no header."""
    if reader.has_header:
        return reader
    unlabelled_header = [name for name in step.layout if name not in step.label]
    for header in (list(step.layout), unlabelled_header, [column.name for column in step.columns]):
        if len(header) == len(reader.header):
            return replace(reader, header=header)
    raise DataError(
        f"{reader.name}: this model reads tables of measurements. Without a header, one needs the "
        f"{len(unlabelled_header)} columns of the training table; this has {len(reader.header)}"
    )


def encode_rows(columns: Sequence[TableColumn], values: Sequence[ColumnValues]) -> EncodedRows:
    """Encode N rows, given as the cells in `values` of each of the model's `columns`."""
    inputs = []
    empty_counts = np.zeros(len(values[0].numbers), int)
    errors: dict[int, str] = {}
    review_reasons: dict[int, ReviewReason] = {}

    def mark_for_review(mask: Array, code: ReasonCode, text: str) -> None:
        for row in np.flatnonzero(mask).tolist():
            review_reasons.setdefault(row, ReviewReason(code, text))

    for column, cells in zip(columns, values, strict=True):
        is_empty = cells.is_empty
        empty_counts += is_empty
        if not column.may_be_empty:
            text = f"{column.name} is empty, as it never was in training"
            mark_for_review(is_empty, ReasonCode.MISSING_VALUE, text)
        if column.categories is not None:
            indices = _find_category_indices(cells, column.categories)
            inputs += [indices == index for index in range(len(column.categories))]
            text = f"{column.name} has a category that the model does not know"
            mark_for_review((indices < 0) & ~is_empty, ReasonCode.OUT_OF_DISTRIBUTION, text)
            continue
        inputs.append(cells.numbers)
        for row, cause in cells.describe_text_cells().items():
            errors.setdefault(row, f"column {column.name}: {cause}")
        if column.span:
            low, high = column.span
            is_outlier = (cells.numbers < 2 * low - high) | (cells.numbers > 2 * high - low)
            text = f"{column.name} is far outside what training saw"
            mark_for_review(is_outlier, ReasonCode.OUT_OF_DISTRIBUTION, text)

    for row in np.flatnonzero(2 * empty_counts > len(columns)).tolist():
        text = f"{empty_counts[row]} of {len(columns)} measurements are empty"
        review_reasons[row] = ReviewReason(ReasonCode.MISSING_VALUE, text)
    is_blank = empty_counts == len(columns)
    return EncodedRows(np.array(inputs, float).T, errors, review_reasons, is_blank)


def _find_category_indices(cells: ColumnValues, categories: Sequence[str]) -> Array:
    """Return each cell's index in `categories`, or -1 if it is empty or unknown."""
    index_by_key = {normalize_table_name(name): index for index, name in enumerate(categories)}
    names, codes = cells.factorize()
    indices = [index_by_key.get(normalize_table_name(name), -1) for name in names]
    return np.array([*indices, -1])[codes]


def compute_row_fingerprints(inputs: Array) -> Array:
    """Return a 64-bit hash of each row of `inputs` (N, inputs), rounded to float32."""
    hashes = np.zeros(len(inputs), np.uint64)
    for column in inputs.T:
        # Adding 0 turns -0 into 0.
        hashes ^= (np.nan_to_num(column, nan=-1e35).astype(np.float32) + 0).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes
