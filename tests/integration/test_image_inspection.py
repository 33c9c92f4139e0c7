"""The starter model, through `Model.inspect` and `millsight.inspect`."""

import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.common import make_strip_image, save_image

import millsight
from millsight.core.boxes import as_boxes, compute_pairwise_iou
from millsight.datasets.loader import load_dataset

HOLE, HOLE_BOX = make_strip_image(1, defect="hole")
CLEAN = make_strip_image(2)
CHECKERBOARD = (np.indices((200, 200)) // 12).sum(axis=0).astype(np.uint8) % 2 * 150 + 50


def test_inspect_hole_is_a_defect_at_its_position(starter):
    result = starter.inspect(HOLE)
    assert (result.verdict, result.width, result.model) == ("defect", 200, starter.id)
    assert compute_pairwise_iou(as_boxes([result.defects[0].box]), as_boxes([HOLE_BOX])) > 0.6


@pytest.mark.parametrize(("top", "bottom"), [(0, 9), (61, 70), (150, 200)])
def test_inspect_stuck_rows_are_uninspected(starter, top, bottom):
    pixels = make_strip_image(0, 200, 200).copy()
    pixels[top:bottom] = pixels[top]
    result = starter.inspect(pixels)
    assert result.verdict != "ok"
    assert ((0, top + 1, 200, bottom), "repeated_rows") in [
        (area.box, area.code) for area in result.uninspected
    ]


def test_inspect_many_clean_strip_is_ok_and_scores_below_a_hole(starter):
    records = list(starter.inspect_many(make_strip_image(seed) for seed in range(30)))
    assert {record.verdict for record in records} == {"ok"}
    assert max(record.score for record in records) < starter.inspect(HOLE).score


def test_inspect_many_files_and_arrays_match_a_single_inspection(starter, tmp_path):
    path = save_image(HOLE.astype(np.uint16) << 4, tmp_path / "12-bit.TIF")
    batch = [path, make_strip_image(5, 300, 900), np.dstack([HOLE] * 3), HOLE / 255] * 6
    records = [replace(record, source="") for record in starter.inspect_many(batch)]
    expected = replace(starter.inspect(HOLE), source="")
    assert records[0::4] == records[2::4] == records[3::4] == [expected] * 6


def test_inspect_many_reused_buffer_is_copied(starter):
    def generate_frames():
        buffer = np.empty_like(HOLE)
        for frame in (HOLE, CLEAN):
            buffer[:] = frame
            yield buffer

    verdicts = [record.verdict for record in starter.inspect_many(generate_frames())]
    assert verdicts == ["defect", "ok"]


@pytest.mark.parametrize(
    ("pixels", "expected_words"),
    [
        (np.zeros((200, 200), np.uint8), ["too dark"]),
        (HOLE // 12, ["too dark"]),
        (np.full((200, 200), 255, np.uint8), ["saturated"]),
        (np.full((200, 200), 128, np.uint8), ["featureless"]),
        (cv2.GaussianBlur(HOLE, None, 5), ["blurred"]),
        (np.random.default_rng(0).integers(0, 250, (200, 200), np.uint8), ["unlike"]),
        (CHECKERBOARD, ["unlike", "blurred"]),
        (HOLE[:5, :5], ["too small"]),
    ],
)
def test_inspect_unusable_image_goes_to_review(starter, pixels, expected_words):
    result = starter.inspect(pixels)
    assert (result.verdict, result.defects) == ("review", ())
    assert any(words in result.reason for words in expected_words)


def test_inspect_dark_rows_are_listed_as_uninspected(starter):
    frame = make_strip_image(4, 2400, 400)
    frame[1600:] = 0
    result = starter.inspect(frame)
    assert result.verdict == "review"
    assert min(region.box[1] for region in result.uninspected) > 1100
    assert max(region.box[3] for region in result.uninspected) == 2400


def test_inspect_line_through_many_tiles_is_one_defect(starter):
    frame, box = make_strip_image(6, 3000, 1000, "line")
    (defect,) = starter.inspect(frame).defects
    assert np.allclose(defect.box[::2], box[::2], atol=12)
    assert np.allclose(defect.box[1::2], box[1::2], atol=40)


@pytest.mark.parametrize("slant", [0, 45])
def test_inspect_hairline_with_gaps_at_tile_borders_is_one_defect(starter, slant):
    frame = make_strip_image(3, 2400, 500)
    mask = cv2.line(np.zeros_like(frame), (300, 100), (300 + slant, 2300), 1, 3).view(bool)
    frame[mask] = frame[mask] * 0.55
    (defect,) = starter.inspect(frame).defects
    assert np.allclose(defect.box[1::2], (100, 2300), atol=60)


def test_load_harmless_trained_classes_leave_the_built_in_hole(starter):
    labels = [defect.label for defect in starter.inspect(HOLE).defects]
    assert millsight.load(harmless=labels).inspect(HOLE).label == "hole"


def test_load_harmless_defects_are_reported_with_verdict_ok(starter):
    labels = [defect.label for defect in starter.inspect(HOLE).defects]
    result = millsight.load(harmless=[*labels, "Hole"]).inspect(HOLE)
    assert (result.verdict, result.label, result.defects[0].harmless) == ("ok", None, True)


def test_load_unknown_harmless_class_is_a_config_error():
    with pytest.raises(millsight.ConfigError, match="no class is called 'water'"):
        millsight.load(harmless=["water"])


def test_inspect_high_min_score_leaves_only_built_in_defects(starter):
    assert [defect.label for defect in starter.inspect(HOLE, min_score=1).defects] == ["hole"]


def test_inspect_low_min_score_reports_weak_detections(starter):
    assert starter.inspect(CLEAN, min_score=1e-9).defects
    assert not starter.inspect(CLEAN).defects


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((3, 64, 64)), np.full((64, 64), np.nan)])
def test_inspect_array_that_is_no_image_gives_error_record(starter, array):
    assert starter.inspect(array).verdict == "error"


