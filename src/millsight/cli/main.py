"""The `millsight` program."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

import millsight
from millsight.cli import (
    accept,
    accounts,
    alarms,
    backup,
    calibrate,
    certificate,
    check,
    combine,
    commission,
    compare,
    cut_plan,
    demo,
    doctor,
    evaluate,
    export,
    init,
    inspect,
    line,
    parts,
    prune,
    regrade,
    restore,
    select,
    serve,
    shift_report,
    train,
)
from millsight.cli.log_options import add_log_options
from millsight.cli.terminal import report_message
from millsight.core.errors import MillsightError
from millsight.core.logging import TERMINAL_LOGGER_NAME

logger = logging.getLogger(__name__)

EXIT_FAILURE = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    inspect.inspect,
    check.check,
    train.train,
    evaluate.evaluate,
    compare.compare,
    combine.combine,
    line.line,
    regrade.regrade,
    alarms.alarms,
    serve.serve,
    commission.commission,
    select.select,
    calibrate.calibrate,
    accept.accept,
    export.export,
    parts.parts,
    certificate.certificate,
    cut_plan.cut_plan,
    shift_report.shift_report,
    init.init,
    doctor.doctor,
    backup.backup,
    restore.restore,
    prune.prune,
):
    app.command()(command)
app.add_typer(accounts.users_app, name="users")
app.add_typer(accounts.tokens_app, name="tokens")
add_log_options(app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"millsight {millsight.__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Surface inspection for steel strip and metal parts."""


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    # The default has the collector sweep the imports again and again, for a tenth of start-up.
    gc.set_threshold(100_000)
    # Work is spread by image. These libraries' own thread pools would only get in its way.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Error records give the cause.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="millsight")
    except (MillsightError, OSError) as error:
        logger.debug("the command failed", exc_info=True)
        summary, *details = str(error).split("\n  ")
        for text in (f"error: {summary}", *(f"  {detail}" for detail in details)):
            report_message(text, logging.ERROR)
        sys.exit(EXIT_FAILURE)
    except Exception:
        # The interpreter prints the traceback; this copies it to the log file.
        logging.getLogger(TERMINAL_LOGGER_NAME).exception("the command crashed")
        raise
    finally:
        gc.freeze()  # Saves the final garbage collection at exit.
