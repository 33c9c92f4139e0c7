"""`millsight check`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from millsight.cli.options import DataPath, DroppedColumns, JsonFlag, KeptColumns, LabelColumns
from millsight.cli.terminal import print_line, print_table

_DEFAULT_OUT = Path("millsight-check")


def check(
    data: DataPath,
    out: Annotated[
        Path | None, Option(help="The directory for check.html.", show_default=str(_DEFAULT_OUT))
    ] = None,
    as_json: JsonFlag = False,
    label: LabelColumns = None,
    keep: KeptColumns = None,
    drop: DroppedColumns = None,
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from millsight.api.check import CHECK_PAGE, run_dataset_check
    from millsight.api.task_types import ColumnOptions

    columns = ColumnOptions(label or (), keep or (), drop or ())
    if as_json:
        print(json.dumps(run_dataset_check(data, out, columns).to_dict(), indent=1))
        return
    out = out or _DEFAULT_OUT
    result = run_dataset_check(data, out, columns)
    for line in result.summary_lines:
        print_line(line)
    for table in result.tables:
        print_table(table)
    for line in result.issue_lines or ["No problems found."]:
        print_line(line)
    print_line(f"Full report: {(out / CHECK_PAGE).resolve()}")
