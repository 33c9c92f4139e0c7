"""`millsight line`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.long_running import LogProgress, create_stop_event
from millsight.cli.options import DeviceName
from millsight.cli.terminal import print_line

StorePath = Annotated[
    str | None,
    Option(
        help="A SQLite file or a postgresql:// URL.",
        show_default="$MILLSIGHT_STORE, or millsight.db",
    ),
]
_MAX_PRINTED_COILS = 5


def line(
    source: Annotated[
        str,
        Argument(
            help="A directory of frames, a TIFF, a video, a GenTL producer (.cti) or 'simulator'."
        ),
    ],
    out: Annotated[Path, Option(help="The directory that gets a directory for each coil.")],
    config: Annotated[
        Path | None,
        Option(help="A line.toml, which describes the cameras, coils, rules and receivers."),
    ] = None,
    model: Annotated[
        Path | None,
        Option(
            help="A model bundle, or 'starter'. Promotions do not replace it.",
            show_default="the store's promoted model; or the starter, which then holds every coil",
        ),
    ] = None,
    store: StorePath = None,
    follow: Annotated[
        bool,
        Option("--follow", help="Wait for new frames until stopped, whatever wait_seconds is."),
    ] = False,
    device: DeviceName = "cpu",
) -> None:
    """Inspect running strip, and grade each coil. Ctrl+C stops it, and the same command resumes.

    For discrete parts, each with a verdict of its own, use `millsight parts`.
    """
    summary = millsight.line(
        source,
        out,
        config=config,
        model=model,
        store=store,
        follow=follow,
        device=device,
        stop=create_stop_event(),
        progress=LogProgress(),
    )
    coils_with_directories = list(zip(summary.coils, summary.folders, strict=True))
    for coil, directory in coils_with_directories[-_MAX_PRINTED_COILS:]:
        print_coil(coil, directory)
    if summary.megapixels:
        rate = summary.megapixels / max(summary.seconds, 1e-3)
        print_line(f"Inspected {summary.megapixels:,.0f} megapixels, at {rate:,.0f} a second.")
    if summary.undelivered:
        print_line(f"Signals that wait for the next start: {summary.undelivered:,}.")
    print_line(f"Store: {summary.store}")


def print_coil(coil: "millsight.Coil", directory: Path | None) -> None:
    """Print the grade of `coil` with its reasons, and the path of its report in `directory`."""
    from millsight.core.coil_metadata import format_metadata
    from millsight.core.coils import format_length, get_units
    from millsight.report.coil_files import describe_coil

    print_line(describe_coil(coil))
    if coil.metadata:
        print_line(
            "  " + ", ".join(f"{title}: {text}" for title, text in format_metadata(coil.metadata))
        )
    if grading := coil.grading:
        for reason in grading.reasons:
            print_line(f"  {reason.grade}: {reason.text}")
        unit = get_units(coil.metric)["across"]
        for series in grading.periodic:
            rolls = f": fits {', '.join(series.rolls)}" if series.rolls else ""
            print_line(f"  {series.label} repeats every {series.pitch:,g} {unit}{rolls}")
        if grading.grade != "release" and grading.cut:
            start = format_length(grading.cut.start, coil.metric)
            end = format_length(grading.cut.end, coil.metric)
            print_line(f"  longest good length: from {start} to {end}")
    if directory:
        print_line(f"  report: {(directory / 'report.html').resolve()}")
