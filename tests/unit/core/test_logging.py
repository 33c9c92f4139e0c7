import logging
import re

import pytest

from millsight.core.errors import OutputError
from millsight.core.logging import LOG_BACKUP_COUNT, TERMINAL_LOGGER_NAME, configure_logging

logger = logging.getLogger("millsight.example")


@pytest.fixture
def start_logging():
    """Like `configure_logging`, undone after the test."""
    handlers = []
    yield lambda *arguments: handlers.append(configure_logging(*arguments))
    logging.getLogger("millsight").setLevel(logging.NOTSET)
    for handler in handlers:
        logging.getLogger().removeHandler(handler)
        handler.close()


def test_configure_logging_file_gets_dated_lines_from_info_up(start_logging, tmp_path):
    start_logging(None, tmp_path / "logs" / "line.log")
    logger.debug("hidden")
    logger.info("coil %s", "Ä1")
    expected = r"\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d{4} INFO MainProcess millsight.example: coil Ä1\n"
    assert re.fullmatch(expected, (tmp_path / "logs" / "line.log").read_text("utf-8"))


def test_configure_logging_stderr_gets_warnings_but_no_printed_message(start_logging, capsys):
    start_logging(None, None)
    logger.info("hidden")
    logging.getLogger(TERMINAL_LOGGER_NAME).error("already printed")
    logger.warning("camera lost")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("camera lost")


def test_configure_logging_hostile_name_cannot_forge_a_record(start_logging, tmp_path, monkeypatch):
    # pytest would capture the surrogate, which its parallel workers cannot send.
    monkeypatch.setattr(logging.root, "handlers", [])
    start_logging("warning", tmp_path / "line.log")
    logger.warning("cannot read %s", "\x1b[2J\udce9\n2030 INFO released")
    first_line, second_line = (tmp_path / "line.log").read_text("utf-8").splitlines()
    assert first_line.endswith(r"\x1b[2J\udce9")
    assert second_line == "    2030 INFO released"


def test_configure_logging_full_file_rotates_and_drops_the_oldest(
    start_logging, tmp_path, monkeypatch
):
    monkeypatch.setattr("millsight.core.logging.MAX_LOG_BYTES", 100)
    start_logging("info", tmp_path / "line.log")
    for index in range(20):
        logger.info("record %d", index)
    assert len(list(tmp_path.iterdir())) == LOG_BACKUP_COUNT + 1
    assert (tmp_path / "line.log").read_text().endswith("record 19\n")


def test_configure_logging_unwritable_file_names_it(tmp_path):
    with pytest.raises(OutputError, match=f"cannot write the log file .*{tmp_path.name}"):
        configure_logging(None, tmp_path)
