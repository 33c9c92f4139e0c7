"""`inspect` for tables of measurements: from table files to result files."""

import heapq
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from millsight.core.errors import DataError, OutputError
from millsight.core.output import STATE_DIRECTORY, open_output_directory
from millsight.core.paths import expand_wildcards
from millsight.core.progress import Progress
from millsight.core.records import Inspection
from millsight.report.results import (
    DEFECTS_FILE,
    RESULTS_FILE,
    RecordWithRows,
    Summary,
    escape_spreadsheet_formula,
    write_result_files,
)
from millsight.tabular.io.discovery import list_table_files
from millsight.tabular.io.sources import is_path, to_source_list
from millsight.tabular.model import TableModel, open_model_table

_DEFECT_COLUMNS = "source row verdict label score reason model".split()
_PROGRESS_INTERVAL_ROWS = 20_000
_MAX_LISTED_ROWS = 200
_MAX_UNDECIDED_ROWS = 1000
_SAMPLED_BYTE_COUNT = 2**16


@dataclass
class RowExcerpts:
    """The few records that the report lists, however long the table is."""

    first: list[Inspection] = field(default_factory=list)
    undecided: list[Inspection] = field(default_factory=list)
    """The first records with the verdict "review" or "error"."""
    _score_heap: list[tuple[float, int, Inspection]] = field(default_factory=list)

    def add_record(self, index: int, record: Inspection) -> None:
        """Keep `record`, which is at `index` among all records, if an excerpt needs it."""
        if index < _MAX_LISTED_ROWS:
            self.first.append(record)
        if record.verdict == "defect" and record.score is not None:
            if len(self._score_heap) < _MAX_LISTED_ROWS:
                heapq.heappush(self._score_heap, (-record.score, -index, record))
            elif -record.score > self._score_heap[0][0]:
                heapq.heapreplace(self._score_heap, (-record.score, -index, record))
        elif record.verdict != "ok" and len(self.undecided) < _MAX_UNDECIDED_ROWS:
            self.undecided.append(record)

    @property
    def least_confident(self) -> list[Inspection]:
        """The defects with the lowest scores, in ascending order."""
        return [record for *_, record in sorted(self._score_heap, reverse=True)]


def inspect_tables(
    data: Any,
    output_directory: Path,
    model: TableModel,
    *,
    min_score: float | None,
    page_name: str | None,
    notice: str | None,
    progress: Progress,
) -> Summary:
    """Inspect tables, and write the result files. All columns are checked before any row.

    Args:
        data: Paths of table files or directories, or one table in memory.
        output_directory: Receives the result files.
        model: The model.
        min_score: As for `TableModel.inspect`.
        page_name: The file name of the report, or None for no report.
        notice: A text for the top of the report.
        progress: Receives notes on the files, and the fraction done.
    """
    sources = to_source_list(data)
    files = _list_files(sources, output_directory) if is_path(sources[0]) else []
    readers = (open_model_table(model, file) for file in files)
    notes = [f"{reader.name}: {note}" for reader in readers for note in reader.notes]
    for note in notes:
        progress.say(note)
    records = model.inspect_many(files or sources[0], min_score=min_score)
    excerpts = RowExcerpts()
    file_names = filter(None, [RESULTS_FILE, DEFECTS_FILE, page_name])
    with open_output_directory(output_directory, "inspect", file_names) as directory:
        summary = write_result_files(
            _attach_defect_rows(_report_progress(records, files, progress), excerpts),
            _DEFECT_COLUMNS,
            directory.get_staging_path(RESULTS_FILE),
            directory.get_staging_path(DEFECTS_FILE),
        )
        summary.unit = "rows"
        if page_name:
            from millsight.report.rendering import render_page  # Jinja is slow to import.

            render_page(
                "table_inspection",
                directory.get_staging_path(page_name),
                cards=(),
                summary=summary,
                excerpts=excerpts,
                model=model,
                files=files,
                notices=[*filter(None, [notice]), *notes],
            )
            summary.report = output_directory / page_name
        directory.commit(last=RESULTS_FILE)
    return summary


def _list_files(paths: list[Any], output_directory: Path) -> list[str]:
    files = []
    for path in map(os.fspath, paths):
        if os.path.isdir(path):
            files += [file for file in list_table_files(Path(path)) if not _is_result_file(file)]
        else:
            files += expand_wildcards(path)
    if not files:
        listed = ", ".join(map(str, paths))
        raise DataError(f"no tables found in {listed}; this model reads tables, not images")
    defects_path = output_directory / DEFECTS_FILE
    if defects_path.resolve() in (Path(file).resolve() for file in files):
        raise OutputError(
            f"{defects_path} would be replaced by its own results; choose another --out"
        )
    return list(dict.fromkeys(files))


def _is_result_file(file: str) -> bool:
    path = Path(file)
    return path.name == DEFECTS_FILE and (path.parent / STATE_DIRECTORY).exists()


def _attach_defect_rows(
    records: Iterable[Inspection], excerpts: RowExcerpts
) -> Iterator[RecordWithRows]:
    """Yield each of `records` with its row of `defects.csv`, and offer it to `excerpts`."""
    escape = cache(escape_spreadsheet_formula)
    for index, record in enumerate(records):
        excerpts.add_record(index, record)
        if record.verdict != "defect":
            yield record, ()
            continue
        source, label = escape(record.source), escape(record.label)
        reason = record.reason and escape(record.reason)
        yield record, [(source, record.row, "defect", label, record.score, reason, record.model)]


def _report_progress(
    records: Iterator[Inspection], files: list[str], progress: Progress
) -> Iterator[Inspection]:
    estimated_row_count = max(sum(map(_estimate_row_count, files)), 1)
    for row_count, record in enumerate(records, 1):
        if row_count % _PROGRESS_INTERVAL_ROWS == 0:
            progress.advance(min(row_count / estimated_row_count, 0.99), f"{row_count:,} rows")
        yield record


def _estimate_row_count(path: str) -> float:
    with open(path, "rb") as file:
        sample = file.read(_SAMPLED_BYTE_COUNT)
    return sample.count(b"\n") * os.path.getsize(path) / max(len(sample), 1)
