"""Reading label files and small tables as people save them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring

from millsight.core.delimited_text import DELIMITER_NAMES, split_lines
from millsight.core.errors import DataError

MAX_LABEL_BYTES = 2**30
TABLE_SUFFIXES = (".csv", ".tsv")
_MAX_TITLE_LINE_COUNT = 20
_MAX_HEADER_LENGTH = 2000


class TableHeader(NamedTuple):
    line_index: int
    delimiter: str
    columns: list[str]
    """In lower case, with only their letters and digits."""


def read_bytes(path: Path) -> bytes:
    """Return the content of the label file at `path`."""
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise DataError(f"{path}: past the limit of 1 GiB for a label file")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file at `path`."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text


def read_lines(path: Path) -> list[str]:
    """Return the lines of the UTF-8 file at `path`, empty ones included."""
    return read_text(path).splitlines()


def read_json(path: Path) -> Any:
    """Return the parsed content of the JSON file at `path`."""
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid JSON ({error})") from error


def read_xml(path: Path) -> Element:
    """Return the root of the XML file at `path`, with lower-case tags and no namespaces."""
    try:
        root: Element = fromstring(read_bytes(path))
    except (SyntaxError, ValueError, LookupError) as error:
        raise DataError(f"{path}: not valid XML ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def find_table_header(
    lines: Sequence[str], headers: Sequence[set[str]], is_strict: bool = False
) -> TableHeader | None:
    """Return the first of `lines` with all columns of one of `headers`.

    If `is_strict`, it needs two named columns and another delimiter than a space. A title such as
    "image labels" would otherwise pass for a short header.
    """
    for line_index, line in enumerate(lines[:_MAX_TITLE_LINE_COUNT]):
        for delimiter in DELIMITER_NAMES:
            cells = next(iter(split_lines([line[:_MAX_HEADER_LENGTH]], delimiter)), [])
            columns = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if is_strict and (delimiter == " " or sum(map(bool, columns)) < 2):
                continue
            if any(header.issubset(columns) for header in headers):
                return TableHeader(line_index, delimiter, columns)
    return None


def read_table_rows(
    path: Path, lines: Sequence[str], headers: Sequence[set[str]], is_strict: bool = False
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells by column of each non-empty row of a table.

    Args:
        path: The file, for error messages.
        lines: Its lines.
        headers: The sets of columns, one of which `find_table_header` must find.
        is_strict: As in `find_table_header`.
    """
    header = find_table_header(lines, headers, is_strict)
    if header is None:
        raise DataError(f"{path}: no header with the columns {', '.join(sorted(headers[0]))}")
    csv.field_size_limit(MAX_LABEL_BYTES)  # Run-length masks are far longer than the default.
    first_index = header.line_index + 1
    # Unless the reader is strict, one stray quote swallows the rows after it.
    reader = csv.reader(
        lines[first_index:], delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    line_number = first_index
    try:
        for row in reader:
            line_number = first_index + reader.line_num
            cells = [cell.strip() for cell in row]
            if any(cells[len(header.columns) :]):
                raise DataError(
                    f"{path}: line {line_number} has {len(cells)} cells, but the header has "
                    f"{len(header.columns)}; quote the cells that contain {header.delimiter!r}"
                )
            if any(cells):
                cells += [""] * (len(header.columns) - len(cells))
                yield line_number, dict(zip(header.columns, cells, strict=False))
    except csv.Error as error:
        raise DataError(f"{path}: line {line_number + 1} has a stray quote ({error})") from error


def parse_number(value: Any) -> float:
    """Return `value`, a number or its text with a decimal point or comma, as a float."""
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        raise ValueError(f"{str(value)[:40]!r} is not a number") from None


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return the stated `width` and `height` of an image; None if either is missing or 0."""
    size = parse_number(width or 0), parse_number(height or 0)
    return size if all(size) else None
