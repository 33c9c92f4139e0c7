"""Columns that a model must not learn from, whatever the label: identifiers, dates, constants."""

import re
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.tabular.io.cells import ColumnValues, normalize_table_name

_IDENTIFIER_PATTERN = re.compile(r"index|idx|row|unnamed:0|#|time(stamp)?|date(time)?")
_IDENTIFIER_SUFFIX_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|no|nr|num|number|serial)\.?$)|[a-z](Id|ID|No|Nr|Number)$"
)
_UNIT_PATTERN = re.compile(r"[+-]?\d[\d.,]* ?([^\d\s.,]{1,3}\d?)")
_DATE_PATTERN = re.compile(r"\d{1,4}[-./]\w{1,3}[-./]\d{2,4}\b|\d{1,2}:\d\d")
_SAMPLED_TEXT_COUNT = 50
# A column with no more distinct values than this is a category, whatever its name or cells.
_MAX_CATEGORY_LIKE_VALUES = 20
_MIN_COUNTER_LENGTH = 15


class ExclusionCode(Enum):
    """Why a column is not a model input."""

    DROPPED = auto()
    GROUP = auto()
    INSPECTION_RESULT = auto()
    CONSTANT = auto()
    DATE = auto()
    UNIT_IN_CELLS = auto()
    IDENTIFIER = auto()
    LEAK = auto()
    JOINT_LEAK = auto()
    """It determines the label together with the other columns of this code."""


class ColumnExclusion(NamedTuple):
    """A code, and a `reason` for people that continues the phrase "column NAME"."""

    code: ExclusionCode
    reason: str

    @property
    def is_leak(self) -> bool:
        return self.code in (ExclusionCode.LEAK, ExclusionCode.JOINT_LEAK)

    def describe(self, column_names: list[str]) -> str:
        """Return a sentence about `column_names`, which all have this exclusion."""
        listed = ", ".join(column_names)
        if len(column_names) == 1:
            return f"column {listed} {self.reason}"
        if self.code is ExclusionCode.JOINT_LEAK:
            return f"columns {listed} {self.reason}"
        return f"columns {listed}: each {self.reason}"


def find_exclusion(name: str, values: ColumnValues, is_text: bool) -> ColumnExclusion | None:
    """Return why a column is not a measurement, or None if it is one.

    Args:
        name: The column's name in the header.
        values: All of its cells.
        is_text: Whether it holds categories. Otherwise its text cells are ignored.
    """
    numbers = values.present_numbers
    texts: list[str] = []
    if is_text and values.texts is not None:
        texts = values.texts[values.is_text].tolist()
    filled_count = len(numbers) + len(texts)
    distinct_count = len(np.unique(numbers)) + len(set(texts))
    if not filled_count or (distinct_count == 1 and filled_count == len(values.numbers)):
        return ColumnExclusion(ExclusionCode.CONSTANT, "never changes")
    if texts and all(map(_DATE_PATTERN.match, texts[:_SAMPLED_TEXT_COUNT])):
        return ColumnExclusion(ExclusionCode.DATE, "is a date or time")
    if distinct_count > _MAX_CATEGORY_LIKE_VALUES and _has_common_unit(texts):
        reason = f"has a unit in its cells, as in {texts[0]!r}; move the unit to the header"
        return ColumnExclusion(ExclusionCode.UNIT_IN_CELLS, reason)

    has_many_values = distinct_count > min(_MAX_CATEGORY_LIKE_VALUES, filled_count / 2)
    if _has_identifier_name(name) and has_many_values and (is_text or _are_integers(numbers)):
        is_identifier = True
    elif is_text:
        is_identifier = distinct_count > max(filled_count / 3, 5)
    else:
        is_identifier = distinct_count == filled_count and _is_counter(numbers)
    if is_identifier:
        return ColumnExclusion(ExclusionCode.IDENTIFIER, "is an identifier, not a measurement")
    return None


def _has_common_unit(texts: list[str]) -> bool:
    matches = map(_UNIT_PATTERN.fullmatch, texts[:_SAMPLED_TEXT_COUNT])
    units = {match[1] if match else None for match in matches}
    return len(units) == 1 and None not in units


def _has_identifier_name(name: str) -> bool:
    is_identifier_word = _IDENTIFIER_PATTERN.fullmatch(normalize_table_name(name))
    return bool(is_identifier_word or _IDENTIFIER_SUFFIX_PATTERN.search(name))


def _are_integers(numbers: Array) -> bool:
    return bool((numbers == numbers.round()).all())


def _is_counter(numbers: Array) -> bool:
    """Whether distinct `numbers` are evenly spaced, or are monotonic or dense integers."""
    if len(numbers) < _MIN_COUNTER_LENGTH:
        return False
    steps = np.diff(numbers)
    if np.allclose(steps, steps[0], atol=0):
        return True
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    is_dense = np.ptp(numbers) < 1.5 * len(numbers)
    return _are_integers(numbers) and bool(is_monotonic or is_dense)
