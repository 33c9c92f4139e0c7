"""`millsight certificate`."""

import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, report_message


def certificate(
    coil: Annotated[str, Argument(help="A stored coil's name or key.")],
    out: Annotated[
        Path, Option(help="A .pdf file, or a directory for certificate-COIL.pdf.")
    ] = Path("."),
    issuer: Annotated[
        str | None,
        Option(help="The mill's name.", show_default="$MILLSIGHT_ISSUER, or the line's name"),
    ] = None,
    timezone: Annotated[
        str | None, Option(help="Such as Europe/Berlin.", show_default="this computer's")
    ] = None,
    font: Annotated[
        Path | None,
        Option(
            help="A TrueType file to embed for scripts other than Latin, Greek and Cyrillic.",
            show_default="$MILLSIGHT_FONT",
        ),
    ] = None,
    store: StorePath = None,
) -> None:
    """Write a stored coil's certificate for the customer, as a PDF."""
    from millsight.api.certificate import ISSUER_VARIABLE

    result = millsight.certificate(
        coil, out, issuer=issuer, timezone=timezone, font=font, store=store
    )
    if not (issuer or os.environ.get(ISSUER_VARIABLE)):
        report_message("warning: without --issuer, the line's name is the issuer", logging.WARNING)
    for warning in result.warnings:
        report_message(f"warning: {warning}", logging.WARNING)
    print_line(f"Coil {coil}. {result.headline}. Pages: {result.page_count:,}.")
    print_line(f"Wrote {result.path.resolve()}")
