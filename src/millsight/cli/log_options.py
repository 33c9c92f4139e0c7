"""`--log-level` and `--log-file`, which every command takes."""

import inspect
import logging
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

import millsight
from millsight.core.logging import LOG_BACKUP_COUNT, MAX_LOG_BYTES, LogLevel, configure_logging

logger = logging.getLogger(__name__)

_HELP_PANEL = "Logging"
_ANNOTATIONS = {
    "log_level": Annotated[
        LogLevel | None,
        Option(
            help="The lowest level that is logged.",
            show_default="warning; info with --log-file",
            rich_help_panel=_HELP_PANEL,
        ),
    ],
    "log_file": Annotated[
        Path | None,
        Option(
            help=f"Append the log to this file. It rotates at {MAX_LOG_BYTES // 2**20} MiB, "
            f"and {LOG_BACKUP_COUNT} older files are kept.",
            show_default="standard error",
            rich_help_panel=_HELP_PANEL,
        ),
    ],
}


def add_log_options(app: Typer) -> None:
    """Add the logging options to every command of `app` and of its groups."""
    for command in app.registered_commands:
        assert command.callback
        command.callback = _wrap_command(command.callback)
    for group in app.registered_groups:
        assert group.typer_instance
        add_log_options(group.typer_instance)


def _wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run_command(log_level: LogLevel | None, log_file: Path | None, **arguments: Any) -> None:
        configure_logging(log_level, log_file)
        # The arguments are omitted, since a store's URL may hold a password.
        logger.info("Millsight %s runs %s", millsight.__version__, command.__name__)
        command(**arguments)

    signature = inspect.signature(command)
    log_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _ANNOTATIONS.items()
    ]
    parameters = [*signature.parameters.values(), *log_parameters]
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = command.__annotations__ | _ANNOTATIONS
    return run_command
