import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support.common import read_result_records, run_cli


def test_wheel_holds_all_that_inspection_needs(photos, tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    print_location = [sys.executable, "-c", "import millsight; print(millsight.__file__)"]
    assert subprocess.check_output(print_location, text=True, **options).startswith(str(tmp_path))
    assert run_cli("inspect", photos, "--out", "out", **options).returncode == 0
    assert len(read_result_records(tmp_path / "out")) == 3
