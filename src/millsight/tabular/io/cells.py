"""Parsing cells into numbers and categories."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.class_names import normalize_class_name

Cell = str | float
DecimalSeparator = Literal["point", "comma", "likely point", "unsure"]
"""A column's decimal separator. It matters only for cells such as 1.234 and 1,234."""

# Graphs compute in 32 bits.
_MAX_MAGNITUDE = 1e30
_EMPTY_MARKERS = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"}
_THOUSANDS_SPACE_PATTERN = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_AMBIGUOUS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# As accounting formats and SAP write them.
_NEGATIVE_PATTERN = re.compile(r"\(([\d.,%]+)\)|([\d.,%]+)-")
_NUMBER_PATTERNS = {
    character: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{other}]\d{{3}})+)([{character}]\d*)?|[{character}]\d+)(e[+-]?\d+)?"
    )
    for character, other in (".,", ",.")
}
_SEPARATOR_CHARACTERS = {"point": ".", "comma": ","}
_MIN_VOTE_FRACTION = 0.8
_MAX_EXCERPT_LENGTH = 40


class ColumnValues(NamedTuple):
    """Cells of one column. An empty cell is NaN in `numbers`, and "" in `texts`."""

    numbers: Array
    texts: Array | None
    """The cells that are not numbers; None if there are none."""

    @property
    def is_text(self) -> Array:
        return np.zeros(len(self.numbers), bool) if self.texts is None else self.texts != ""

    @property
    def is_empty(self) -> Array:
        return np.isnan(self.numbers) & ~self.is_text

    @property
    def present_numbers(self) -> Array:
        return self.numbers[~np.isnan(self.numbers)]

    def describe_text_cells(self) -> dict[int, str]:
        """Return, by row index, why each text cell is not a usable number."""
        if self.texts is None:
            return {}
        rows = np.flatnonzero(self.is_text).tolist()
        return {row: describe_unreadable_cell(self.texts[row]) for row in rows}

    def select_rows(self, rows: Array) -> "ColumnValues":
        """Return the cells at the indices `rows`."""
        return ColumnValues(self.numbers[rows], None if self.texts is None else self.texts[rows])

    def factorize(self) -> tuple[list[str], Array]:
        """Return the distinct values as first spelt, and each cell's index in them; -1 if empty."""
        codes = np.full(len(self.numbers), -1)
        present = ~np.isnan(self.numbers)
        distinct, codes[present] = np.unique(self.numbers[present], return_inverse=True)
        names = [f"{number + 0:.15g}" for number in distinct.tolist()]
        if self.texts is not None:
            texts = self.texts[self.is_text].tolist()
            code_by_key, code_by_text = {}, {}
            for text in dict.fromkeys(texts):
                if (key := normalize_table_name(text)) not in code_by_key:
                    code_by_key[key] = len(names)
                    names.append(text)
                code_by_text[text] = code_by_key[key]
            codes[self.is_text] = [code_by_text[text] for text in texts]
        return names, codes


def concatenate_values(parts: Sequence[ColumnValues]) -> ColumnValues:
    """Return the cells of `parts`, in order, as one column."""
    numbers = np.concatenate([part.numbers for part in parts])
    if all(part.texts is None for part in parts):
        return ColumnValues(numbers, None)
    texts = [
        np.full(len(part.numbers), "", object) if part.texts is None else part.texts
        for part in parts
    ]
    return ColumnValues(numbers, np.concatenate(texts))


def normalize_table_name(name: str) -> str:
    """Return the key of a column or category `name`: no letter case, spaces or underscores."""
    return normalize_class_name(name).replace(" ", "")


