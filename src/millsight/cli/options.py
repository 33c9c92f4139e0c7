"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataPath = Annotated[Path, Argument(help="A directory of labelled images, or a table.")]
ModelPath = Annotated[Path | None, Option(help="A model bundle.", show_default="the starter")]
DeviceName = Annotated[
    str,
    Option(
        "--device",
        metavar="DEVICE",
        help="What runs the network: cpu, an Intel gpu or npu, or cuda. cuda:1 is the second.",
    ),
]
HarmlessClasses = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Report this class, but not as a defect. Repeatable."),
]
ClassMapEntries = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL=CLASS",
        help="Count this label as the model's class; or a TOML file of such pairs. Repeatable.",
    ),
]
JsonFlag = Annotated[
    bool, Option("--json", help="Print JSON, and write a page only if --out is given.")
]
SplitName = Annotated[
    str | None, Option(help="train, val, test or all.", show_default="test, else val, else all")
]
_TABLES = "Tables"
LabelColumns = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="The label's column, or its one-hot columns: A,B,C or 'Is_*' or 28-34.",
        rich_help_panel=_TABLES,
    ),
]
KeptColumns = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Use it, though it looks like a leak.", rich_help_panel=_TABLES),
]
DroppedColumns = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave it out.", rich_help_panel=_TABLES)
]
