import hashlib

import numpy as np
import pytest
from PIL import Image
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    save_image,
    write_labelme,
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
    load_samples,
    save_test_image,
)

from millsight.datasets.loader import load_dataset
from millsight.imaging.conversion import convert_to_uint8
from millsight.imaging.io import read_raw_image

IMAGES = make_simulated_dataset(3)


@pytest.mark.parametrize("format_name", [name for name in LAYOUT_WRITERS if name != "severstal"])
def test_load_dataset_unlabelled_image_is_clean_only_in_clean_directory(tmp_path, format_name):
    LAYOUT_WRITERS[format_name](tmp_path, IMAGES)
    save_test_image(tmp_path / "images" / "forgotten.png", 50)
    save_test_image(tmp_path / "Good" / "fine.png", 51)
    objects = load_objects(tmp_path)
    assert "forgotten" not in objects
    assert objects["fine"] == []
    assert "forgotten.png: has no label (left out)" in load_issue_text(tmp_path)


@pytest.mark.parametrize(
    ("write_layout", "name", "text", "expected_cause"),
    [
        (write_voc, "Annotations/p0.xml", "<annotation><object>", "no element found"),
        (write_voc, "Annotations/p0.xml", "", "no element found"),
        (write_voc, "Annotations/p0.xml", "<annotation><object/></annotation>", "xmin"),
        (write_voc, "Annotations/p0.xml", "<other/>", "not a Pascal VOC"),
        (write_yolo, "labels/p0.txt", "0 .5 .5 .1 .1\n0 .5 .5", "line 2"),
        (write_yolo, "labels/p0.txt", "9 .5 .5 .1 .1", "class 9"),
        (write_yolo, "labels/p0.txt", "0 40 40 10 10", "fractions"),
        (write_yolo, "labels/p0.txt", "0 .5 .5 0 .1", "no area"),
        (write_yolo, "labels/p0.txt", "0 .5 .5 nan .1", "no area"),
        (write_labelme, "p0.json", "{", "not valid JSON"),
        (write_labelme, "p0.json", "{}", "'shapes' is missing"),
        (write_labelme, "p0.json", '{"shapes":[],"imageWidth":9,"imageHeight":9}', "9 x 9"),
    ],
)
def test_load_dataset_broken_label_excludes_image_with_cause(
    tmp_path, write_layout, name, text, expected_cause
):
    write_layout(tmp_path, IMAGES)
    write_text_file(tmp_path / name, text)
    dataset = load_dataset(tmp_path)
    (issue,) = dataset.problems
    assert [sample.path.stem for sample in dataset.samples] == ["p1", "p2"]
    assert (issue.path, issue.left_out) == (tmp_path / name, True)
    assert expected_cause in issue.message


def test_load_dataset_repeated_box_is_kept_once(tmp_path):
    write_voc(tmp_path, {"a": (IMAGES["p0"][0], [("pit", (1, 2, 30, 40))] * 2)})
    assert load_objects(tmp_path) == {"a": [("pit", (1, 2, 30, 40))]}
    assert "listed twice" in load_issue_text(tmp_path)


def test_load_dataset_spellings_of_class_give_one_class(tmp_path):
    write_voc(tmp_path, {"a": (IMAGES["p0"][0], [("Pit", (1, 2, 9, 9)), ("pit ", (20, 2, 30, 9))])})
    assert load_dataset(tmp_path).classes == ["Pit"]


def test_load_dataset_class_directories_label_whole_images(tmp_path):
    save_test_image(tmp_path / "rust" / "a.png")
    save_test_image(tmp_path / "OK" / "b.png", 1)
    assert load_objects(tmp_path) == {"a": [("rust", (0, 0, WIDTH, HEIGHT))], "b": []}
    assert load_samples(tmp_path)["a"].is_image_level


def test_load_dataset_defect_directory_in_clean_one_is_class_with_note(tmp_path):
    save_test_image(tmp_path / "normal" / "scratch" / "a.png")
    save_test_image(tmp_path / "normal" / "b.png", 1)
    assert load_objects(tmp_path) == {"a": [("scratch", (0, 0, WIDTH, HEIGHT))], "b": []}
    assert "although it lies in normal" in load_issue_text(tmp_path)


def test_load_dataset_black_image_with_label_is_reported(tmp_path):
    write_voc(tmp_path, {"a": (np.full((40, 40), 3, np.uint8), [("pit", (1, 2, 9, 9))])})
    assert "a.png: is black, but is labelled pit" in load_issue_text(tmp_path)


@pytest.mark.parametrize("name", ["a.webp", "a.tif"])
def test_load_dataset_webp_and_float_tiff_give_same_pixels(tmp_path, name):
    pixels = IMAGES["p0"][0]
    save_image(pixels, tmp_path / "good" / "b.png")
    save_image(
        pixels.astype(np.float32) if name == "a.tif" else pixels,
        tmp_path / "good" / name,
        lossless=True,
    )
    samples = load_samples(tmp_path)
    assert samples["a"].digest == samples["b"].digest


@pytest.mark.parametrize("tint", [0, 3, 60])
def test_load_dataset_three_channel_jpeg_digest_is_of_converted_grey(tmp_path, tint):
    rgb = np.repeat(make_strip_image(0, HEIGHT, WIDTH)[..., None] // 2, 3, axis=2)
    rgb[:20, :, 0] += tint
    (tmp_path / "good").mkdir()
    Image.fromarray(rgb).save(path := tmp_path / "good" / "a.jpg")
    grey = convert_to_uint8(read_raw_image(path)[0], False)
    expected = hashlib.sha256(grey.tobytes() + b"(40, 60)").hexdigest()[:16]
    (sample,) = load_dataset(tmp_path).samples
    assert (sample.digest, sample.has_colour) == (expected, tint == 60)
