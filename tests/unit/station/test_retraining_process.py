import json
from types import SimpleNamespace

import pytest

from millsight.station.retraining_process import RetrainingProcess, RetrainingState


def load_status(directory, content):
    (directory / "retraining.json").write_text(content)
    return RetrainingProcess(None, SimpleNamespace(directory=directory), []).status


@pytest.mark.parametrize(
    ("stored_state", "expected"),
    [
        ("running", (RetrainingState.STOPPED, True)),
        ("stopped", (RetrainingState.STOPPED, False)),
        ("failed", (RetrainingState.FAILED, False)),
        ("done", (RetrainingState.DONE, False)),
    ],
)
def test_status_after_restart_is_interrupted_only_if_it_was_running(
    tmp_path, stored_state, expected
):
    content = {"state": stored_state, "start_time": "2026-03-01T10:00Z", "message": "epoch 1"}
    status = load_status(tmp_path, json.dumps(content))
    assert (status.state, status.is_interrupted) == expected


def test_status_damaged_file_is_ignored(tmp_path):
    assert load_status(tmp_path, '{"state": "run') is None
