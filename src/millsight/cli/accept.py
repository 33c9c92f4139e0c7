"""`millsight accept`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import millsight
from millsight.cli.options import ClassMapEntries, JsonFlag
from millsight.cli.terminal import print_line, print_table, show_progress

EXIT_NOT_ACCEPTED = 1
_DEFAULT_OUT = Path("millsight-acceptance")
_FRAMES, _LIST = "Labelled frames", "A defect list"


def accept(
    data: Annotated[
        Path, Argument(help="A directory of labelled frames, or a defect list as CSV or XLSX.")
    ],
    limits: Annotated[Path | None, Option(help="A TOML file of the agreed limits.")] = None,
    out: Annotated[
        Path | None, Option(help="The directory for the protocol.", show_default=str(_DEFAULT_OUT))
    ] = None,
    class_map: ClassMapEntries = None,
    as_json: JsonFlag = False,
    model: Annotated[
        Path | None,
        Option(help="A model bundle.", show_default="the starter", rich_help_panel=_FRAMES),
    ] = None,
    config: Annotated[
        Path | None,
        Option(help="A line.toml, for the pixel size and the camera.", rich_help_panel=_FRAMES),
    ] = None,
    camera: Annotated[
        str | None,
        Option(help="The frames' camera, if the line has several.", rich_help_panel=_FRAMES),
    ] = None,
    consecutive: Annotated[
        bool,
        Option(
            "--consecutive",
            help="Each directory holds the consecutive frames of one coil.",
            rich_help_panel=_FRAMES,
        ),
    ] = False,
    split: Annotated[
        str | None,
        Option(
            help="train, val, test or all.",
            show_default="test, else val, else all",
            rich_help_panel=_FRAMES,
        ),
    ] = None,
    device: Annotated[
        str | None,
        Option(help="What runs the network.", show_default="cpu", rich_help_panel=_FRAMES),
    ] = None,
    coil: Annotated[
        str | None,
        Option(
            help="A stored coil's name or key.",
            show_default="the list's column 'coil'",
            rich_help_panel=_LIST,
        ),
    ] = None,
    store: Annotated[
        str | None,
        Option(
            help="A SQLite file or a postgresql:// URL.",
            show_default="$MILLSIGHT_STORE, or millsight.db",
            rich_help_panel=_LIST,
        ),
    ] = None,
    section: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="FROM TO",
            help="The metres that the inspector examined.",
            show_default="the whole coil",
            rich_help_panel=_LIST,
        ),
    ] = None,
    from_tail: Annotated[
        bool,
        Option("--from-tail", help="Positions count from the coil's tail.", rich_help_panel=_LIST),
    ] = False,
) -> None:
    """Test a line against agreed limits, and write a protocol to sign. Exit with 0 if it passes."""
    out = out or (None if as_json else _DEFAULT_OUT)
    with show_progress() as progress:
        result = millsight.accept(
            data,
            limits,
            out=out,
            class_map=class_map,
            model=model,
            config=config,
            camera=camera,
            consecutive=consecutive,
            split=split,
            device=device,
            coil=coil,
            store=store,
            section=section,
            from_tail=from_tail,
            progress=progress,
        )
    if as_json or out is None:
        print(json.dumps(result, indent=1))
    else:
        from millsight.report import acceptance

        for table in acceptance.build_class_tables(result).values():
            print_table(table)
        print_table(acceptance.build_criteria_table(result))
        for line in (*acceptance.list_remarks(result), acceptance.HEADLINES[result["result"]]):
            print_line(line)
        print_line(f"Protocol: {(out / acceptance.PROTOCOL_PAGE).resolve()}")
    if result["result"] != "pass":
        raise Exit(EXIT_NOT_ACCEPTED)
