"""`millsight backup`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, report_message

if TYPE_CHECKING:
    from millsight.operations.backup_manifest import BackupManifest


def backup(
    out: Annotated[
        Path, Option(help="A new or empty directory. {time} in it stands for the time in UTC.")
    ],
    store: StorePath = None,
    config: Annotated[
        list[Path] | None,
        Option(help="A settings file, besides those of this PC's lines. Repeatable."),
    ] = None,
    models: Annotated[
        Path | None,
        Option(help="The station's directory of models.", show_default="beside the store"),
    ] = None,
) -> None:
    """Back up the store with its models and settings, consistently even while lines write."""
    result = millsight.backup(out, store=store, config=config or (), models=models)
    print_line(f"Backed up {result.manifest.store} to {result.directory}")
    print_manifest(result.manifest)
    if not result.manifest.is_complete:
        raise Exit(1)


def print_manifest(manifest: "BackupManifest") -> None:
    """Print what the backup of `manifest` holds, and what it lacks."""
    counts = {name: manifest.row_counts.get(name, 0) for name in ("coils", "defects", "parts")}
    counts |= {"models": len(manifest.model_ids), "settings files": len(manifest.settings)}
    contents = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    print_line(f"  {contents}; {manifest.byte_count / 1e6:,.1f} MB")
    for warning in manifest.warnings:
        report_message(f"warning: {warning}", logging.WARNING)
