import signal

import pytest

import millsight
from millsight.cli import line as line_command


def test_line_command_on_sigbreak_sets_stop(tmp_path, monkeypatch):
    handlers = {}
    monkeypatch.setattr(signal, "SIGBREAK", 21, raising=False)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)

    def run_until_signal(*_, stop, **__):
        handlers[signal.SIGBREAK](signal.SIGBREAK, None)
        raise SystemExit(stop.is_set())

    monkeypatch.setattr(millsight, "line", run_until_signal)
    with pytest.raises(SystemExit, match="True"):
        line_command.line("simulator", tmp_path)