def test_inspect_file_name_like_a_formula_stays_text_in_csv(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(HOLE, tmp_path / "=1+1,é.png")
    millsight.inspect("=1+1,é.png", "out", model=starter, report=False)
    with open("out/defects.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["source"] == "'=1+1,é.png"


def test_inspect_wildcard_path_is_expanded(starter, photos, tmp_path):
    summary = millsight.inspect(photos / "*.png", tmp_path / "out", model=starter, report=False)
    assert summary.verdicts == {"defect": 1, "ok": 1}


def test_inspect_unwritable_output_directory_names_it(starter, photos):
    with pytest.raises(millsight.MillsightError, match="cannot write .*hole.png"):
        millsight.inspect(photos, photos / "hole.png", model=starter)


def test_inspect_unknown_export_format_lists_the_formats(starter, photos, tmp_path):
    with pytest.raises(millsight.ConfigError, match="cannot export 'pdf'; choose from: .*coco"):
        millsight.inspect(photos, tmp_path / "out", model=starter, export="PDF")


@pytest.mark.parametrize("format_name", ["coco", "yolo", "labelme"])
def test_inspect_exported_prelabels_load_as_a_dataset(starter, photos, format_name):
    save_image(make_strip_image(7), photos / "night" / "hole.png")
    for _ in range(2):  # The copies lie inside the input directory, and must not be inspected.
        summary = millsight.inspect(
            photos, photos / "out", model=starter, export=[format_name], report=False
        )
    assert summary.verdicts.total() == 4
    dataset = load_dataset(photos / "out" / f"prelabels-{format_name}")
    samples = {sample.path.stem: sample for sample in dataset.samples}
    expected_boxes = [defect.box for defect in starter.inspect(HOLE).defects]
    assert np.allclose(samples["hole"].boxes, expected_boxes, atol=0.01)
    assert samples["hole-2"].labels == samples["clean"].labels == ()
    issues = [(issue.path.name, issue.kind) for issue in dataset.problems]
    assert issues == [("dark.png", "unlabelled")]
