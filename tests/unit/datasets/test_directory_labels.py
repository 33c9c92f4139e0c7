import pytest

from millsight.datasets.directory_labels import label_directories

CLEAN = "(clean)"


@pytest.mark.parametrize(
    "expected",
    [
        {"rust": "rust", "OK": CLEAN},
        {"train/good/coil17": CLEAN, "train/bad/pit/images": "pit"},
        {"normal/scratch": "scratch", "bright/scratch": "scratch"},
        {"normal/good": CLEAN, "normal/Kratzer": "Kratzer"},
        {"normal/Kratzer": "Kratzer", "Kratzer": "Kratzer", "normal": CLEAN},
        {"good/camera1": CLEAN, "Kratzer/camera1": "Kratzer"},
        {"test/images": None},
    ],
)
def test_label_directories_nested_names_give_class_or_clean(expected):
    labels = label_directories([tuple(path.split("/")) for path in expected])
    assert [
        CLEAN if labels[tuple(path.split("/"))].is_clean else labels[tuple(path.split("/"))].name
        for path in expected
    ] == list(expected.values())
