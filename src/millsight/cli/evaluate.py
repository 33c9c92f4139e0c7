"""`millsight evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import millsight
from millsight.cli.options import (
    ClassMapEntries,
    DataPath,
    DeviceName,
    JsonFlag,
    LabelColumns,
    ModelPath,
    SplitName,
)
from millsight.cli.terminal import print_line, print_table

_DEFAULT_OUT = Path("millsight-evaluation")


def evaluate(
    data: DataPath,
    model: ModelPath = None,
    split: SplitName = None,
    out: Annotated[
        Path | None,
        Option(help="The directory for evaluation.html.", show_default=str(_DEFAULT_OUT)),
    ] = None,
    as_json: JsonFlag = False,
    label: LabelColumns = None,
    class_map: ClassMapEntries = None,
    device: DeviceName = "cpu",
) -> None:
    """Measure a model on labelled images, or on a labelled table."""
    from millsight.api.evaluate import EVALUATION_PAGE
    from millsight.api.tasks import TASK_HANDLERS

    out = out or (None if as_json else _DEFAULT_OUT)
    metrics = millsight.evaluate(
        data, model, split=split, out=out, label=label or (), class_map=class_map, device=device
    )
    if as_json or out is None:
        print(json.dumps(metrics, indent=1))
        return
    summary_lines, tables = TASK_HANDLERS[metrics["task"]].format_metrics(metrics)
    for line in summary_lines:
        print_line(line)
    for table in tables:
        print_table(table)
    for warning in metrics["warnings"]:
        print_line(warning)
    print_line(f"Confusion matrix, worst mistakes and more: {(out / EVALUATION_PAGE).resolve()}")
