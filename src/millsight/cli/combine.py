"""`millsight combine`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.terminal import print_line


def combine(
    detector: Annotated[Path, Argument(help="A detector's bundle, or 'starter'.")],
    anomaly: Annotated[Path, Argument(help="An anomaly model's bundle.")],
    out: Annotated[Path, Option(help="The directory for the bundle that holds both.")],
) -> None:
    """Put an anomaly model beside a detector, to report unknown kinds of defect too."""
    millsight.combine(detector, anomaly, out)
    print_line(f"Model: {out.resolve()}")
