import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    save_image,
    write_coco,
    write_text_file,
)
from support.labels import HEIGHT, WIDTH, load_objects, load_samples, save_test_image

from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import draw_mask
from millsight.datasets.loader import load_dataset
from millsight.imaging.masks import polygons_to_mask

TRIANGLE = [10, 5, 50, 5, 10, 35]


def test_read_annotations_rotation_attribute_turns_box(tmp_path):
    write_coco_entries(tmp_path, {"bbox": [20, 18, 20, 4], "attributes": {"rotation": 90.0}})
    assert load_objects(tmp_path)["a"] == [("Crack", (28, 10, 32, 30))]


def test_read_annotations_equal_names_in_two_splits_keep_own_labels(tmp_path):
    images = make_simulated_dataset(2)
    for split, stem in (("train2017", "p0"), ("val2017", "p1")):
        write_coco(tmp_path, {"1": images[stem]}, f"annotations/instances_{split}.json", split)
    labels = {sample.split: sample.labels for sample in load_dataset(tmp_path).samples}
    assert labels == {"train": ("hole",), "val": ("line",)}


def test_encode_coco_json_mask_with_hole_reads_back_equal(tmp_path):
    outlines = [[5, 5, 40, 5, 40, 35, 5, 35], [15, 15, 30, 15, 30, 25, 15, 25]]
    image = AnnotatedImage("a.png", WIDTH, HEIGHT, [("pit", (5, 5, 40, 35))], masks=[outlines])
    save_test_image(tmp_path / "a.png")
    (tmp_path / "labels.json").write_bytes(encode_coco_json([image], "test"))
    mask = load_samples(tmp_path)["a"].read_defect_mask()
    assert np.array_equal(mask, polygons_to_mask([outlines], WIDTH, HEIGHT))
    assert not mask[20, 22]


def encode_coco_mask(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def write_coco_entries(root, *annotations):
    for index, name in enumerate("ab"):
        save_image(make_strip_image(index, HEIGHT, WIDTH), root / f"{name}.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
        "categories": [{"id": 1, "name": "Crack"}, {"id": 2, "name": "pit"}],
        "annotations": [{"image_id": 1, "category_id": 1} | entry for entry in annotations],
    }
    write_text_file(root / "labels.json", json.dumps(content))


@given(arrays(bool, st.tuples(st.integers(1, 50), st.integers(1, 50))))
def test_run_length_mask_compressed_by_pycocotools_decodes_exactly(mask):
    height, width = mask.shape
    decoded = RunLengthMask.from_coco_counts(encode_coco_mask(mask)["counts"], width, height)
    assert np.array_equal(draw_mask([decoded], width, height), mask)


@given(st.lists(st.tuples(st.integers(0, 49), st.integers(1, 11)), min_size=1, max_size=8))
def test_run_length_mask_unsorted_overlapping_runs_decode_to_union(runs):
    expected = np.zeros(60, bool)
    for start, length in runs:
        expected[start : start + length] = True
    decoded = RunLengthMask.from_runs(*np.transpose(runs), 10, 6)
    assert np.array_equal(draw_mask([decoded], 10, 6), expected.reshape(10, 6).T)


@pytest.mark.parametrize("kind", ["coco", "coco_rle", "labelme", "yolo"])
def test_read_class_masks_triangle_beside_box_keeps_both_shapes(tmp_path, kind):
    expected = coco_mask.decode(coco_mask.frPyObjects([TRIANGLE], HEIGHT, WIDTH))[..., 0] > 0
    save_image(make_strip_image(0, HEIGHT, WIDTH), tmp_path / "a.png")
    if kind == "labelme":
        shapes = [
            {"label": "Crack", "points": np.reshape(TRIANGLE, (3, 2)).tolist()},
            {"label": "pit", "points": [[45, 30], [54, 36]], "shape_type": "rectangle"},
        ]
        write_text_file(tmp_path / "a.json", json.dumps({"shapes": shapes}))
    elif kind == "yolo":
        fractions = " ".join(map(str, np.divide(TRIANGLE, [WIDTH, HEIGHT] * 3)))
        write_text_file(tmp_path / "a.txt", f"0 {fractions}\n1 0.825 0.825 0.15 0.15\n")
        write_text_file(tmp_path / "classes.txt", "Crack\npit\n")
    else:
        segmentation = [TRIANGLE] if kind == "coco" else encode_coco_mask(expected)
        box_entry = {"category_id": 2, "bbox": [45, 30, 9, 6], "segmentation": []}
        write_coco_entries(tmp_path, {"segmentation": segmentation}, box_entry)
    sample = load_dataset(tmp_path).samples[0]
    masks = sample.read_class_masks()
    assert (masks["Crack"] != expected).sum() <= 0.05 * expected.sum()
    assert masks["pit"].sum() == masks["pit"][30:36, 45:54].sum() == 54
    assert np.array_equal(sample.mask(), masks["Crack"] | masks["pit"])


@pytest.mark.parametrize(
    "segmentation",
    [
        {"size": [HEIGHT, WIDTH], "counts": [5, 5]},
        {"size": [HEIGHT, WIDTH], "counts": "é~"},
        {"size": [2, 5], "counts": [5, 5]},
        [[1, 2, 3, 4, 5, None]],
        [[1, 2, 3]],
    ],
)
def test_load_dataset_broken_segmentation_leaves_image_out(tmp_path, segmentation):
    write_coco_entries(tmp_path, {"bbox": [1, 1, 5, 5], "segmentation": segmentation})
    dataset = load_dataset(tmp_path)
    assert [sample.path.name for sample in dataset.samples] == ["b.png"]
    assert [(p.kind, p.left_out) for p in dataset.problems] == [("broken label", True)]
