"""`shift_report`: production and defect rates over a range of time."""

from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path

from millsight.api.document_files import stage_document
from millsight.api.shift_statistics import build_shift_report
from millsight.core.errors import ConfigError
from millsight.core.shift_report import ShiftReport
from millsight.core.shifts import ShiftCalendar
from millsight.report.shift_page import write_shift_page
from millsight.report.shift_workbook import write_shift_workbook
from millsight.store.database import Store

_WRITERS = {".html": write_shift_page, ".xlsx": write_shift_workbook}


def shift_report(
    out: str | Path | None = None,
    *,
    since: str | date | datetime | None = None,
    until: str | date | datetime | None = None,
    shifts: str | Sequence[str] | None = None,
    timezone: str | None = None,
    interval: str | None = None,
    line: str | None = None,
    product: str | None = None,
    label: str | None = None,
    store: str | Path | None = None,
) -> ShiftReport:
    """Report coils and grades by shift, with a Pareto and trend of defects per km.

    Args:
        out: A directory for `shift-report.html` and `shift-report.xlsx`, or the path of one `.html`
            or `.xlsx` file. By default, none is written.
        since: The first production day, or a time. By default, the start of the shift that ran
            24 hours before `until`.
        until: The last production day, or a time, which is excluded. By default, now.
        shifts: The shifts' start times, each HH:MM or NAME=HH:MM. The first starts the production
            day. By default $MILLSIGHT_SHIFTS, or else "06:00,14:00,22:00".
        timezone: An IANA name, such as "Europe/Berlin". By default, this computer's zone.
        interval: "shift", "day", "week", "month" or "year". By default, one that suits the range.
        line: Count only the coils of this line.
        product: Count only the coils of this product.
        label: Count only the defects of this class.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
    """
    calendar = ShiftCalendar(shifts, timezone)
    paths = list_report_paths(Path(out)) if out else []
    with Store(store, create=False) as database:
        report = build_shift_report(
            database, calendar, since, until, interval, line=line, product=product, label=label
        )
    for path in paths:
        with stage_document(path) as staging_path:
            _WRITERS[path.suffix.lower()](staging_path, report)
    return report


def list_report_paths(out: Path) -> list[Path]:
    """Return the files that `shift_report` writes for `out`."""
    if out.suffix.lower() in _WRITERS:
        return [out]
    if out.suffix.lower() in (".pdf", ".csv", ".xls", ".json") and not out.is_dir():
        raise ConfigError(f"{out}: out must be a directory, or end in .html or .xlsx")
    return [out / f"shift-report{suffix}" for suffix in _WRITERS]
