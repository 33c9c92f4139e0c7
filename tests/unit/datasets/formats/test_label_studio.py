import json

import numpy as np
import pytest
from support.common import write_text_file
from support.labels import HEIGHT, WIDTH, load_objects, load_samples, save_test_image

RECTANGLE = {"x": 50, "y": 25, "width": 20, "height": 10}
RECTANGLE_BOX = (30, 10, 42, 14)


def write_tasks(root, *tasks):
    save_test_image(root / "images" / "a.png")
    save_test_image(root / "images" / "b.png", 1)
    clean_task = {"data": {"image": "b.png"}, "annotations": [{"result": []}]}
    write_text_file(root / "export.json", json.dumps([*tasks, clean_task]))


def make_annotation(*values, **fields):
    return {"result": [{"id": "r1", "value": value} for value in values], **fields}


def make_task(*annotations, url="/data/upload/1/00c0ffee-a.png", **fields):
    return {"data": {"img": url}, "annotations": annotations, **fields}


@pytest.mark.parametrize(
    ("values", "expected_box"),
    [
        ([RECTANGLE | {"rotation": 90, "rectanglelabels": ["pit"]}], (26, 10, 30, 22)),
        ([RECTANGLE, RECTANGLE | {"labels": ["pit"]}], RECTANGLE_BOX),
        ([RECTANGLE, {"choices": ["pit"]}], RECTANGLE_BOX),
        (
            [{"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["pit"]}],
            (24, 16, 36, 24),
        ),
        ([{"points": [[10, 10], [90, 10], [10, 50]], "polygonlabels": ["pit"]}], (6, 4, 54, 20)),
        ([{"x": 50, "y": 50, "width": 0.3, "keypointlabels": ["pit"]}], (28, 18, 32, 22)),
        ([{"choices": ["pit"]}], (0, 0, WIDTH, HEIGHT)),
    ],
)
def test_read_annotations_each_control_gives_bounding_box(tmp_path, values, expected_box):
    write_tasks(tmp_path, make_task(make_annotation(*values)))
    assert load_objects(tmp_path) == {"a": [("pit", expected_box)], "b": []}


@pytest.mark.parametrize(
    "url",
    [
        "/data/local-files/?d=line%202/a.png",
        "https://host.example/x/a.png?sig=1",
        "s3://b/a.png",
        "D:\\x\\a.png",
    ],
)
def test_read_annotations_any_storage_url_finds_image(tmp_path, url):
    write_tasks(tmp_path, make_task(make_annotation(RECTANGLE), url=url))
    assert load_objects(tmp_path)["a"] == [("defect", RECTANGLE_BOX)]


@pytest.mark.parametrize(
    "task",
    [
        make_task(make_annotation(was_cancelled=True)),
        make_task(predictions=[make_annotation(RECTANGLE)]),
    ],
)
def test_read_annotations_task_without_submission_is_not_clean(tmp_path, task):
    write_tasks(tmp_path, task)
    assert list(load_samples(tmp_path)) == ["b"]


@pytest.mark.parametrize(("is_ground_truth", "expected"), [(False, "new"), (True, "old")])
def test_read_annotations_several_submissions_prefer_ground_truth_then_latest(
    tmp_path, is_ground_truth, expected
):
    new = make_annotation({"choices": ["new"]}, updated_at="2026-02-01T00:00:00Z")
    old = make_annotation(
        {"choices": ["old"]}, updated_at="2026-01-01T00:00:00Z", ground_truth=is_ground_truth
    )
    write_tasks(tmp_path, make_task(new, old))
    assert load_samples(tmp_path)["a"].labels == (expected,)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"label": [RECTANGLE | {"rectanglelabels": ["pit"]}]}, [("pit", RECTANGLE_BOX)]),
        ({"surface": "pit"}, [("pit", (0, 0, WIDTH, HEIGHT))]),
        ({"choice": "good"}, []),
        ({}, []),
    ],
)
def test_read_annotations_json_min_task_gives_objects(tmp_path, fields, expected):
    task = {"image": "/data/upload/1/a.png", "annotation_id": 4, "annotator": "1", **fields}
    write_tasks(tmp_path, task)
    assert load_objects(tmp_path)["a"] == expected


def test_read_annotations_brush_decodes_alpha_channel(tmp_path):
    def encode_run(length, value):
        return f"111{length - 1:016b}{value:08b}"

    offset, total = 4 * (2 * WIDTH + 5), 4 * WIDTH * HEIGHT
    header = f"{total:032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    literal_pixel = "000011" + "00000000" * 3 + "11111111"
    bits = header + encode_run(offset, 0) + encode_run(8, 255) + literal_pixel
    bits += encode_run(total - offset - 12, 0)
    packed = np.packbits(list(map(int, bits))).tolist()
    write_tasks(tmp_path, make_task(make_annotation({"rle": packed, "brushlabels": ["pit"]})))
    mask = load_samples(tmp_path)["a"].read_defect_mask()
    assert np.argwhere(mask).tolist() == [[2, 5], [2, 6], [2, 7]]
