"""`millsight export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.terminal import print_line


def export(
    model: Annotated[Path, Argument(help="A model bundle, or 'starter'.")],
    out: Annotated[
        Path | None,
        Option(help="The .onnx file, or a directory for it.", show_default="MODEL.onnx"),
    ] = None,
) -> None:
    """Write a model as one ONNX file, which runs without Millsight."""
    description = millsight.export(model, out)
    for key in ("inputs", "outputs"):
        print_line(f"{key.capitalize()}:")
        for name, tensor in description[key].items():
            shape = ", ".join(map(str, tensor["shape"]))
            print_line(f"  {name}, {tensor['type']} ({shape}): {tensor['description']}")
    print_line("It leaves out:")
    for text in description["omitted"]:
        print_line(f"  {text}")
    print_line(f"Model: {Path(description['path']).resolve()}")
