"""Printing messages, tables and progress."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from millsight.core.logging import TERMINAL_LOGGER_NAME, escape_control_characters
from millsight.core.progress import Progress

if TYPE_CHECKING:
    import rich.progress

    from millsight.report.formatting import TextTable

logger = logging.getLogger(TERMINAL_LOGGER_NAME)

_LINE_INTERVAL_SECONDS = 20
_REDIRECTED_WIDTH = 200


def print_line(text: str, to_stderr: bool = False) -> None:
    """Print `text` with its control characters escaped, on standard error if `to_stderr`.

    The line is not logged, so it may hold a secret such as a token.
    """
    print(escape_control_characters(text), file=sys.stderr if to_stderr else sys.stdout, flush=True)


def report_message(text: str, level: int = logging.INFO) -> None:
    """Print `text` on standard error, and copy it to the log file at `level`."""
    print_line(text, to_stderr=True)
    logger.log(level, "%s", text)


def print_table(content: "TextTable") -> None:
    """Print `content` on standard output, with all columns but the first aligned right."""
    from rich import box, console, table, text

    rich_table = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(content.header):
        rich_table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in content.rows:
        rich_table.add_row(*(text.Text(escape_control_characters(cell)) for cell in row))
    console.Console(width=None if sys.stdout.isatty() else _REDIRECTED_WIDTH).print(rich_table)


class _LineProgress(Progress):
    """Progress as occasional lines, for redirected output."""

    def __init__(self) -> None:
        self._start_time = self._last_print_time = time.monotonic()

    def say(self, message: str) -> None:
        report_message(message)

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        if seconds_left is None:
            elapsed_seconds = time.monotonic() - self._start_time
            seconds_left = elapsed_seconds * (1 - share) / max(share, 1e-9)
        minutes, seconds = divmod(round(seconds_left), 60)
        self._render(share, f"{share:4.0%}  {minutes}:{seconds:02} left  {status}")

    def _render(self, fraction: float, line: str) -> None:
        if time.monotonic() - self._last_print_time > _LINE_INTERVAL_SECONDS:
            self._last_print_time = time.monotonic()
            self.say(line)


class _BarProgress(_LineProgress):
    """Progress as a bar, for a terminal."""

    def __init__(self, bar: "rich.progress.Progress") -> None:
        super().__init__()
        self._bar = bar
        self._task_id = bar.add_task("starting", total=1)

    def _render(self, fraction: float, line: str) -> None:
        self._bar.update(self._task_id, completed=fraction, description=line)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `Progress` that shows a bar on a terminal, and occasional lines elsewhere."""
    if not sys.stderr.isatty():
        yield _LineProgress()
        return
    from rich import console, progress

    columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
    stderr = console.Console(stderr=True)
    with progress.Progress(*columns, console=stderr, transient=True, refresh_per_second=2) as bar:
        yield _BarProgress(bar)
