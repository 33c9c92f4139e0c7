"""The shift report as an offline page, as a fragment for the station, and as a text table."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from millsight.core.shift_report import DIMENSION_TITLES, ProductionTotals, ShiftReport
from millsight.report.document_formatting import compute_tick_step, format_floored_percent
from millsight.report.formatting import TextTable
from millsight.report.rendering import render_page, render_text

_MAX_PARETO_ROWS = 15
_MAX_TREND_SERIES = 5
_MAX_MARKED_POINTS = 40
_TICK_COUNT = 4
_PLOT_LEFT, _PLOT_TOP, _PLOT_WIDTH, _PLOT_HEIGHT = 52, 10, 456, 170


class _TrendLine(NamedTuple):
    name: str
    path: str
    markers: str
    """An SVG path with a segment of no length at each point, which round caps draw as a dot."""


class _TrendChart(NamedTuple):
    ticks: list[tuple[float, str]]
    lines: list[_TrendLine]


def format_rate(rate: float | None) -> str:
    """Return `rate` with at least three significant digits; a dash for None."""
    if rate is None:
        return "-"
    return f"{rate:,.0f}" if rate >= 100 or not rate else f"{rate:#.3g}".rstrip(".")


def build_period_table(report: ShiftReport) -> TextTable:
    """Return a row for each period of `report`, and one of its totals."""

    def format_row(name: str, totals: ProductionTotals) -> list[str]:
        counts = totals.coils, totals.release, totals.hold, totals.reject
        return [
            name,
            *(f"{count:,}" for count in counts),
            f"{totals.length_km:,.2f}" if totals.length_km >= 1 else f"{totals.length_km:.3f}",
            format_floored_percent(totals.coverage),
            f"{totals.defects:,}",
            format_rate(totals.defects_per_km),
        ]

    header = (report.interval, "coils", "release", "hold", "reject", "km", "inspected")
    rows = [format_row(period.name, period) for period in report.periods]
    return TextTable((*header, "defects", "per km"), [*rows, format_row("total", report.totals)])


def write_shift_page(path: Path, report: ShiftReport) -> None:
    """Write `report` to the HTML file `path`, which needs no other file."""
    render_page("shift_report", path, **_build_template_values(report), has_links=False)


def render_shift_fragment(report: ShiftReport) -> str:
    """Return the HTML of `report` for the station's page, with links to its coils."""
    return render_text("shift_report_body", **_build_template_values(report), has_links=True)


def _build_template_values(report: ShiftReport) -> dict[str, Any]:
    overall = [("all defects", [period.defects_per_km for period in report.periods])]
    sections = []
    for dimension, entries in report.pareto.items():
        if report.totals.defects:
            leading = [entry for entry in entries[:_MAX_TREND_SERIES] if entry.defects]
            section = {
                "title": DIMENSION_TITLES[dimension],
                "entries": entries[:_MAX_PARETO_ROWS],
                "omitted_count": max(len(entries) - _MAX_PARETO_ROWS, 0),
                "max_rate": max((entry.defects_per_km or 0 for entry in entries), default=0),
                "chart": _build_trend_chart([(entry.name, entry.trend) for entry in leading]),
            }
            sections.append(section)
    return {
        "report": report,
        "period_table": build_period_table(report),
        "overall_chart": _build_trend_chart(overall),
        "sections": sections,
        "format_rate": format_rate,
        "format_floored_percent": format_floored_percent,
    }


def _build_trend_chart(series: Sequence[tuple[str, Sequence[float | None]]]) -> _TrendChart | None:
    rates = [rate for _, values in series for rate in values if rate is not None]
    if not rates:
        return None
    step = compute_tick_step(max(rates) or 1, _TICK_COUNT)
    tick_count = math.ceil((max(rates) or 1) / step)

    def get_y(rate: float) -> float:
        return round(_PLOT_TOP + _PLOT_HEIGHT * (1 - rate / (step * tick_count)), 1)

    lines = []
    for name, values in series:
        path, markers = [], []
        padded = [None, *values, None]
        for index, rate in enumerate(values):
            if rate is not None:
                x = _PLOT_LEFT + _PLOT_WIDTH * (index + 0.5) / len(values)
                point = f"{x:.1f} {get_y(rate)}"
                path.append(f"{'M' if padded[index] is None else 'L'}{point}")
                is_isolated = padded[index] is None and padded[index + 2] is None
                if is_isolated or len(values) <= _MAX_MARKED_POINTS:
                    markers.append(f"M{point}h0")
        lines.append(_TrendLine(name, "".join(path), "".join(markers)))
    ticks = [(get_y(index * step), f"{index * step:,g}") for index in range(tick_count + 1)]
    return _TrendChart(ticks, lines)
