import pytest
from support.common import REAL_DATA, needs_real_data

import millsight

pytestmark = needs_real_data


@pytest.mark.parametrize(
    ("name", "format_name", "splits", "classes"),
    [
        ("neu-det", "Pascal VOC", {"train": 1200, "test": 300}, 6),
        ("cr7-det", "YOLO", {"train": 1252, "test": 415}, 7),
        ("magnetic-tile", "class folders with masks", {"train": 699, "test": 340}, 5),
    ],
)
def test_check_public_dataset_gives_its_format_and_counts(name, format_name, splits, classes):
    description = millsight.check(REAL_DATA / name)
    left_out = sum(problem["left_out"] for problem in description["problems"])
    assert (description["format"], len(description["classes"])) == (format_name, classes)
    assert description["splits"].keys() == splits.keys()
    assert description["pictures"] + left_out == sum(splits.values())
    assert left_out < 10


def test_evaluate_starter_on_neu_det_keeps_its_accuracy(starter):
    metrics = millsight.evaluate(REAL_DATA / "neu-det", starter)
    assert (metrics["split"], metrics["pictures"]) == ("test", 300)
    assert metrics["map50"] > 0.72
    assert metrics["located_share"] > 0.93
