"""The program's log: dated lines on standard error, or in a rotating file."""

import logging
from pathlib import Path
from typing import Literal

from millsight.core.errors import OutputError

LogLevel = Literal["debug", "info", "warning", "error"]

TERMINAL_LOGGER_NAME = "millsight.terminal"
"""The logger for copies of messages that are already printed. Only a log file receives them."""
MAX_LOG_BYTES = 10 * 2**20
LOG_BACKUP_COUNT = 5
_LINE_FORMAT = "%(asctime)s %(levelname)s %(processName)s %(name)s: %(message)s"
_DATE_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def escape_control_characters(text: str, allowed: str = "") -> str:
    """Return `text` with each unprintable character that is not in `allowed` as an escape."""
    return "".join(
        character if character.isprintable() or character in allowed else ascii(character)[1:-1]
        for character in text
    )


class _LogFormatter(logging.Formatter):
    """Indents continuation lines, so that a file name can neither forge nor hide a record."""

    def format(self, record: logging.LogRecord) -> str:
        text = escape_control_characters(super().format(record), allowed="\n")
        return text.replace("\n", "\n    ")


def configure_logging(level: LogLevel | None, log_file: Path | None) -> logging.Handler:
    """Add a handler to the root logger, and return it.

    Args:
        level: The lowest level of Millsight's own records. None means "info" with a
            `log_file`, else "warning". Other libraries log from "warning" up.
        log_file: The file to append to, which rotates at `MAX_LOG_BYTES` and keeps
            `LOG_BACKUP_COUNT` older files. None means standard error.

    Raises:
        OutputError: If `log_file` cannot be opened.
    """
    handler: logging.Handler
    if log_file is None:
        handler = logging.StreamHandler()
        handler.addFilter(lambda record: record.name != TERMINAL_LOGGER_NAME)
    else:
        handler = _open_log_file(log_file)
    level_name = (level or ("info" if log_file else "warning")).upper()
    handler.setLevel(level_name)
    handler.setFormatter(_LogFormatter(_LINE_FORMAT, _DATE_FORMAT))
    logging.getLogger().addHandler(handler)
    logging.getLogger("millsight").setLevel(level_name)
    return handler


def _open_log_file(path: Path) -> logging.Handler:
    from logging.handlers import RotatingFileHandler  # Imports sockets and pickle.

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return RotatingFileHandler(
            path, maxBytes=MAX_LOG_BYTES, backupCount=LOG_BACKUP_COUNT, encoding="utf-8"
        )
    except OSError as error:
        raise OutputError(f"cannot write the log file {path}: {error.strerror}") from error
