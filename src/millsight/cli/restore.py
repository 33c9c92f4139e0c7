"""`millsight restore`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import millsight
from millsight.cli.backup import print_manifest
from millsight.cli.line import StorePath
from millsight.cli.terminal import print_line, report_message


def restore(
    backup: Annotated[Path, Argument(help="A directory that `millsight backup` wrote.")],
    store: StorePath = None,
    models: Annotated[
        Path | None, Option(help="The directory for the models.", show_default="beside the store")
    ] = None,
    settings: Annotated[
        Path | None, Option(help="The directory for the settings.", show_default="beside the store")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Verify the backup's checksums, and restore nothing.")
    ] = False,
) -> None:
    """Restore a backup into a new SQLite file or an empty PostgreSQL database."""
    result = millsight.restore(backup, store=store, models=models, settings=settings, check=check)
    subject = f"backup of {result.manifest.time:%Y-%m-%d %H:%M:%S} UTC"
    print_line(
        f"The {subject} is intact." if check else f"Restored the {subject} to {result.store}"
    )
    print_manifest(result.manifest)
    for path in result.models.values():
        print_line(f"  model: {path}")
    for path, original_path in result.settings.items():
        print_line(f"  settings: {path} (was {original_path})")
    for path in result.skipped:
        report_message(f"warning: {path} differs from the backup's, and was kept", logging.WARNING)