def cell_to_text(cell: Cell) -> str:
    """Return `cell` as stripped text."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    text = cell.strip()
    # The apostrophe with which defects.csv escapes a name that looks like a formula.
    return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text


def _normalize_number_text(text: str) -> str:
    canonical = unicodedata.normalize("NFKC", text).strip().lstrip("'").lower()
    normalized = _THOUSANDS_SPACE_PATTERN.sub("", canonical.replace("\u2212", "-"))
    negative = _NEGATIVE_PATTERN.fullmatch(normalized)
    return f"-{negative[1] or negative[2]}" if negative else normalized


def _find_matching_separators(normalized: str) -> list[str]:
    return [
        character
        for character, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(normalized.rstrip("% "))
    ]


def is_number(cell: Cell) -> bool:
    """Return whether `cell` is a number with either decimal separator."""
    return isinstance(cell, float) or bool(_find_matching_separators(_normalize_number_text(cell)))


def is_ambiguous(text: str) -> bool:
    """Return whether the value of `text` depends on the decimal separator, as 1,234 does."""
    return _AMBIGUOUS_PATTERN.fullmatch(_normalize_number_text(text).rstrip("% ")) is not None


def describe_unreadable_cell(text: str) -> str:
    """Return why `text`, a cell of a numeric column, cannot be used."""
    excerpt = repr(text if len(text) <= _MAX_EXCERPT_LENGTH else text[:_MAX_EXCERPT_LENGTH] + "...")
    if is_ambiguous(text):
        return (
            f"{excerpt} may have decimals or thousands, and nothing in the table says which; "
            "save it as XLSX, or with another number of decimals"
        )
    return f"{excerpt} is too large" if is_number(text) else f"{excerpt} is not a number"


def detect_decimal_separators(
    columns: Iterable[Sequence[Cell]], default: DecimalSeparator
) -> list[DecimalSeparator]:
    """Return the decimal separator of each of `columns`.

    A column's own numbers decide; failing that, those of all columns; failing that, `default`.
    """
    votes = [_count_separator_votes(column) for column in columns]
    table_separator = _select_separator(sum(votes, Counter()), default)
    return [_select_separator(vote_counts, table_separator) for vote_counts in votes]


def _count_separator_votes(cells: Sequence[Cell]) -> Counter[str]:
    """Count the distinct cells that are numbers under only one separator."""
    vote_counts: Counter[str] = Counter()
    for cell in set(cells):
        if isinstance(cell, str):
            separators = _find_matching_separators(_normalize_number_text(cell))
            if len(separators) == 1:
                vote_counts.update(separators)
    return vote_counts


def _select_separator(vote_counts: Counter[str], fallback: DecimalSeparator) -> DecimalSeparator:
    if not vote_counts:
        return fallback
    point_fraction = vote_counts["."] / vote_counts.total()
    if max(point_fraction, 1 - point_fraction) < _MIN_VOTE_FRACTION:
        return "unsure"
    return "point" if point_fraction > 0.5 else "comma"


def parse_column(cells: Sequence[Cell], separator: DecimalSeparator) -> ColumnValues:
    """Parse `cells`, reading ambiguous numbers by `separator`."""
    with suppress(ValueError, TypeError):  # Nearly every column holds plain numbers.
        normalized_cells: Sequence[Cell] = cells
        if separator in ("comma", "unsure"):
            joined = "\0".join(cells)  # type: ignore[arg-type]
            if "." in joined or (separator == "unsure" and "," in joined):
                raise ValueError
            normalized_cells = joined.replace(",", ".").split("\0")
        if "" in normalized_cells:
            normalized_cells = ["nan" if cell == "" else cell for cell in normalized_cells]
        numbers = np.fromiter(map(float, normalized_cells), float, len(normalized_cells))
        if len(numbers) == len(cells) and not (abs(numbers) > _MAX_MAGNITUDE).any():
            return ColumnValues(numbers, None)
    parsed = {cell: _parse_cell(cell, separator) for cell in set(cells)}
    values, texts = zip(*map(parsed.__getitem__, cells), strict=True)
    return ColumnValues(np.array(values), np.array(texts, object) if any(texts) else None)


def _parse_cell(cell: Cell, separator: DecimalSeparator) -> tuple[float, str]:
    """Return the cell's entries in `ColumnValues.numbers` and `ColumnValues.texts`."""
    if isinstance(cell, float):
        return (math.nan, cell_to_text(cell)) if abs(cell) > _MAX_MAGNITUDE else (cell, "")
    normalized = _normalize_number_text(cell)
    if normalized in _EMPTY_MARKERS:
        return math.nan, ""
    separators = _find_matching_separators(normalized)
    if len(separators) == 2 and is_ambiguous(normalized):
        likely_character = "." if separator == "likely point" and "." in normalized else ""
        separators = list(_SEPARATOR_CHARACTERS.get(separator, likely_character))
    if separators:
        thousands = "," if separators[0] == "." else "."
        number = float(normalized.rstrip("% ").replace(thousands, "").replace(",", "."))
        if abs(number) <= _MAX_MAGNITUDE:
            divisor = 100 if normalized.endswith("%") else 1
            return number / divisor, ""
    return math.nan, cell_to_text(cell)
