"""`millsight parts`."""

import gc
import time
from pathlib import Path
from typing import Annotated

from typer import Option

import millsight
from millsight.cli.line import StorePath
from millsight.cli.long_running import LogProgress, create_stop_event
from millsight.cli.options import DeviceName
from millsight.cli.terminal import print_line
from millsight.core.config_files import read_toml
from millsight.core.errors import ConfigError

_STOP_POLL_SECONDS = 0.2


def parts(
    config: Annotated[
        Path,
        Option(help="A parts.toml, with the views, the deadline and the protocols."),
    ],
    model: Annotated[
        Path | None,
        Option(
            help="A model bundle, or 'starter'. Promotions do not replace it.",
            show_default="the store's promoted model",
        ),
    ] = None,
    store: StorePath = None,
    device: DeviceName = "cpu",
) -> None:
    """Inspect discrete parts: answer each trigger from a PLC with pass or reject, until Ctrl+C."""
    if not {"http", "mqtt", "opcua"} & read_toml(config).keys():
        raise ConfigError(f"{config}: add an [http], [mqtt] or [opcua] table, to take triggers")
    stop, progress = create_stop_event(), LogProgress()
    with millsight.parts(
        config, model=model, store=store, device=device, progress=progress
    ) as cell:
        gc.freeze()  # A full collection of the start-up's objects would outlast a deadline.
        for address in cell.addresses:
            print_line(f"Taking triggers at {address}")
        print_line(f"Store: {cell.store_name}")
        while not stop.is_set():
            time.sleep(_STOP_POLL_SECONDS)  # On Windows, a signal does not interrupt a wait.
    print_line(f"Parts: {cell.get_status().describe_counts()}.")
