"""The tutorials' commands run, and print what the tutorials show."""

import re
import shlex
import subprocess
import sys

import pytest
from support.manual import CODE_BLOCK, DOCS

# Installation commands are not run, nor are `serve` and `commission`, which do not exit.
COMMAND = re.compile(r"^(?:millsight (?!serve|commission)|python ).*$", re.M)


def run_command(command, directory):
    program, *arguments = shlex.split(command)
    module = ["-m", program] if program == "millsight" else []
    process = subprocess.run(
        [sys.executable, *module, *arguments],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    assert process.returncode == 0, process.stdout
    return process.stdout.replace("\\", "/")


def assert_output_matches(actual, expected):
    """Each expected line starts a line, in order. `...` and numbers are wildcards."""
    actual_lines = iter(actual.splitlines())
    for line in expected.splitlines():
        pattern = re.escape(line).replace(r"\.\.\.", ".*")
        pattern = re.sub(r"\d+(\\\.\d+)?", r"[\\d.,]+", pattern)
        is_printed = line == "..." or any(re.match(pattern, text) for text in actual_lines)
        assert is_printed, f"{line!r} is not in:\n{actual}"


@pytest.mark.parametrize("page", sorted(DOCS.glob("getting-started/*.md")), ids=lambda p: p.stem)
def test_tutorial_commands_print_documented_output(page, tmp_path, monkeypatch):
    """A block with a title is saved under that name. A `text` block is the expected output."""
    monkeypatch.delenv("MILLSIGHT_STORE", raising=False)
    blocks, output = CODE_BLOCK.findall(page.read_text("utf-8")), ""
    assert "text" in [language for language, _, _ in blocks]
    for language, title, code in blocks:
        if title:
            (tmp_path / title).write_text(code, "utf-8")
        elif language == "sh":
            output = "".join(run_command(command, tmp_path) for command in COMMAND.findall(code))
        elif language == "text":
            assert_output_matches(output, code)
