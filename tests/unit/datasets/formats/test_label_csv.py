import pytest
from support.common import write_text_file
from support.labels import load_issue_text, save_test_image

from millsight.core.errors import DataError
from millsight.datasets.loader import load_dataset


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate("abc"):
        save_test_image(tmp_path / f"{name}.png", seed)
    return tmp_path


def load_labels(root, text=None):
    if text:
        write_text_file(root / "labels.csv", text)
    return {sample.path.stem: sample.labels for sample in load_dataset(root).samples}


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.png,Oil spot\nb.png,pit\nb.png,Oil spot\nc.png,good",
        'Image labels\n\nFile Name;Class\na;Oil spot\n\nb;"pit; Oil spot"\nc;',
        "image\tlabel\tcoil\na.png\tOil spot\t1\nb.png\tpit|Oil spot\t1\nc.png\t0\t0",
        'a.png,Oil spot\nb.png,"pit,Oil spot"\nc.png,OK',
        "\ufeffimage,pit,Oil spot\na.png,0,1\nb.png,1,1\nc.png,0,0",
        "id,camera,defective,pit,Oil spot,good\na,0,1,,x,no\nb,1,1,TRUE,x,no\nc,1,0,,,yes",
    ],
)
def test_read_annotations_any_dialect_gives_same_labels(root, text):
    assert load_labels(root, text) == {"a": ("Oil spot",), "b": ("pit", "Oil spot"), "c": ()}


@pytest.mark.parametrize("text", ["image,label\na,1\nb,0", "image,ok\na,0\nb,1"])
def test_read_annotations_binary_label_gives_unnamed_class(root, text):
    assert load_labels(root, text) == {"a": ("defect",), "b": ()}


def test_read_annotations_empty_label_beside_clean_label_is_unlabelled(root):
    assert load_labels(root, "image,label\na,pit\nb,\nc,good") == {"a": ("pit",), "c": ()}


def test_read_annotations_class_number_zero_is_not_clean(root):
    assert load_labels(root, "image,label\na,0\nb,1 2") == {"a": ("0",), "b": ("1", "2")}
    assert "the label 0 is read as a class" in load_issue_text(root)


def test_read_annotations_damaged_flag_excludes_image(root):
    assert load_labels(root, "image,pit\n" + "a,1\n" * 10 + "b,?\n") == {"a": ("pit",)}
    assert "line 12: pit is '?'" in load_issue_text(root)


def test_load_dataset_boxes_and_labels_are_mixed(root):
    write_text_file(root / "boxes.csv", "image,class,x1,y1,x2,y2\na,pit,1,2,8,9\nb,dent,,,,")
    write_text_file(root / "labels.csv", "image,label\na,pit\nc,pit")
    samples = load_dataset(root).samples
    actual = [(sample.labels, sample.is_image_level) for sample in samples]
    assert actual == [(("pit",), False), (("dent",), True), (("pit",), True)]


def test_load_dataset_image_without_box_takes_class_of_its_directory(tmp_path):
    for seed, name in enumerate(["pit/a", "pit/b", "good/c", "inbox/d"]):
        save_test_image(tmp_path / f"{name}.png", seed)
    write_text_file(tmp_path / "boxes.csv", "image,class,x1,y1,x2,y2\na,pit,1,2,8,9")
    assert load_labels(tmp_path) == {"a": ("pit",), "b": ("pit",), "c": ()}


def test_load_dataset_unlabelled_directory_names_commission(root):
    with pytest.raises(DataError, match="millsight commission"):
        load_dataset(root)
