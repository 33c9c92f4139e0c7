"""Building the shift report from the store's sums."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.grading_rules import GRADES
from millsight.core.shift_report import (
    Dimension,
    ParetoEntry,
    ProductionTotals,
    ReportPeriod,
    ShiftReport,
    UnreleasedCoil,
)
from millsight.core.shifts import Period, ShiftCalendar, TimeInput, choose_interval
from millsight.store import shift_statistics
from millsight.store.database import Store
from millsight.store.filters import JsonRow
from millsight.store.schema.reports import ACROSS_COLUMNS, ALONG_COLUMNS, COUNT_COLUMNS, FACES
from millsight.store.shift_statistics import ReportSelection
from millsight.store.snapshots import read_snapshot

_MAX_UNRELEASED_COUNT = 200
_NO_PRODUCT = "(no product)"
_LENGTH_COLUMNS = ("length", "inspected", *(f"inspected_{face}" for face in FACES))
_SUM_COLUMNS = (*GRADES, *_LENGTH_COLUMNS, *COUNT_COLUMNS)


class _Series(NamedTuple):
    """Arrays by period. Rates use only `metric_defects`, those of coils measured in metres."""

    defects: Array
    metric_defects: Array
    inspected_m: Array


class _PeriodSums:
    """The sums of `sum_coils` as arrays by period, for all coils and for the metric ones."""

    def __init__(self, rows: Sequence[JsonRow], period_count: int) -> None:
        graded = [row for row in rows if row["is_graded"]]
        values = np.array([[row[name] or 0 for name in _SUM_COLUMNS] for row in graded], float)
        sums = np.zeros((2, period_count, len(_SUM_COLUMNS)))
        if graded:
            indices = [int(row["metric"]) for row in graded], [row["period"] for row in graded]
            np.add.at(sums, indices, values)
        self.all = dict(zip(_SUM_COLUMNS, sums.sum(axis=0).T, strict=True))
        self.metric = dict(zip(_SUM_COLUMNS, sums[1].T, strict=True))
        self.coil_counts = np.zeros(period_count, int)
        for row in rows:
            self.coil_counts[row["period"]] += row["coils"]

    def get_series(self, count_column: str, length_column: str = "inspected") -> _Series:
        return _Series(
            self.all[count_column], self.metric[count_column], self.metric[length_column]
        )

    def get_totals(self, periods: slice) -> dict[str, Any]:
        """Return the fields of `ProductionTotals` for the `periods`."""
        grade_counts = {grade: int(self.all[grade][periods].sum()) for grade in GRADES}
        coil_count = int(self.coil_counts[periods].sum())
        length, inspected, metric_defects = (
            float(self.metric[name][periods].sum()) for name in ("length", "inspected", "defects")
        )
        return grade_counts | {
            "coils": coil_count,
            "ungraded": coil_count - sum(grade_counts.values()),
            "length_km": round(length / 1000, 6),
            "inspected_km": round(inspected / 1000, 6),
            "coverage": inspected / length if length else None,
            "defects": int(self.all["defects"][periods].sum()),
            "defects_per_km": _compute_rate(metric_defects, inspected),
        }


def build_shift_report(
    store: Store,
    calendar: ShiftCalendar,
    since: TimeInput | None = None,
    until: TimeInput | None = None,
    interval: str | None = None,
    *,
    line: str | None = None,
    product: str | None = None,
    label: str | None = None,
) -> ShiftReport:
    """Return the report on `store`, with the periods of `calendar`.

    `since`, `until`, `interval`, `line`, `product` and `label` are as for `shift_report`.
    """
    start, end = calendar.resolve_range(since, until, datetime.now(UTC))
    selection = ReportSelection(start, end, line or None, product or None, label or None)
    with read_snapshot(store) as connection:
        first, last = shift_statistics.find_start_range(connection, selection) or (start, start)
        resolved_interval = choose_interval(interval, last - first)
        periods = calendar.list_periods(resolved_interval, first, last)
        starts = [period.start for period in periods]
        all_rows = shift_statistics.sum_coils(connection, selection, starts)
        simulated = bool(all_rows) and all(row["simulated"] for row in all_rows)
        unreleased = shift_statistics.list_unreleased_coils(
            connection, selection, simulated, _MAX_UNRELEASED_COUNT
        )
        alarms = shift_statistics.count_alarms(connection, selection)
    rows = [row for row in all_rows if bool(row["simulated"]) == simulated]
    periods = periods if rows else []
    sums = _PeriodSums(rows, len(periods))
    totals = ProductionTotals(**sums.get_totals(slice(None)))
    filters = {"line": line, "product": product, "class": label}

    def build_period(index: int, period: Period) -> ReportPeriod:
        return ReportPeriod(
            name=period.name,
            start=calendar.convert_to_local(max(period.start, start)),
            end=calendar.convert_to_local(min(period.end, end)),
            **sums.get_totals(slice(index, index + 1)),
        )

    return ShiftReport(
        since=calendar.convert_to_local(start),
        until=calendar.convert_to_local(end),
        timezone=str(calendar.zone or "/".join(dict.fromkeys(time.tzname))),
        interval=resolved_interval,
        filters={name: value for name, value in filters.items() if value},
        notices=_build_notices(all_rows, simulated, totals, label),
        totals=totals,
        periods=[build_period(index, period) for index, period in enumerate(periods)],
        pareto={
            dimension: _build_pareto(series)
            for dimension, series in _collect_series(rows, sums).items()
        },
        unreleased=[
            UnreleasedCoil(**{**row, "started": calendar.convert_to_local(row["started"])})
            for row in unreleased
        ],
        alarms=alarms,
    )


def _collect_series(
    rows: Sequence[JsonRow], sums: _PeriodSums
) -> dict[Dimension, dict[str, _Series]]:
    period_count = len(sums.coil_counts)
    classes: dict[str, _Series] = defaultdict(
        lambda: _Series(np.zeros(period_count), np.zeros(period_count), sums.metric["inspected"])
    )
    row_groups = defaultdict(list)
    products: dict[str, _Series] = defaultdict(lambda: _Series(*np.zeros((3, period_count))))
    for row in rows:
        if row["is_graded"]:
            row_groups[row["period"], bool(row["metric"])].append(row)
            series, period = products[row["product"] or _NO_PRODUCT], row["period"]
            series.defects[period] += row["defects"] or 0
            if row["metric"]:
                series.metric_defects[period] += row["defects"] or 0
                series.inspected_m[period] += row["inspected"]
    for (period, is_metric), group in row_groups.items():
        for label, count in shift_statistics.count_classes(group).items():
            classes[label].defects[period] += count
            classes[label].metric_defects[period] += count * is_metric

    def get_band_series(columns: Sequence[str]) -> dict[str, _Series]:
        step = 100 // len(columns)
        return {
            f"{index * step} to {(index + 1) * step} %": sums.get_series(name)
            for index, name in enumerate(columns)
            if products
        }

    return {
        "class": dict(sorted(classes.items())),
        "product": dict(sorted(products.items())),
        "face": {
            face: sums.get_series(face, f"inspected_{face}")
            for face in FACES
            if sums.all[f"inspected_{face}"].any() or sums.all[face].any()
        },
        "across": get_band_series(ACROSS_COLUMNS),
        "along": get_band_series(ALONG_COLUMNS),
    }


def _build_pareto(series_by_name: Mapping[str, _Series]) -> list[ParetoEntry]:
    counts = {name: int(series.defects.sum()) for name, series in series_by_name.items()}
    rates = {
        name: _compute_rate(series.metric_defects.sum(), series.inspected_m.sum())
        for name, series in series_by_name.items()
    }
    total_count, cumulative_count = sum(counts.values()) or 1, 0
    entries = []
    for name in sorted(counts, key=lambda name: (-(rates[name] or 0), -counts[name])):
        series = series_by_name[name]
        cumulative_count += counts[name]
        entry = ParetoEntry(
            name=name,
            defects=counts[name],
            inspected_km=round(series.inspected_m.sum() / 1000, 6),
            defects_per_km=rates[name],
            share=counts[name] / total_count,
            cumulative_share=cumulative_count / total_count,
            trend=list(
                map(_compute_rate, series.metric_defects.tolist(), series.inspected_m.tolist())
            ),
        )
        entries.append(entry)
    return entries


def _compute_rate(defect_count: float, inspected_m: float) -> float | None:
    return round(1000 * defect_count / inspected_m, 6) if inspected_m else None


def _build_notices(
    rows: Sequence[JsonRow], simulated: bool, totals: ProductionTotals, label: str | None
) -> list[str]:
    counts: Counter[str] = Counter()
    for row in rows:
        if bool(row["simulated"]) != simulated:
            counts["Simulated coils, which are left out"] += row["coils"]
        elif not row["is_graded"]:
            counts["Coils without a grade yet, which add no length or defects"] += row["coils"]
        elif not row["metric"]:
            counts["Coils measured in pixels, which add to no length or rate"] += row["coils"]
    notices = [f"{text}: {count:,}." for text, count in counts.items()]
    if simulated:
        notices.insert(0, "SIMULATED: every coil in this report is simulated strip.")
    if not rows:
        notices.append("No coil matches.")
    elif label and not totals.defects:
        notices.append(f"No defect has the class {label!r}.")
    return notices
