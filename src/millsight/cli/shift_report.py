"""`millsight shift-report`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, print_table

_DEFAULT_DIRECTORY = Path("shift-report")
_MAX_PRINTED_CLASSES = 5


def shift_report(
    since: Annotated[
        str | None,
        Option(
            help="The first production day, or a time: 2027-01-31 or 2027-01-31T14:00.",
            show_default="the shift 24 hours before --until",
        ),
    ] = None,
    until: Annotated[
        str | None, Option(help="The last production day, or a time.", show_default="now")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            help="A directory for the page and the workbook, or one .html or .xlsx file.",
            show_default=str(_DEFAULT_DIRECTORY),
        ),
    ] = None,
    shifts: Annotated[
        str | None,
        Option(
            help="The shifts' start times, each HH:MM or NAME=HH:MM. The first starts the day.",
            show_default="$MILLSIGHT_SHIFTS, or 06:00,14:00,22:00",
        ),
    ] = None,
    timezone: Annotated[
        str | None, Option(help="Such as Europe/Berlin.", show_default="this computer's")
    ] = None,
    interval: Annotated[
        str | None, Option(help="shift, day, week, month or year.", show_default="by the range")
    ] = None,
    line: Annotated[str | None, Option(help="Count only this line's coils.")] = None,
    product: Annotated[str | None, Option(help="Count only this product's coils.")] = None,
    label: Annotated[
        str | None, Option(metavar="CLASS", help="Count only this class's defects.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, and write files only if --out is given.")
    ] = False,
    store: StorePath = None,
) -> None:
    """Report coils and grades by shift, with a Pareto and trend of defects per km."""
    from millsight.api.shift_report import list_report_paths
    from millsight.report.shift_page import build_period_table, format_rate

    report = millsight.shift_report(
        out if as_json else out or _DEFAULT_DIRECTORY,
        since=since,
        until=until,
        shifts=shifts,
        timezone=timezone,
        interval=interval,
        line=line,
        product=product,
        label=label,
        store=store,
    )
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
        return
    for text in (report.describe_range(), *report.notices):
        print_line(text)
    if report.periods:
        print_table(build_period_table(report))
    for entry in report.pareto["class"][:_MAX_PRINTED_CLASSES]:
        rate = format_rate(entry.defects_per_km)
        print_line(f"Class {entry.name}: {rate} per km, {entry.defects:,} in all")
    for path in list_report_paths(out or _DEFAULT_DIRECTORY):
        print_line(f"Wrote {path.resolve()}")
