"""The shift report as an XLSX workbook, with a sheet and charts for each Pareto."""

import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import xlsxwriter

from millsight.core.shift_report import (
    DIMENSION_TITLES,
    Dimension,
    ProductionTotals,
    ShiftReport,
)

Cell = str | float | datetime | None

_NUMBER_FORMATS = {
    "text": "@",
    "count": "#,##0",
    "decimal": "#,##0.000",
    "hours": "0.0",
    "percent": "0.00%",
    "time": "yyyy-mm-dd hh:mm",
}
_TOTAL_COLUMNS = {
    "coils": "count",
    "release": "count",
    "hold": "count",
    "reject": "count",
    "ungraded": "count",
    "length_km": "decimal",
    "inspected_km": "decimal",
    "coverage": "percent",
    "defects": "count",
    "defects_per_km": "decimal",
}
_PARETO_COLUMNS = {
    "defects_per_km": "decimal",
    "defects": "count",
    "inspected_km": "decimal",
    "share": "percent",
    "cumulative_share": "percent",
}
_MAX_CHART_BARS = 20
_MAX_CHART_LINES = 5
_MAX_TREND_COLUMNS = 16_000
_COLUMN_WIDTH = 17
_NAME_COLUMN_WIDTH = 26
_CHART_SIZE = {"width": 720, "height": 340}


class _WorkbookWriter:
    def __init__(self, file: io.BytesIO) -> None:
        self.workbook = xlsxwriter.Workbook(file, {"in_memory": True, "remove_timezone": True})
        self._formats = {
            kind: self.workbook.add_format({"num_format": code})
            for kind, code in _NUMBER_FORMATS.items()
        }
        self._formats["header"] = self.workbook.add_format(
            {"num_format": "@", "bold": True, "font_color": "#FFFFFF", "bg_color": "#1C2530"}
        )

    def write_cell(self, sheet: Any, row: int, column: int, value: Cell, kind: str) -> None:
        """Write `value` in the format `kind`. Text is never read as a formula, link or number."""
        cell_format = self._formats[kind]
        if isinstance(value, datetime):
            sheet.write_datetime(row, column, value, cell_format)
        elif not isinstance(value, str):
            if value is not None:
                sheet.write_number(row, column, value, cell_format)
        elif value.startswith("<r>"):  # XlsxWriter would copy it into the file as raw XML.
            sheet.write_rich_string(row, column, value[0], value[1], value[2:], cell_format)
        else:
            sheet.write_string(row, column, value, cell_format)

    def add_table(
        self, name: str, columns: Sequence[tuple[str, str]], rows: Iterable[Sequence[Cell]]
    ) -> Any:
        """Add the sheet `name`, with a title and a format for each of `columns`, and `rows`."""
        sheet = self.workbook.add_worksheet(name)
        sheet.freeze_panes(1, 1)
        sheet.set_column(0, 0, _NAME_COLUMN_WIDTH)
        sheet.set_column(1, max(len(columns) - 1, 1), _COLUMN_WIDTH)
        for column, (title, _) in enumerate(columns):
            self.write_cell(sheet, 0, column, title, "header")
        for row, values in enumerate(rows, 1):
            for column, value in enumerate(values):
                self.write_cell(sheet, row, column, value, columns[column][1])
        return sheet


def write_shift_workbook(path: Path, report: ShiftReport) -> None:
    """Write `report` to the XLSX file `path`. Times are those of the report's zone."""
    file = io.BytesIO()
    writer = _WorkbookWriter(file)
    _add_summary(writer, report)
    time_columns = [(report.interval, "text"), ("start", "time"), ("end", "time")]
    writer.add_table(
        "Periods",
        [*time_columns, ("hours", "hours"), *_list_titles(_TOTAL_COLUMNS)],
        (
            (
                period.name,
                period.start,
                period.end,
                _compute_hours(period.start, period.end),
                *_list_totals(period),
            )
            for period in report.periods
        ),
    )
    for dimension in report.pareto:
        _add_dimension(writer, report, dimension)
    coil_fields = ("name", "grade", "started", "line", "product", "reason")
    writer.add_table(
        "Held and rejected",
        [(name, "time" if name == "started" else "text") for name in ("coil", *coil_fields[1:])],
        ([getattr(coil, name) for name in coil_fields] for coil in report.unreleased),
    )
    writer.add_table("Alarms", [("kind", "text"), ("raised", "count")], report.alarms.items())
    writer.workbook.close()
    path.write_bytes(file.getvalue())


