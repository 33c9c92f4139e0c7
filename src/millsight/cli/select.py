"""`millsight select`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.terminal import print_line, report_message, show_progress


def select(
    frames: Annotated[Path, Argument(help="A directory of frames.")],
    count: Annotated[int, Option(help="How many frames to choose.")] = 50,
    model: Annotated[
        Path | None, Option(help="A model of this line.", show_default="by appearance alone")
    ] = None,
    labelled: Annotated[
        Path | None, Option(metavar="DATA", help="Frames that are labelled already.")
    ] = None,
    out: Annotated[Path | None, Option(help="Copy the chosen frames to this directory.")] = None,
    seed: Annotated[int, Option(help="Seeds the random draws.")] = 0,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with each frame's reason and score.")
    ] = False,
) -> None:
    """Print the frames that are most worth labelling next."""
    with show_progress() as progress:
        selected = millsight.select(
            frames, count, model=model, labelled=labelled, out=out, seed=seed, progress=progress
        )
    if as_json:
        print(json.dumps([vars(entry) for entry in selected], default=Path.as_posix, indent=1))
    else:
        for entry in selected:
            print_line(str(entry.path))
    if len(selected) < count:
        report_message(f"There are only {len(selected)} distinct, unlabelled frames with metal.")
