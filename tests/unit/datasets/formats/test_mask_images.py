import cv2
import numpy as np
import pytest
from PIL import Image
from support.common import make_strip_image, save_image, write_text_file, write_voc
from support.labels import (
    HEIGHT,
    WIDTH,
    load_issue_text,
    load_objects,
    load_samples,
    save_test_image,
)

from millsight.core.errors import DataError
from millsight.datasets.loader import load_dataset

LEFT, RIGHT = (4, 6, 20, 30), (36, 10, 56, 20)
BOTH_CLASSES = [("pit", LEFT), ("dent", RIGHT)]


def draw_mask(left_value, right_value, background=0, dtype=np.uint8):
    mask = np.full((HEIGHT, WIDTH, *np.shape(left_value)), background, dtype)
    for value, (x0, y0, x1, y1) in ((left_value, LEFT), (right_value, RIGHT)):
        mask[y0:y1, x0:x1] = value
    return mask


def write_mask(root, mask, name="masks/a.png", palette=None):
    save_test_image(root / "images" / "a.jpg")
    if palette is None:
        save_image(mask, root / name)
    else:
        image = Image.fromarray(mask).convert("P")
        image.putpalette(palette)
        (root / name).parent.mkdir()
        image.save(root / name)


@pytest.mark.parametrize(
    "mask",
    [
        draw_mask(1, 1),
        draw_mask(32, 32),
        draw_mask(127, 127),
        draw_mask(4000, 4000, dtype=np.uint16),
        draw_mask((0, 0, 60), (0, 0, 60)),
        draw_mask((0, 0, 0, 255), (0, 0, 0, 255)),
        draw_mask((255, 255, 255, 90), (255, 255, 255, 90), background=(255, 255, 255, 0)),
        draw_mask((0, 0, 0, 255), (0, 0, 0, 255), background=(255, 255, 255, 0)),
        draw_mask((0, 255), (0, 255)),
    ],
    ids="1 32 127 16-bit dark-blue alpha white-alpha black-on-transparent grey-alpha".split(),
)
def test_read_annotations_any_single_value_marks_defect(tmp_path, mask):
    write_mask(tmp_path, mask)
    assert load_objects(tmp_path) == {"a": [("defect", LEFT), ("defect", RIGHT)]}


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (draw_mask(1, 2), ["1", "2"]),
        (draw_mask(60, 255), ["60", "255"]),
        (draw_mask((0, 0, 64), (64, 0, 0)), ["#000040", "#400000"]),
    ],
)
def test_read_annotations_several_unnamed_values_become_classes(tmp_path, mask, expected):
    write_mask(tmp_path, mask)
    assert load_objects(tmp_path)["a"] == list(zip(expected, [LEFT, RIGHT], strict=True))
    assert "each value is a class" in load_issue_text(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "background\npit\ndent"),
        ("classes.txt", "pit\ndent"),
        ("labels.txt", "__ignore__\n_background_\npit\ndent"),
        ("labelmap.txt", "background:0,0,0::\npit:128,0,0::\ndent:0,128,0::"),
        ("data.yaml", "names: [background, pit, dent]"),
    ],
)
@pytest.mark.parametrize("encoding", ["index", "palette", "colour"])
def test_read_annotations_class_list_names_values(tmp_path, name, text, encoding):
    mask = draw_mask((128, 0, 0), (0, 128, 0)) if encoding == "colour" else draw_mask(1, 2)
    write_mask(
        tmp_path, mask, palette=[0, 0, 0, 128, 0, 0, 0, 128, 0] if encoding == "palette" else None
    )
    write_text_file(tmp_path / name, text)
    assert dict(load_objects(tmp_path)["a"]) == dict(BOTH_CLASSES)


def test_read_annotations_dark_palette_keeps_classes_apart(tmp_path):
    write_mask(tmp_path, draw_mask(1, 2), palette=[0, 0, 0, 9, 0, 0, 0, 40, 0])
    masks = load_samples(tmp_path)["a"].read_class_masks()
    assert np.array_equal(masks["1"], draw_mask(1, 0))
    assert np.array_equal(masks["2"], draw_mask(0, 1))


