"""`millsight doctor`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line

_DEFAULT_CONFIG = Path("line.toml")


def doctor(
    source: Annotated[
        str | None,
        Argument(help="The line's source.", show_default="simulated strip, and no camera check"),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A line.toml.", show_default="line.toml, if there is one")
    ] = None,
    model: Annotated[
        Path | None, Option(help="A model bundle, or 'starter'.", show_default="the promoted one")
    ] = None,
    store: StorePath = None,
    out: Annotated[Path | None, Option(help="The line's output directory.")] = None,
    seconds: Annotated[float, Option(help="How long the rate is measured. 0 skips that.")] = 10,
    speed_m_per_min: Annotated[
        float | None,
        Option(help="The top speed that the PC must hold.", show_default="that in line.toml"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check the PC, cameras, store and receivers, and measure the rate that the PC can hold."""
    report = millsight.doctor(
        source,
        config=config or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.is_file() else None),
        model=model,
        store=store,
        out=out,
        seconds=seconds,
        speed_m_per_min=speed_m_per_min,
    )
    if as_json:
        print(json.dumps(report.to_dict(), indent=1))
    else:
        width = max(len(check.subject) for check in report.checks)
        for check in report.checks:
            print_line(f"{check.status:<8} {check.subject:<{width}}  {check.text}")
    if report.status == "failed":
        raise Exit(1)
