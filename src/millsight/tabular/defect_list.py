"""Reading an inspector's list of the defects of one or more coils."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from millsight.core.coils import Span
from millsight.core.errors import DataError
from millsight.tabular.io.cells import ColumnValues, normalize_table_name
from millsight.tabular.io.reader import TableReader, open_table
from millsight.tabular.io.table import InMemoryTable, join_names, read_tables

MAX_ROW_COUNT = 200_000
# For each column, the headers that name it, in order of precedence.
_HEADERS = {
    "class": "class, label, defect class, defect type, type, defect name, defect, fehlerart",
    "along": "along, along from, position, position from, distance, from head, start, from",
    "along_to": "along to, position to, end, to",
    "across": "across, across from, from edge, cross position",
    "across_to": "across to",
    "length": "length",
    "width": "width",
    "size": "size",
    "face": "face, side, surface, seite",
    "coil": "coil, coil id, coil name, coil no, coil number",
}
_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000, "km": 1e6, "in": 25.4, "inch": 25.4, "ft": 304.8}
_UNIT_PATTERN = re.compile(rf"(.+?)(?: in)? ({'|'.join(_MM_PER_UNIT)})")
_FACES = {
    **dict.fromkeys(["top", "upper", "t", "oben", "oberseite"], "top"),
    **dict.fromkeys(["bottom", "lower", "b", "unten", "unterseite"], "bottom"),
}
_SUMMARY_ROW_ERROR = "it sums up the other rows"
_NO_DEFECT_LABEL = "none"


class ListedDefect(NamedTuple):
    """Lengths are in millimetres."""

    row_number: int
    label: str
    along: Span
    across: Span | None
    size: float | None
    face: str | None


class _Column(NamedTuple):
    header: str
    mm_per_unit: float


def read_defect_list(path: Path) -> dict[str | None, list[ListedDefect]]:
    """Return the defects in the CSV or workbook `path` by coil, or by None without that column.

    A row with the class "none" lists a coil that has no defect.

    Raises:
        DataError: If a column is missing or a row cannot be read. No row is skipped.
    """
    names = [name for names in _HEADERS.values() for name in names.split(", ")]
    suffixes = ["", " m", " mm", " (m)", " (mm)", " [m]", " [mm]"]
    reader = open_table(path, [name + suffix for name in names for suffix in suffixes])
    columns = _find_columns(reader)
    table = read_tables([reader], [column.header for column in columns.values()])
    if len(table) > MAX_ROW_COUNT:
        raise DataError(f"{path}: {len(table):,} rows exceed the limit of {MAX_ROW_COUNT:,}")
    texts = {
        key: _list_texts(table.columns[columns[key].header])
        if key in columns
        else [""] * len(table)
        for key in ("class", "face", "coil")
    }
    numbers = {
        key: _list_lengths(table, columns[key]) if key in columns else [math.nan] * len(table)
        for key in _HEADERS.keys() - texts.keys()
    }
    defects: dict[str | None, list[ListedDefect]] = {}
    coil = None
    for index, row_number in enumerate(table.row_numbers.tolist()):
        try:
            if error := table.errors.get(index):
                if error == _SUMMARY_ROW_ERROR:
                    continue
                raise ValueError(error)
            coil = texts["coil"][index] or coil  # A merged cell has its text in the first row.
            if coil is None and "coil" in columns:
                raise ValueError("it names no coil")
            members = defects.setdefault(coil, [])
            label, face = texts["class"][index], texts["face"][index]
            if normalize_table_name(label) != _NO_DEFECT_LABEL:
                lengths = {key: values[index] for key, values in numbers.items()}
                members.append(_parse_defect(row_number, label, face, lengths))
        except ValueError as cause:
            raise DataError(f"{path}: row {row_number}: {cause}") from cause
    return defects


def _find_columns(reader: TableReader) -> dict[str, _Column]:
    headers_by_key: dict[str, list[tuple[str, str | None]]] = {}
    for header in reader.header:
        words = " ".join(re.findall(r"[^\W_]+", header.casefold()))
        match = _UNIT_PATTERN.fullmatch(words)
        name, unit = match.groups() if match else (words, None)
        headers_by_key.setdefault(normalize_table_name(name), []).append((header, unit))
    columns = {}
    for key, names in _HEADERS.items():
        keys = map(normalize_table_name, names.split(","))
        if matches := next(filter(None, map(headers_by_key.get, keys)), None):
            (header, unit), *others = matches
            if others:
                raise DataError(f"{reader.name}: both {header} and {others[0][0]} give the {key}")
            default_unit = "m" if key.startswith("along") else "mm"
            columns[key] = _Column(header, _MM_PER_UNIT[unit or default_unit])
        elif key in ("class", "along"):
            raise DataError(
                f"{reader.name}: a defect list needs a column with one of the headers: {names}. "
                f"It has: {join_names(reader.header, 20)}"
            )
    return columns


def _list_texts(values: ColumnValues) -> list[str]:
    names, codes = values.factorize()
    return [names[code] if code >= 0 else "" for code in codes.tolist()]


def _list_lengths(table: InMemoryTable, column: _Column) -> list[float]:
    values = table.columns[column.header]
    for index, cause in values.describe_text_cells().items():
        raise DataError(f"{table.name}: {table.describe_row(index)}: {column.header}: {cause}")
    return list(map(float, values.numbers * column.mm_per_unit))


def _parse_defect(
    row_number: int, label: str, face: str, lengths: dict[str, float]
) -> ListedDefect:
    values = {key: value for key, value in lengths.items() if not math.isnan(value)}
    if not label or "along" not in values:
        raise ValueError("a defect needs a class and a position along the strip")
    if negative := [key for key, value in values.items() if value < 0]:
        raise ValueError(f"{negative[0]} is negative")
    if face and normalize_table_name(face) not in _FACES:
        raise ValueError(f"the face must be top or bottom, not {face!r}")
    start = values["along"]
    end = values.get("along_to", start + values.get("length", 0))
    across, width = None, values.get("width", 0)
    if "across" in values:
        across = values["across"] - width / 2, values["across"] + width / 2
        if "across_to" in values:
            across = (
                min(values["across"], values["across_to"]),
                max(values["across"], values["across_to"]),
            )
            width = across[1] - across[0]
    size = round(values.get("size") or max(abs(end - start), width), 3) or None
    along = min(start, end), max(start, end)
    return ListedDefect(
        row_number, label, along, across, size, _FACES.get(normalize_table_name(face))
    )