def test_read_annotations_label_map_with_coloured_background_marks_others(tmp_path):
    write_mask(tmp_path, draw_mask((9, 9, 70), (0, 0, 0), background=(0, 128, 0)))
    write_text_file(tmp_path / "labelmap.txt", "pit:9,9,70::\nbackground:0,128,0::\ndent:0,0,0::")
    assert dict(load_objects(tmp_path)["a"]) == dict(BOTH_CLASSES)


def test_read_annotations_void_border_is_no_class(tmp_path):
    mask = draw_mask(1, 2)
    mask[5, 3:21] = 255
    write_mask(tmp_path, mask)
    write_text_file(tmp_path / "classes.txt", "background\npit\ndent")
    assert load_objects(tmp_path)["a"] == BOTH_CLASSES


def test_read_annotations_index_outside_class_list_excludes_image(tmp_path):
    write_mask(tmp_path, draw_mask(1, 7))
    save_test_image(tmp_path / "good" / "b.png", 1)
    write_text_file(tmp_path / "classes.txt", "pit\ndent")
    assert "the mask value 7 is not a class in classes.txt (left out)" in load_issue_text(tmp_path)


@pytest.mark.parametrize("name", ["masks/a.png", "masks/a.jpg"])
@pytest.mark.parametrize("values", [(255, 255), (90, 90), (255, 90)])
def test_read_annotations_soft_edges_give_one_class_at_half_intensity(tmp_path, name, values):
    write_mask(tmp_path, cv2.GaussianBlur(draw_mask(*values), (3, 3), 0.7), name)
    labels, boxes = zip(*load_objects(tmp_path)["a"], strict=True)
    assert labels == ("defect", "defect")
    assert np.allclose(boxes, [LEFT, RIGHT], atol=1)


def test_read_annotations_voc_without_objects_takes_segmentation_class(tmp_path):
    write_voc(tmp_path, {"a": (make_strip_image(0, HEIGHT, WIDTH), [])})
    for directory in ("SegmentationClass", "SegmentationObject"):
        save_image(draw_mask((128, 0, 0), (0, 128, 0)), tmp_path / directory / "a.png")
    write_text_file(tmp_path / "labelmap.txt", "background:0,0,0::\npit:128,0,0::\ndent:0,128,0::")
    assert dict(load_objects(tmp_path)["a"]) == dict(BOTH_CLASSES)
    assert load_dataset(tmp_path).problems == []


def test_read_annotations_mask_directory_for_each_class_merges_masks(tmp_path):
    write_mask(tmp_path, draw_mask(255, 0), "masks/pit/a.png")
    write_mask(tmp_path, draw_mask(0, 255), "masks/dent/a.png")
    assert dict(load_objects(tmp_path)["a"]) == dict(BOTH_CLASSES)


def test_read_annotations_empty_mask_in_defect_directory_is_not_clean(tmp_path):
    save_test_image(tmp_path / "hole" / "a.jpg")
    save_test_image(tmp_path / "good" / "b.jpg", 1)
    save_image(draw_mask(0, 0), tmp_path / "hole" / "a.png")
    assert list(load_samples(tmp_path)) == ["b"]
    assert "mask is empty" in load_issue_text(tmp_path)


def test_read_annotations_class_list_of_other_dataset_above_root_is_ignored(tmp_path):
    write_mask(tmp_path / "tiles", draw_mask(255, 255))
    write_text_file(tmp_path / "classes.txt", "weld")
    assert load_dataset(tmp_path / "tiles").classes == ["defect"]


def test_read_annotations_malformed_label_map_raises_with_line(tmp_path):
    write_mask(tmp_path, draw_mask(1, 2))
    write_text_file(tmp_path / "labelmap.txt", "pit:128;0;0::")
    with pytest.raises(DataError, match="'pit:128;0;0::' is not in the form"):
        load_dataset(tmp_path)
