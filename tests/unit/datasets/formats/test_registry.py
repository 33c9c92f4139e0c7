import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import (
    DATASET_WRITERS,
    make_strip_image,
    write_coco,
    write_text_file,
    write_voc,
    write_yolo,
)
from support.labels import (
    HEIGHT,
    LAYOUT_WRITERS,
    WIDTH,
    load_issue_text,
    load_objects,
    save_test_image,
)

from millsight.core.errors import DataError
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.registry import FORMATS, WRITERS
from millsight.datasets.loader import load_dataset

PIXELS = [make_strip_image(seed, HEIGHT, WIDTH) for seed in range(2)]
BOX = (3, 5, 20, 31)


@st.composite
def draw_box(draw):
    x, y = draw(st.integers(0, WIDTH - 1)), draw(st.integers(0, HEIGHT - 1))
    return x, y, draw(st.integers(x + 2, WIDTH + 1)) - 1, draw(st.integers(y + 2, HEIGHT + 1)) - 1


@pytest.mark.parametrize(
    "write_layout",
    [
        *(LAYOUT_WRITERS[name] for name in FORMATS if name != "label-csv"),
        DATASET_WRITERS["MVTec"],
        DATASET_WRITERS["class folders with masks"],
    ],
)
@settings(max_examples=6)
@given(box=draw_box())
def test_read_annotations_any_format_returns_labelled_box(tmp_path_factory, write_layout, box):
    root = tmp_path_factory.mktemp("dataset")
    write_layout(root, {"ä 1.b": (PIXELS[0], [("rolled scale", box)]), "c": (PIXELS[1], [])})
    dataset = load_dataset(root)
    samples = {sample.path.stem: sample for sample in dataset.samples}
    expected_mask = np.zeros((HEIGHT, WIDTH), bool)
    expected_mask[box[1] : box[3], box[0] : box[2]] = True
    assert dataset.classes == ["rolled scale"]
    assert np.allclose(samples["ä 1.b"].boxes, [box], atol=1e-4)
    assert np.array_equal(samples["ä 1.b"].read_class_masks()["rolled scale"], expected_mask)
    assert samples["c"].labels == ()
    assert {issue.kind for issue in dataset.problems} <= {"note"}


@pytest.mark.parametrize("format_name", DATASET_WRITERS)
def test_load_dataset_documented_layout_reports_its_name(tmp_path, format_name):
    DATASET_WRITERS[format_name](tmp_path, {"a": (PIXELS[0], [("pit", BOX)]), "b": (PIXELS[1], [])})
    assert load_dataset(tmp_path).format == format_name


@pytest.mark.parametrize("format_name", WRITERS)
def test_write_annotations_any_writer_reads_back_equal(tmp_path, format_name):
    expected = {"a": [("öl fleck", BOX), ("pit", (30, 0, 60, 9))], "b": []}
    images = []
    for seed, (stem, objects) in enumerate(expected.items()):
        save_test_image(tmp_path / "images" / f"{stem}.png", seed)
        images.append(AnnotatedImage(f"{stem}.png", WIDTH, HEIGHT, objects, [0.5] * len(objects)))
    WRITERS[format_name].write_annotations(images, ["pit", "öl fleck"], tmp_path)
    assert load_objects(tmp_path) == expected


def test_load_dataset_coco_file_is_parsed_once(tmp_path, monkeypatch):
    write_coco(tmp_path, {"a": (PIXELS[0], [("pit", BOX)])})
    parsed, parse_json = [], json.loads
    monkeypatch.setattr(
        json, "loads", lambda content: parsed.append(content) or parse_json(content)
    )
    load_dataset(tmp_path)
    assert len(parsed) == 1


@pytest.mark.parametrize(
    ("name", "text"), [("all.json", '{"images": ['), ("all.xml", "<annotations><image")]
)
def test_load_dataset_damaged_label_file_is_not_read_as_class_directories(tmp_path, name, text):
    save_test_image(tmp_path / "line 3" / "a.png")
    save_test_image(tmp_path / "line 4" / "b.png", 1)
    write_text_file(tmp_path / name, text)
    with pytest.raises(DataError, match=f"{name}: not valid"):
        load_dataset(tmp_path)


def test_load_dataset_unknown_label_file_beside_class_directories_is_reported(tmp_path):
    save_test_image(tmp_path / "line 3" / "a.png")
    save_test_image(tmp_path / "line 4" / "b.png", 1)
    write_text_file(tmp_path / "via.json", '{"a.png": {"regions": []}}')
    assert "via.json: not read as labels" in load_issue_text(tmp_path)


def test_load_dataset_clean_in_one_format_and_defective_in_another_is_defective(tmp_path):
    write_voc(tmp_path, {"a": (PIXELS[0], [])})
    write_text_file(tmp_path / "labels" / "a.txt", "0 0.5 0.5 0.5 0.5")
    assert load_objects(tmp_path) == {"a": [("0", (15, 10, 45, 30))]}


def test_load_dataset_same_labels_in_two_formats_count_once(tmp_path):
    images = {"a": (PIXELS[0], [("pit", BOX)])}
    write_yolo(tmp_path, images)
    write_coco(tmp_path, images)
    assert load_objects(tmp_path) == {"a": [("pit", BOX)]}


@pytest.mark.parametrize(
    ("suffix", "text"), [("json", '{"gain": 2}'), ("xml", "<camera/>"), ("txt", "gain 2")]
)
def test_load_dataset_camera_metadata_beside_labels_excludes_nothing(tmp_path, suffix, text):
    write_coco(tmp_path, {"a": (PIXELS[0], [("pit", BOX)]), "b": (PIXELS[1], [])})
    for stem in "ab":
        write_text_file(tmp_path / "images" / f"{stem}.{suffix}", text)
    assert load_objects(tmp_path) == {"a": [("pit", BOX)], "b": []}
