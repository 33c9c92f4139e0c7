"""`millsight train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.options import DroppedColumns, HarmlessClasses, KeptColumns, LabelColumns
from millsight.cli.terminal import print_line, print_table, show_progress
from millsight.methods.registry import DEFAULT_MINUTES, METHODS


def train(
    data: Annotated[list[Path], Argument(help="Directories of labelled images, or tables.")],
    out: Annotated[Path, Option(help="The directory for the model bundle.")],
    method: Annotated[str | None, Option(help=f"One of: {', '.join(METHODS)}.")] = None,
    minutes: Annotated[
        float | None,
        Option(help="Wall-clock budget, export included.", show_default=f"{DEFAULT_MINUTES:g}"),
    ] = None,
    epochs: Annotated[
        float | None, Option(help="Stop by passes over the data. The result is reproducible.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the split and the training.")] = 0,
    start_from: Annotated[
        Path | None, Option(help="A bundle to train on from, or 'starter'.")
    ] = None,
    backbone_weights: Annotated[
        Path | None,
        Option(
            help="Initial weights: a bundle or 'starter', without its classes; "
            "a .safetensors file; or 'imagenet'."
        ),
    ] = None,
    harmless: HarmlessClasses = None,
    false_alarms: Annotated[
        float | None,
        Option(
            help="Fraction of clean images that may be other than ok.",
            show_default="0.02; 0.05 for anomaly models",
        ),
    ] = None,
    denoise: Annotated[
        bool, Option("--denoise", help="Remove impulse noise first, now and at inspection.")
    ] = False,
    test_share: Annotated[
        bool, Option("--test-share", help="Hold out a test split too: 70/15/15.")
    ] = False,
    resplit: Annotated[
        bool, Option("--resplit", help="Ignore the data's own split; cut 70/15/15.")
    ] = False,
    scale: Annotated[
        float | None, Option(help="Resize images by this.", show_default="from the defects' sizes")
    ] = None,
    background: Annotated[
        str | None,
        Option(help="Beside the strip: dark, bright or none.", show_default="dark"),
    ] = None,
    columns: Annotated[
        tuple[int, int] | None,
        Option(metavar="FIRST END", help="Inspect only from column FIRST up to column END."),
    ] = None,
    setting: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting of the method. Repeatable."),
    ] = None,
    label: LabelColumns = None,
    keep: KeptColumns = None,
    drop: DroppedColumns = None,
) -> None:
    """Train a model. Run the same command again to resume after an interruption."""
    from millsight.api.tasks import TASK_HANDLERS

    with show_progress() as progress:
        model = millsight.train(
            data,
            out,
            method=method,
            minutes=minutes,
            epochs=epochs,
            seed=seed,
            start_from=start_from,
            backbone_weights=backbone_weights,
            harmless=harmless or (),
            false_alarms=false_alarms,
            denoise=denoise,
            test_share=test_share,
            resplit=resplit,
            scale=scale,
            background=background,
            columns=columns,
            settings=dict(pair.partition("=")[::2] for pair in setting or ()),
            label=label or (),
            keep=keep or (),
            drop=drop or (),
            progress=progress,
        )
    if model is None:  # A further process of a distributed training.
        return
    for table in TASK_HANDLERS[model.task].build_training_tables(model):
        print_table(table)
    print_line(f"Trained in {model.bundle.manifest.training['minutes']:g} minutes.")
    print_line(f"Model: {out.resolve()}")
