import csv
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from support.common import run_cli, write_text_file
from support.line import (
    assert_defects_at,
    make_frames,
    read_table_rows,
    run_line,
    write_frames,
)
from support.servers import WebhookServer, wait_until

import millsight
from millsight import MillsightError
from millsight.store.database import Store
from millsight.store.schema import line as tables

COIL_NAME = "=coil 7"
HOLES = [(100 + 40 * index, 300 + 700 * index) for index in range(4)]
LENIENT_RULES = 'other_classes = "release"\n[[rule]]\nname = "few"\nmore_than = 5\nper_m = 10'


@pytest.fixture(scope="module")
def line_directory(tmp_path_factory):
    """The working directory after `line` has run on a coil with one hole. The frames are gone."""
    directory = tmp_path_factory.mktemp("line")
    write_frames(directory / COIL_NAME, make_frames(1024, [(100, 500)]))
    write_text_file(directory / "line.toml", "pixel_mm = 0.25\nwait_seconds = 0")
    write_text_file(directory / "lenient.toml", LENIENT_RULES)
    options = "--out out --config line.toml --model starter --log-file line.log".split()
    process = run_cli("line", COIL_NAME, *options, cwd=directory)
    assert process.returncode == 0, process.stderr
    shutil.rmtree(directory / COIL_NAME)
    return directory


@contextmanager
def start_command(directory, config_text):
    write_text_file(directory / "line.toml", config_text)
    arguments = "line frames --out out --config line.toml --store store.db --model starter".split()
    command = [sys.executable, "-m", "millsight", *arguments]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_coil_json(directory):
    return json.loads((directory / "out" / COIL_NAME / "coil.json").read_text())


def test_line_command_writes_coil_json(line_directory):
    record = read_coil_json(line_directory)
    assert (record["grade"], record["length"]) == ("hold", 0.256)
    assert record["defects"][0]["box"][1] == pytest.approx(483, abs=10)


def test_line_command_writes_csv_with_escaped_formula(line_directory):
    with (line_directory / "out" / COIL_NAME / "defects.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert row["coil"] == f"'{COIL_NAME}"
    assert float(row["along_from_m"]) == read_coil_json(line_directory)["defects"][0]["along"][0]


def test_line_command_log_file_has_worker_records(line_directory):
    log_lines = (line_directory / "line.log").read_text().splitlines()
    assert [text for text in log_lines if "Child-" in text and "camera_worker" in text]


def test_regrade_command_without_save_keeps_stored_grade(line_directory):
    process = run_cli("regrade", COIL_NAME, "--rules", "lenient.toml", cwd=line_directory)
    assert ": release." in process.stdout
    assert read_table_rows(line_directory / "millsight.db", tables.coils)[0].grade == "hold"


def test_regrade_unknown_class_raises(line_directory):
    with pytest.raises(MillsightError, match="'holez', which the model does not have"):
        millsight.regrade(COIL_NAME, {"accepted_classes": ["holez"]}, store=line_directory)


def test_regrade_with_save_keeps_first_grade(line_directory, tmp_path):
    store = shutil.copytree(line_directory, tmp_path / "copy") / "millsight.db"
    millsight.regrade(COIL_NAME, line_directory / "lenient.toml", store=store, save=True)
    (row,) = read_table_rows(store, tables.coils)
    assert (row.first_grade, row.grade) == ("hold", "release")


def test_line_command_killed_resumes_with_every_defect_once(starter, tmp_path):
    frames, store = make_frames(2560, HOLES), Store(tmp_path / "store.db")
    # The kill comes while the second hole waits to be merged with the next window.
    write_frames(tmp_path / "frames", frames[:4])
    with WebhookServer() as webhook:
        table = f"[webhook]\nurl = '{webhook.url}'\nsend = ['defect', 'grade']"
        with start_command(tmp_path, f"wait_seconds = inf\n{table}") as process:
            wait_until(lambda: webhook.received)
            (worker,) = psutil.Process(process.pid).children()
        rows_before = read_table_rows(store, tables.defects)
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        write_frames(tmp_path / "frames", frames[4:], start=4)
        settings = {"url": webhook.url, "send": ["defect", "grade"]}
        summary = run_line(tmp_path / "frames", tmp_path, starter, webhook=settings)
    (coil,) = summary.coils
    assert_defects_at(coil, HOLES)
    assert read_table_rows(store, tables.defects)[: len(rows_before)] == rows_before
    assert summary.megapixels == pytest.approx(1536 * 416 / 1e6)
    assert len({message["id"] for message in webhook.received}) == len(coil.defects) + 1


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_line_command_full_disk_exits_with_cause_and_loses_no_defect(starter, tmp_path):
    frames, store = make_frames(2560, HOLES), Store(tmp_path / "store.db")
    write_frames(tmp_path / "frames", frames[:4])
    with start_command(tmp_path, "wait_seconds = 60\n[store]\npatience_seconds = 0.5") as process:
        wait_until(lambda: read_table_rows(store, tables.defects))
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        write_frames(tmp_path / "frames", frames[4:], start=4)
        error_output = process.stderr.read()
        assert process.wait() == 2
    assert "error: the store" in error_output
    assert "Traceback" not in error_output
    (coil,) = run_line(tmp_path / "frames", tmp_path, starter).coils
    assert_defects_at(coil, HOLES)
    assert coil.coverage == 1
