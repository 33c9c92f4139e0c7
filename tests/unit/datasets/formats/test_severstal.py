import numpy as np
import pytest
from support.common import save_image, write_text_file
from support.labels import load_issue_text, load_objects, load_samples, save_test_image

HEADER = "ImageId,ClassId,EncodedPixels"


def test_read_annotations_two_classes_keep_separate_masks(tmp_path):
    save_test_image(tmp_path / "a.png")
    write_text_file(tmp_path / "t.csv", f"{HEADER}\na.png,1,41 2 83 1\na.png,2,82 1\n")
    masks = load_samples(tmp_path)["a"].read_class_masks()
    assert np.argwhere(masks["1"]).tolist() == [[0, 1], [1, 1], [2, 2]]
    assert np.argwhere(masks["2"]).tolist() == [[1, 2]]


def test_read_annotations_spreadsheet_export_gives_boxes_and_clean_images(tmp_path):
    save_test_image(tmp_path / "a.png")
    save_test_image(tmp_path / "b.png", 1)
    text = "\ufeffDefects, May\n\nIMAGE ID;ClassId;EncodedPixels\n;;\na.png;3.0;41 2\n"
    write_text_file(tmp_path / "t.csv", text)
    assert load_objects(tmp_path) == {"a": [("3", (1, 0, 2, 2))], "b": []}
    assert "1 images it omits count as clean" in load_issue_text(tmp_path)


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (range(0, 40, 2), range(40)),
        ([*range(9), *range(10, 16)], range(16)),
        (range(30, 40), range(30, 40)),
    ],
    ids=["whole", "head", "tail"],
)
def test_read_annotations_unlisted_images_are_clean_only_where_table_covers(
    tmp_path, listed, expected
):
    for index in range(40):
        save_image(np.full((4, 4), 100 + index, np.uint8), tmp_path / f"{index}.png")
    write_text_file(tmp_path / "t.csv", "\n".join([HEADER, *(f"{i}.png,1,1 2" for i in listed)]))
    assert list(map(int, load_samples(tmp_path))) == list(expected)


def test_read_annotations_two_tables_for_one_directory_keep_both_defects(tmp_path):
    for seed, stem in enumerate("ab"):
        save_test_image(tmp_path / "images" / f"{stem}.png", seed)
        write_text_file(tmp_path / f"part_{stem}.csv", f"{HEADER}\n{stem}.png,1,1 2")
    assert [sample.labels for sample in load_samples(tmp_path).values()] == [("1",), ("1",)]
