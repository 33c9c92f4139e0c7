"""`millsight cut-plan`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, print_table


def cut_plan(
    coil: Annotated[str, Argument(help="A stored coil's name or key.")],
    min_length: Annotated[
        float, Option(help="The shortest piece, in metres; pixels for a coil without a scale.")
    ] = 0,
    margin: Annotated[
        float, Option(help="The distance between a piece and what it must exclude, likewise.")
    ] = 0,
    rules: Annotated[
        Path | None, Option(help="A TOML file of grading rules.", show_default="the coil's own")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A .csv file for the pieces, or a directory for cut-plan.csv.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    store: StorePath = None,
) -> None:
    """List the pieces of a stored coil that meet the rules, with the highest yield."""
    from millsight.report.piece_files import build_piece_table, describe_plan

    plan = millsight.cut_plan(
        coil, min_length=min_length, margin=margin, rules=rules, store=store, out=out
    )
    if as_json:
        print(json.dumps(plan.to_dict(), indent=2))
        return
    for text in (describe_plan(plan), *plan.notices):
        print_line(text)
    if plan.pieces:
        print_table(build_piece_table(plan))
