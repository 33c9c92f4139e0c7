from pathlib import Path

import pytest
from support.common import make_sample

from millsight.datasets.checks import find_weak_data
from millsight.datasets.types import Dataset


def check_dataset(class_counts, clean_count=20, box_side=20, scale=1.0, group=None):
    samples = [make_sample(digest=f"clean{index}") for index in range(clean_count)]
    samples += [
        make_sample([(0, 0, box_side, box_side)], [name], f"{name}{index}", group)
        for name, count in class_counts.items()
        for index in range(count)
    ]
    dataset = Dataset(Path("data"), "YOLO", list(class_counts), samples)
    return [issue.message for issue in find_weak_data(dataset, scale)]


def test_find_weak_data_sufficient_dataset_has_no_issue():
    assert check_dataset({"pit": 10, "scratch": 10}) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"clean_count": 0}, "no image is clean"),
        ({"class_counts": {"pit": 3}}, "the class pit has only 3 images"),
        ({"group": "coil"}, "10 images, from 1 parts or coils"),
        ({"box_side": 6, "scale": 0.5}, "Train with --scale 0.7"),
        ({"box_side": 2}, "higher resolution"),
    ],
)
def test_find_weak_data_each_weakness_gives_one_issue(options, expected):
    (message,) = check_dataset(**{"class_counts": {"pit": 10}} | options)
    assert expected in message


@pytest.mark.parametrize(
    ("first", "second", "is_reported"),
    [
        ("scratch", "scrach", True),
        ("scratch", "scartch", True),
        ("pit", "pits", True),
        ("roll mark", "roll-mark", True),
        ("oil spot", "oil spott", True),
        ("type a", "type b", False),
        ("class 11", "class 12", False),
        ("water spot", "oil spot", False),
        ("crease", "crazing", False),
        ("scratch", "patch", False),
    ],
)
def test_find_weak_data_similar_class_names_are_reported(first, second, is_reported):
    assert len(check_dataset({first: 10, second: 10})) == is_reported
