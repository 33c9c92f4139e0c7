"""`millsight demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import millsight
from millsight.cli.inspect import print_summary
from millsight.cli.line import print_coil
from millsight.cli.terminal import print_line


def demo(
    out: Annotated[Path, Option(help="The directory for images and results.")] = Path(
        "millsight-demo"
    ),
) -> None:
    """Inspect simulated strip with the starter model. Needs no network."""
    from millsight.api.demo import DEMO_COIL_NAME
    from millsight.streaming.coil_finalizer import find_coil_directory

    print_line("Inspecting simulated strip, not real steel, with the starter model.")
    print_summary(millsight.demo(out), out)
    coil = millsight.regrade(DEMO_COIL_NAME, store=out)
    print_coil(coil, find_coil_directory(coil, out))
