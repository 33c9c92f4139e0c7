"""`millsight compare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import millsight
from millsight.cli.options import DataPath, JsonFlag, SplitName
from millsight.cli.terminal import print_line, print_table, show_progress

_DEFAULT_OUT = Path("millsight-comparison")


def compare(
    data: DataPath,
    model: Annotated[list[Path], Option(help="A bundle, or 'starter'. Give two or more.")],
    split: SplitName = None,
    out: Annotated[
        Path | None,
        Option(help="The directory for comparison.html.", show_default=str(_DEFAULT_OUT)),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score several models on the same data, and say which differences are more than noise."""
    from millsight.api.compare import COMPARISON_PAGE
    from millsight.report.comparison import build_comparison_tables

    out = out or (None if as_json else _DEFAULT_OUT)
    with show_progress() as progress:
        comparison = millsight.compare(data, model, split=split, out=out, progress=progress)
    if as_json or out is None:
        print(json.dumps(comparison, indent=1))
        return
    for conclusion in comparison["conclusions"]:
        print_line(conclusion)
    for table in build_comparison_tables(comparison).values():
        print_table(table)
    for warning in comparison["warnings"]:
        print_line(warning)
    print_line(f"Plots, curves and disagreements: {(out / COMPARISON_PAGE).resolve()}")
