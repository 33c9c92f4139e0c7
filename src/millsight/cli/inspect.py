"""`millsight inspect`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import millsight
from millsight.cli.options import DeviceName, HarmlessClasses, ModelPath
from millsight.cli.terminal import print_line, report_message, show_progress

EXIT_SOME_UNREADABLE = 1
_VERDICT_ORDER = ("defect", "review", "error", "ok")
_UNIT_TITLES = {"pictures": "Images", "rows": "Rows"}


def inspect(
    paths: Annotated[
        list[Path], Argument(help="Images or tables, or directories of them.", readable=False)
    ],
    out: Annotated[Path, Option(help="The directory for the results.")],
    model: ModelPath = None,
    min_score: Annotated[
        float | None, Option(help="A score from 0 to 1 that replaces every class's threshold.")
    ] = None,
    harmless: HarmlessClasses = None,
    export: Annotated[
        list[str] | None,
        Option(metavar="FORMAT", help="Also write pre-labels: coco, yolo or labelme."),
    ] = None,
    measure: Annotated[
        bool, Option("--measure", help="Add each defect's geometry and brightness to defects.csv.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work on the Ray cluster at HOST:PORT.")
    ] = None,
    screen: Annotated[bool, Option(help="Skip the clean tiles of large images.")] = True,
    bits: Annotated[
        int | None, Option(help="The depth of 16-bit images.", show_default="as in training")
    ] = None,
    report: Annotated[bool, Option(help="Write report.html.")] = True,
    device: DeviceName = "cpu",
) -> None:
    """Find defects in images, or classify the rows of a table of measurements."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Unused, and slow to import.
    with show_progress() as progress:
        summary = millsight.inspect(
            paths,
            out,
            model=millsight.load(
                model, harmless=harmless or (), screen=screen, bits=bits, device=device
            ),
            min_score=min_score,
            report=report,
            measure=measure,
            ray=ray,
            export=export or (),
            progress=progress,
        )
    print_summary(summary, out)
    if summary.verdicts["error"]:
        raise Exit(EXIT_SOME_UNREADABLE)


def print_summary(summary: "millsight.Summary", output_directory: Path) -> None:
    """Print the totals in `summary`, and where in `output_directory` the results are."""
    for record in summary.first_errors:
        report_message(f"error: {record.source}: {record.reason}", logging.ERROR)
    counts = ", ".join(f"{summary.verdicts[verdict]:,} {verdict}" for verdict in _VERDICT_ORDER)
    print_line(f"{_UNIT_TITLES[summary.unit]}: {counts}.")
    if summary.defects:
        defects = ", ".join(f"{name} ({count:,})" for name, count in summary.defects.most_common())
        print_line(f"Found: {defects}.")
    if summary.other_files:
        print_line(f"Files skipped because they are not images: {summary.other_files:,}.")
    if summary.report:
        print_line(f"Report: {summary.report.resolve()}")
    else:
        print_line(f"Results: {output_directory.resolve()}")
