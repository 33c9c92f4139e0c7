"""`millsight calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.terminal import print_line, show_progress
from millsight.core.errors import ConfigError


def calibrate(
    model: Annotated[Path, Argument(help="An image model's bundle, or 'starter'.")],
    data: Annotated[Path, Argument(help="A directory of labelled images, with clean ones.")],
    out: Annotated[Path, Option(help="The directory for the new bundle.")],
    false_alarms: Annotated[
        float | None,
        Option(
            help="Fraction of clean images that may be other than ok.",
            show_default="as in training",
        ),
    ] = None,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="CLASS=SCORE", help="Set a class's threshold by hand. Repeatable."),
    ] = None,
) -> None:
    """Fit or set a model's thresholds, and save it as a new model."""
    thresholds = dict(map(_parse_threshold, threshold or ()))
    with show_progress() as progress:
        millsight.calibrate(
            model, data, out, false_alarms=false_alarms, thresholds=thresholds, progress=progress
        )
    print_line(f"Model: {out.resolve()}")


def _parse_threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value.replace(",", "."))
    except ValueError:
        raise ConfigError(f"--threshold {text}: expected CLASS=SCORE, such as pit=0.4") from None