def _add_summary(writer: _WorkbookWriter, report: ShiftReport) -> None:
    notices = list(report.notices)
    if report.totals.hold + report.totals.reject > len(report.unreleased):
        notices.append(f"'Held and rejected' lists only the latest {len(report.unreleased)} coils.")
    rows: list[tuple[str, Cell, str]] = [
        *(("notice", notice, "text") for notice in notices),
        ("since", report.since, "time"),
        ("until", report.until, "time"),
        ("time zone", report.timezone, "text"),
        *((name, value, "text") for name, value in report.filters.items()),
    ]
    for (title, kind), value in zip(
        _list_titles(_TOTAL_COLUMNS), _list_totals(report.totals), strict=True
    ):
        rows.append((title, value, kind))
    sheet = writer.add_table("Summary", [("Shift report", "text"), ("", "text")], [])
    for row, (title, value, kind) in enumerate(rows, 1):
        writer.write_cell(sheet, row, 0, title, "text")
        writer.write_cell(sheet, row, 1, value, kind)


def _add_dimension(writer: _WorkbookWriter, report: ShiftReport, dimension: Dimension) -> None:
    entries = report.pareto[dimension]
    pareto_sheet = writer.add_table(
        f"Pareto {dimension}",
        [(DIMENSION_TITLES[dimension], "text"), *_list_titles(_PARETO_COLUMNS)],
        ([entry.name, *(getattr(entry, name) for name in _PARETO_COLUMNS)] for entry in entries),
    )
    entries = entries[:_MAX_TREND_COLUMNS]
    trend_sheet = writer.add_table(
        f"Trend {dimension}",
        [(report.interval, "text"), *((entry.name, "decimal") for entry in entries)],
        (
            [period.name, *(entry.trend[index] for entry in entries)]
            for index, period in enumerate(report.periods)
        ),
    )
    if not entries:
        return

    def add_series(chart: Any, sheet: Any, column: int, row_count: int, **options: Any) -> None:
        ranges = {
            "name": [sheet.name, 0, column],
            "categories": [sheet.name, 1, 0, row_count, 0],
            "values": [sheet.name, 1, column, row_count, column],
        }
        chart.add_series(ranges | options)

    bars, cumulative, trend = (
        writer.workbook.add_chart({"type": kind}) for kind in ("column", "line", "line")
    )
    bar_count, last_column = min(len(entries), _MAX_CHART_BARS), len(_PARETO_COLUMNS)
    add_series(bars, pareto_sheet, 1, bar_count, gap=40)
    add_series(cumulative, pareto_sheet, last_column, bar_count, y2_axis=True)
    cumulative.set_y2_axis({"min": 0, "max": 1, "num_format": "0%"})
    bars.combine(cumulative)
    for column in range(1, min(len(entries), _MAX_CHART_LINES) + 1):
        add_series(trend, trend_sheet, column, len(report.periods), marker={"type": "circle"})
    for chart, sheet, column in (
        (bars, pareto_sheet, last_column),
        (trend, trend_sheet, len(entries)),
    ):
        chart.set_title({"name": f"Defects per km by {DIMENSION_TITLES[dimension]}"})
        chart.set_legend({"position": "bottom"})
        chart.set_size(_CHART_SIZE)
        sheet.insert_chart(1, column + 2, chart)


def _list_titles(columns: dict[str, str]) -> list[tuple[str, str]]:
    return [(name.replace("_", " "), kind) for name, kind in columns.items()]


def _list_totals(totals: ProductionTotals) -> list[Cell]:
    return [getattr(totals, name) for name in _TOTAL_COLUMNS]


def _compute_hours(start: datetime, end: datetime) -> float:
    """Subtraction within one zone would ignore a change to or from daylight saving time."""
    return (end.astimezone(UTC) - start.astimezone(UTC)).total_seconds() / 3600
