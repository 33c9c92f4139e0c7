import json
import logging
import os
import textwrap

import pytest
from support.common import write_text_file

from millsight.core.child_process import ChildProcess


@pytest.fixture
def start_child(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def start(code):
        header = """
            import logging
            from millsight.core.child_process import ParentConnection
            print("printed by an import", end="", flush=True)
            parent = ParentConnection()
        """
        write_text_file(tmp_path / "child.py", textwrap.dedent(header) + textwrap.dedent(code))
        return ChildProcess("child")

    return start


def test_read_messages_child_also_prints_yields_only_messages(start_child):
    child = start_child("print('{}')\nparent.send_message(parent.read_message().decode().strip())")
    child.send_message('{"value": 1}')
    assert list(map(json.loads, child.read_messages())) == [{"value": 1}]
    assert child.wait_for_exit() == 0


def test_read_messages_child_logs_forwards_records_at_parent_level(start_child, caplog):
    caplog.set_level(logging.INFO, "millsight")
    child = start_child("""
        logger = logging.getLogger("millsight.example")
        logger.debug("hidden")
        try:
            1 / 0
        except ZeroDivisionError:
            logger.info("%d %%", 5, exc_info=True)
    """)
    assert (list(child.read_messages()), child.wait_for_exit()) == ([], 0)
    assert caplog.record_tuples == [("millsight.example", logging.INFO, "5 %")]
    assert "ZeroDivisionError" in caplog.text
