import errno
import os
from pathlib import Path

import pytest
from support.common import read_directory_files

from millsight.core.errors import OutputError
from millsight.core.output import open_output_directory


def commit_files(root, files):
    with open_output_directory(root, "job") as directory:
        for name, text in files.items():
            directory.get_staging_path(name).write_text(text)
        directory.commit(last="index")


@pytest.mark.parametrize("move_count", range(4))
def test_commit_interrupted_keeps_files_that_index_names(tmp_path, monkeypatch, move_count):
    commit_files(tmp_path, {"index": "old", "old": "1"})
    real_replace, allowed = Path.replace, iter(range(move_count))

    def replace(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return real_replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        commit_files(tmp_path, {"index": "new", "new": "2"})
    assert (tmp_path / (tmp_path / "index").read_text()).exists()
    commit_files(tmp_path, {"index": "last", "last": "3"})
    assert read_directory_files(tmp_path) == {"index": b"last", "last": b"3"}


def test_open_output_directory_already_locked_raises(tmp_path):
    with open_output_directory(tmp_path, "job"), pytest.raises(OutputError, match="another"):
        commit_files(tmp_path, {"index": ""})


@pytest.mark.parametrize("locked_name", ["index", "a", "b", "outdated"])
def test_commit_with_locked_file_restores_all_files(tmp_path, monkeypatch, locked_name):
    commit_files(tmp_path, dict.fromkeys(["index", "a", "b", "outdated"], "old"))
    expected, new_files = (
        read_directory_files(tmp_path),
        dict.fromkeys(["index", "a", "added", "b"], "new"),
    )

    def deny_locked_file(function):
        def wrapper(*paths, **options):
            if tmp_path / locked_name in map(Path, paths):
                raise PermissionError(errno.EACCES, "Access is denied")
            return function(*paths, **options)

        return wrapper

    with monkeypatch.context() as patch, pytest.raises(OutputError, match=f"{locked_name}: Access"):
        patch.setattr(os, "replace", deny_locked_file(os.replace))
        patch.setattr(os, "unlink", deny_locked_file(os.unlink))
        commit_files(tmp_path, new_files)
    assert read_directory_files(tmp_path) == expected
    commit_files(tmp_path, new_files)
    assert read_directory_files(tmp_path) == dict.fromkeys(new_files, b"new")
