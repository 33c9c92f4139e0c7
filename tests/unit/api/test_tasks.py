from typing import get_args

import pytest
from support.common import write_text_file

from millsight.api.task_types import ColumnOptions
from millsight.api.tasks import TASK_HANDLERS, detect_task_handler
from millsight.runtime.manifest import Task


def test_task_handlers_cover_every_task():
    assert set(TASK_HANDLERS) == set(get_args(Task))


@pytest.mark.parametrize(
    ("files", "expected_task"),
    [
        ({"faults.csv": "a,label"}, "table"),
        ({"faults.csv": "a,label", "1.png": ""}, "detection"),
        ({"notes.md": ""}, "detection"),
    ],
)
def test_detect_task_handler_directory_is_a_table_only_without_images(
    files, expected_task, tmp_path
):
    for name, content in files.items():
        write_text_file(tmp_path / name, content)
    assert detect_task_handler(tmp_path, ColumnOptions()) is TASK_HANDLERS[expected_task]


def test_detect_task_handler_severstal_csv_labels_images(tmp_path):
    path = write_text_file(tmp_path / "train.csv", "ImageId,ClassId,EncodedPixels")
    assert detect_task_handler(path, ColumnOptions()) is TASK_HANDLERS["detection"]


def test_detect_task_handler_column_option_means_a_table(tmp_path):
    assert detect_task_handler(tmp_path, ColumnOptions(label=["a"])) is TASK_HANDLERS["table"]
