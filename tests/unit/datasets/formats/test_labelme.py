import json

import numpy as np
import pytest
from support.common import write_text_file
from support.labels import load_objects, load_samples, save_test_image

from millsight.imaging.masks import encode_png_base64


def write_labels(root, shapes=(), flags=None):
    save_test_image(root / "a.png")
    save_test_image(root / "good" / "b.png", 1)
    write_text_file(root / "a.json", json.dumps({"shapes": shapes, "flags": flags}))


def make_rectangle(label, x=1):
    return {"label": label, "shape_type": "rectangle", "points": [[x, 2], [x + 8, 8]]}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"scratch": True, "pit": False}, ("scratch",)),
        ({"scratch": False, "pit": False}, ()),
        ({"scratch": False, "good": True}, ()),
        ({"scratch": False, "good": False}, None),
        ({"__ignore__": True, "pit": False}, None),
    ],
)
def test_read_annotations_flags_without_shapes_classify_image(tmp_path, flags, expected):
    write_labels(tmp_path, flags=flags)
    labels = {stem: sample.labels for stem, sample in load_samples(tmp_path).items()}
    assert labels.get("a") == expected


def test_read_annotations_ignore_shape_beside_defect_is_no_class(tmp_path):
    write_labels(tmp_path, [make_rectangle("pit"), make_rectangle("__ignore__", 30)])
    assert load_objects(tmp_path)["a"] == [("pit", (1, 2, 9, 8))]


def test_read_annotations_only_ignore_shape_is_not_clean(tmp_path):
    write_labels(tmp_path, [make_rectangle("__ignore__")])
    assert list(load_samples(tmp_path)) == ["b"]


def test_read_annotations_mask_shape_is_placed_at_first_point(tmp_path):
    patch = encode_png_base64(np.eye(2, dtype=np.uint8))
    shape = {"label": "pit", "shape_type": "mask", "points": [[7, 4], [8, 5]], "mask": patch}
    write_labels(tmp_path, [shape])
    assert np.argwhere(load_samples(tmp_path)["a"].read_defect_mask()).tolist() == [[4, 7], [5, 8]]
