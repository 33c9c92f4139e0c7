import json
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support.common import make_strip_image, save_image

import millsight
from millsight.api import process_executor
from millsight.api.process_executor import choose_process_count, inspect_in_processes


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(process_executor, "count_allowed_cores", lambda: 16)
    monkeypatch.setattr(process_executor, "get_available_memory", lambda: 2**36)


def test_inspect_in_processes_mixed_files_give_same_json_as_threads(tmp_path):
    for index in range(36):
        pixels = make_strip_image(index, defect="hole" if index % 3 else None)[0]
        if index % 7 == 6:  # An underexposed 12-bit frame needs the job's bit depth.
            pixels = pixels.astype(np.uint16) * (1 if index == 20 else 16)
        save_image(pixels // (50 if index == 4 else 1), tmp_path / f"{index:02}.png")
    (tmp_path / "05.png").write_bytes(b"not an image")
    paths = sorted(map(str, tmp_path.iterdir()))
    model = millsight.load(harmless=["hole"])
    child_processes = set(psutil.Process().children())

    expected = [record.to_dict() for record in model.inspect_many(paths, min_score=0.2)]
    actual = [record.to_dict() for record in inspect_in_processes(model, paths, 0.2, 2)]

    assert {record["verdict"] for record in expected} >= {"defect", "review", "error"}
    assert json.dumps(actual) == json.dumps(expected)
    assert set(psutil.Process().children()) <= child_processes


def test_inspect_in_processes_worker_exit_raises_error_with_file(starter, monkeypatch):
    monkeypatch.setattr(process_executor, "_WORKER_MODULE", "this")
    with pytest.raises(millsight.MillsightError, match="ended with code 0 on the files from a.png"):
        list(inspect_in_processes(starter, ["a.png"], None, 1))


def test_choose_process_count_large_job_uses_every_core(starter, many_cores):
    assert choose_process_count(starter, 5000) == 16
    assert choose_process_count(starter, 500) == 0


def test_choose_process_count_two_cores_uses_threads(starter, monkeypatch):
    monkeypatch.setenv("MILLSIGHT_CORES", "2")
    assert choose_process_count(starter, 10**6) == 0


def test_choose_process_count_little_memory_uses_fewer_processes(starter, many_cores, monkeypatch):
    monkeypatch.setattr(process_executor, "get_available_memory", lambda: 3 * 2**30)
    assert 3 <= choose_process_count(starter, 5000) < 8


def test_choose_process_count_deleted_bundle_uses_threads(starter, many_cores, tmp_path):
    model = starter.with_options()
    model.bundle = replace(starter.bundle, directory=tmp_path / "deleted")
    assert choose_process_count(model, 5000) == 0
