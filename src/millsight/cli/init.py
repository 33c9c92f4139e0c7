"""`millsight init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.terminal import print_line


def init(
    directory: Annotated[Path, Argument(help="Where the files go, and the services run.")] = Path(),
    name: Annotated[str, Option(help="The line's name.")] = "line",
    source: Annotated[
        str | None, Option(help="The line's source.", show_default="frames, in DIRECTORY")
    ] = None,
    model: Annotated[
        Path | None, Option(help="The line's model bundle.", show_default="the promoted one")
    ] = None,
    store: Annotated[
        str | None,
        Option(
            help="A SQLite file, or a postgresql:// URL without a password.",
            show_default="millsight.db, in DIRECTORY",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The line's output directory.", show_default="coils, in DIRECTORY")
    ] = None,
    pixel_mm: Annotated[float | None, Option(help="A pixel's size across the strip.")] = None,
) -> None:
    """Write a commented line.toml, and service definitions for systemd and Windows."""
    paths = millsight.init(
        directory, name=name, source=source, model=model, store=store, out=out, pixel_mm=pixel_mm
    )
    for path in paths:
        print_line(f"Wrote {path}")
    if not any(path.name == "line.toml" for path in paths):
        print_line("Kept the existing line.toml. The station's service must name the same store.")
    print_line("Edit line.toml, and check it with: millsight doctor SOURCE --config line.toml")
    print_line("Each service definition begins with the commands that install it.")
