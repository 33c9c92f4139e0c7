"""What `inspect` does to the files that are already in its output directory."""

import errno
import os

import pytest
from support.common import read_directory_files, write_text_file

import millsight
from millsight.core.errors import OutputError


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_inspect_again_deletes_only_its_outdated_files(starter, photos, output_directory):
    write_text_file(output_directory / "notes.txt", "user's file")
    millsight.inspect(photos, output_directory, model=starter)
    millsight.inspect(photos / "clean.png", output_directory, model=starter, report=False)
    names = set(read_directory_files(output_directory))
    assert names == {"notes.txt", "results.jsonl", "defects.csv"}


@pytest.mark.parametrize("name", ["report.html", "defects.csv"])
def test_inspect_foreign_or_edited_file_is_refused(starter, photos, output_directory, name):
    millsight.inspect(photos, output_directory, model=starter, report=False)
    write_text_file(output_directory / name, "user's file")
    expected = read_directory_files(output_directory)
    with pytest.raises(OutputError, match=name):
        millsight.inspect(photos, output_directory, model=starter)
    assert read_directory_files(output_directory) == expected


def test_inspect_again_keeps_corrected_prelabels(starter, photos, output_directory):
    options = {"model": starter, "report": False}
    millsight.inspect(photos, output_directory, export=["yolo"], **options)
    prelabels = output_directory / "prelabels-yolo"
    corrected = write_text_file(prelabels / "labels" / "clean.txt", "0 .5 .5 .1 .1")
    with pytest.raises(OutputError, match="clean.txt"):
        millsight.inspect(photos, output_directory, export=["yolo"], **options)
    millsight.inspect(photos, output_directory, **options)
    assert corrected.read_text() == "0 .5 .5 .1 .1"
    assert (prelabels / "images" / "clean.png").exists()


def test_inspect_full_disk_keeps_previous_results(starter, photos, output_directory, monkeypatch):
    def raise_no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    millsight.inspect(photos, output_directory, model=starter, report=False)
    expected = read_directory_files(output_directory)
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(OutputError, match="No space left"):
        millsight.inspect(photos / "clean.png", output_directory, model=starter, report=False)
    assert read_directory_files(output_directory) == expected


def test_defects_csv_begins_with_byte_order_mark(starter, photos, output_directory):
    millsight.inspect(photos, output_directory, model=starter, report=False)
    assert (output_directory / "defects.csv").read_bytes().startswith(b"\xef\xbb\xbfsource,")
