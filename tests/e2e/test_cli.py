"""The `millsight` program: exit codes, messages, the log, and what it imports."""

import subprocess
import sys

import pytest
from support.common import read_result_records, run_cli, write_text_file
from support.tables import get_training_table

import millsight


def run_python(program, directory):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_inspect_unreadable_files_give_error_records_and_exit_code_1(photos, tmp_path):
    write_text_file(photos / "empty.jpg", "")
    write_text_file(photos / "text.PNG", "not an image")
    write_text_file(photos / "notes.txt", "not meant as one")
    process = run_cli("inspect", photos.name, "--out", "out", cwd=tmp_path)
    assert process.returncode == 1
    assert f"{photos.name}/empty.jpg: the file is empty" in process.stderr
    assert "Images: 1 defect, 1 review, 2 error, 1 ok." in process.stdout
    records = read_result_records(tmp_path / "out")
    assert {record["source"].partition("/")[2]: record["verdict"] for record in records} == {
        "clean.png": "ok",
        "empty.jpg": "error",
        "hole.png": "defect",
        "text.PNG": "error",
        "night/dark.png": "review",
    }
    assert [record.to_dict() for record in millsight.read_results(tmp_path / "out")] == records


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "nowhere", "--out", "o"], "nowhere: no such file"),
        (["evaluate", ".", "--model", "."], "not a model bundle"),
        (["train", ".", "--out", "o", "--minutes", "0"], "minutes must be above 0"),
    ],
)
def test_command_failure_prints_one_line_and_exit_code_2(arguments, message, tmp_path):
    process = run_cli(*arguments, cwd=tmp_path)
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert line.startswith("error: ") and message in line


def test_log_file_gets_the_error_and_at_debug_level_its_traceback(tmp_path):
    options = ["--log-file", "logs/run.log", "--log-level", "debug"]
    process = run_cli("inspect", ".", "--out", "o", "--model", ".", *options, cwd=tmp_path)
    log = (tmp_path / "logs" / "run.log").read_text("utf-8")
    assert "Traceback" not in process.stderr
    assert "runs inspect" in log and "Traceback" in log
    assert " ERROR " in log.splitlines()[-1] and "not a model bundle" in log.splitlines()[-1]


def test_train_table_prints_validation_and_the_report_path(tmp_path, tmp_path_factory):
    settings = ["--set", "rounds=20", "--set", "repeats=1", "--set", "folds=2"]
    table_path = get_training_table(tmp_path_factory)
    process = run_cli("train", table_path, "--out", tmp_path / "model", *settings)
    assert process.returncode == 0, process.stderr
    assert "accuracy lost when shuffled" in process.stdout
    assert str(tmp_path / "model-report" / "training.html") in process.stderr


def test_inspect_images_imports_no_module_of_another_command(photos):
    program = f"""
import sys
from millsight.cli.main import app
app(["inspect", "{photos.name}", "--out", "out"], standalone_mode=False)
unused = "torch sqlalchemy fastapi millsight.tabular millsight.datasets.loader millsight.training"
print([name for name in unused.split() if name in sys.modules])
"""
    process = run_python(program, photos.parent)
    assert process.stdout.splitlines()[-1:] == ["[]"], process.stderr


def test_demo_needs_no_torch_no_network_and_no_telemetry(tmp_path):
    program = """
import sys
def refuse_network(event, arguments):
    assert not event.startswith(("socket.connect", "socket.getaddr", "os.fork")), event
sys.addaudithook(refuse_network)
import millsight
print(*sorted(millsight.demo("out").verdicts))
print([name for name in ("torch", "onnx", "openvino_telemetry") if sys.modules.get(name)])
"""
    process = run_python(program, tmp_path)
    assert process.stdout.splitlines() == ["defect ok review", "[]"], process.stderr
    assert "simulated strip" in (tmp_path / "out" / "report.html").read_text("utf-8")
