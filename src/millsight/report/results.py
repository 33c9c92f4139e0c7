"""Writing and reading `results.jsonl` and `defects.csv`."""

import csv
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import orjson

from millsight.core.errors import DataError, ImageError
from millsight.core.parallel import ordered_map
from millsight.core.records import Inspection
from millsight.imaging.io import read_image
from millsight.imaging.region_properties import REGION_PROPERTY_NAMES, measure_region_properties

if TYPE_CHECKING:
    from _csv import Writer

logger = logging.getLogger(__name__)

RESULTS_FILE = "results.jsonl"
DEFECTS_FILE = "defects.csv"
MAX_KEPT_ERRORS = 10
_DEFECT_COLUMNS = "source verdict defect label score x0 y0 x1 y1 harmless model".split()
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")

RecordWithRows = tuple[Inspection, Sequence[Sequence[object]]]
"""A record, and its rows in `defects.csv`."""


@dataclass
class Summary:
    """Totals of one `inspect`."""

    verdicts: Counter[str] = field(default_factory=Counter)
    defects: Counter[str] = field(default_factory=Counter)
    """Boxes by class, harmless ones included. For a table, defective rows by class."""
    first_errors: list[Inspection] = field(default_factory=list)
    other_files: int = 0
    """Files in the directories that are not images."""
    report: Path | None = None
    unit: str = "pictures"
    """What the verdicts count: "pictures" or "rows"."""


def escape_spreadsheet_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


def create_csv_writer(file: TextIO, header: Iterable[str]) -> "Writer":
    """Start a CSV in the UTF-8 `file` with `header`, after the byte order mark that Excel needs."""
    file.write("\ufeff")
    writer = csv.writer(file)
    writer.writerow(header)
    return writer


def write_result_files(
    records: Iterable[RecordWithRows], header: Sequence[str], results_path: Path, defects_path: Path
) -> Summary:
    """Stream `records` to JSON lines at `results_path`, and their rows to a CSV at `defects_path`.

    `header` names the columns of the CSV.
    """
    summary = Summary()
    with (
        results_path.open("wb") as results_file,
        defects_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as csv_file,
    ):
        writer = create_csv_writer(csv_file, header)
        for record, rows in records:
            results_file.write(_encode_json_line(record))
            summary.verdicts[record.verdict] += 1
            if rows:
                writer.writerows(rows)
                if record.row is not None and record.label:
                    summary.defects[record.label] += 1
                else:
                    summary.defects.update(defect.label for defect in record.defects)
            elif record.verdict == "error" and len(summary.first_errors) < MAX_KEPT_ERRORS:
                summary.first_errors.append(record)
    return summary


def _encode_json_line(record: Inspection) -> bytes:
    content = record.to_dict()
    try:
        return orjson.dumps(content, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:
        # orjson refuses a file name that is not valid Unicode. An escape reads back as it was.
        return f"{json.dumps(content)}\n".encode()


def write_results(
    inspections: Iterable[Inspection], results: Path, defects: Path, measured: bool = False
) -> Summary:
    """Write the `inspections` of images to the files `results` (JSON lines) and `defects` (CSV).

    With `measured`, each image with a defect is read again, to add its region properties.
    """
    if measured:
        header = [*_DEFECT_COLUMNS, *REGION_PROPERTY_NAMES]
        records = ordered_map(_build_measured_rows, inspections)
        return write_result_files(records, header, results, defects)
    records = ((record, _build_defect_rows(record)) for record in inspections)
    return write_result_files(records, _DEFECT_COLUMNS, results, defects)


def _build_defect_rows(record: Inspection) -> list[list[object]]:
    source = escape_spreadsheet_formula(record.source)
    return [
        [
            source,
            record.verdict,
            defect.id,
            escape_spreadsheet_formula(defect.label),
            defect.score,
            *defect.box,
            str(defect.harmless).lower(),
            record.model,
        ]
        for defect in record.defects
    ]


def _build_measured_rows(record: Inspection) -> RecordWithRows:
    rows = _build_defect_rows(record)
    if not rows:
        return record, rows
    try:
        grey = read_image(record.source)
    except ImageError as error:
        logger.warning("Cannot read %s again to measure its defects: %s", record.source, error)
        return record, [[*row, *[""] * len(REGION_PROPERTY_NAMES)] for row in rows]
    for row, defect in zip(rows, record.defects, strict=True):
        row.extend(measure_region_properties(grey, defect))
    return record, rows


def read_results(path: str | Path) -> Iterator[Inspection]:
    """Yield the records of the `results.jsonl` at `path`, or in the directory `path`."""
    path = Path(path, RESULTS_FILE) if Path(path).is_dir() else Path(path)
    with path.open("rb") as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield Inspection.from_dict(json.loads(line))
            except (ValueError, KeyError, TypeError, DataError) as error:
                raise DataError(f"{path}: line {line_number} cannot be read: {error}") from error
