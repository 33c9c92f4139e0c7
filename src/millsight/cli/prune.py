"""`millsight prune`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, report_message


def prune(
    store: StorePath = None,
    record_days: Annotated[
        float | None,
        Option(help="Delete the coils, parts, uploads and cleared alarms older than this."),
    ] = None,
    output_days: Annotated[
        float | None, Option(help="Delete the coil directories older than this.")
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(help="A line's output directory. Repeatable.", show_default="those on this PC"),
    ] = None,
    line: Annotated[str | None, Option(help="Delete only what belongs to this line.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
) -> None:
    """Delete old records and coil directories. Held coils are never deleted."""
    result = millsight.prune(
        store=store,
        record_days=record_days,
        output_days=output_days,
        out=out or (),
        line=line,
        dry_run=dry_run,
    )
    counts = result.records | ({"coil directories": result.directory_count} if output_days else {})
    contents = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    print_line(f"{'Would delete' if dry_run else 'Deleted'}: {contents}")
    if result.held_count:
        print_line(f"Kept, since held or not graded: coils {result.held_count:,}")
    if result.protected_count:
        print_line(
            "Kept for a review, a recent decision or a run that may extend them: "
            f"coils {result.protected_count:,}"
        )
    for error in result.errors:
        report_message(f"error: {error}", logging.ERROR)
    if result.errors:
        raise Exit(1)
