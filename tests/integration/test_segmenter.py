"""The segmenter: its training, its bundle, and its use by `inspect`, the line and the station."""

import cv2
import numpy as np
import pytest
from safetensors.numpy import load
from support.common import (
    REAL_DATA,
    make_strip_image,
    needs_real_data,
    read_result_records,
    save_image,
    write_severstal,
)
from support.line import run_line
from support.station import encode_pixels, get_json, start_station, upload_image

import millsight
from millsight.core.boxes import as_boxes, compute_pairwise_iou
from millsight.imaging.masks import polygons_to_mask
from millsight.runtime.bundle import WEIGHTS_PART
from millsight.runtime.pipelines import segmentation

HEIGHT, WIDTH = 96, 256
GAINS = {"stain": 0.55, "glint": 1.45}
AREA_CAMERA = [{"kind": "area"}]


def paint_defect(pixels, label, box):
    x0, y0, x1, y1 = box
    pixels[y0:y1, x0:x1] = (pixels[y0:y1, x0:x1] * GAINS[label]).clip(0, 240)
    return label, box


def make_frame(seed, label=None):
    """Every fourth frame shows the strip's right edge."""
    pixels, rng = make_strip_image(seed, HEIGHT, WIDTH), np.random.default_rng(seed)
    (x0, y0), (width, height) = rng.integers(4, (130, 56)), rng.integers(14, 36, 2)
    y0, height = (0, HEIGHT) if seed % 5 == 0 else (y0, height)
    objects = [paint_defect(pixels, label, (x0, y0, x0 + width, y0 + height))] if label else []
    if seed % 4 == 0:
        pixels[:, rng.integers(180, 240) :] = 5
    return pixels, objects


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("frames")
    labels = ["stain", "glint", None] * 50
    write_severstal(root, {str(seed): make_frame(seed, label) for seed, label in enumerate(labels)})
    return root


@pytest.fixture(scope="module")
def segmenter(data_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("segmenter") / "model"
    return millsight.train(data_directory, output_directory, epochs=40, settings={"preset": "fast"})


def test_train_with_masks_and_clean_frames_chooses_an_int8_segmenter(segmenter):
    manifest = segmenter.bundle.manifest
    assert (manifest.method, manifest.steps[0].precision) == ("segmenter", "int8")
    assert not manifest.preprocessing.metal.cover_background


@pytest.mark.parametrize("label", GAINS)
def test_inspect_reports_class_box_mask_and_area(segmenter, label):
    pixels = make_strip_image(1001, HEIGHT, WIDTH)
    paint_defect(pixels, label, box := (100, 30, 132, 58))
    (defect,) = segmenter.inspect(pixels).defects
    assert defect.label == label
    assert compute_pairwise_iou(as_boxes([defect.box]), as_boxes([box])) > 0.65
    assert defect.area == pytest.approx(32 * 28, rel=0.25)
    assert polygons_to_mask([defect.mask], WIDTH, HEIGHT).sum() == pytest.approx(
        defect.area, rel=0.15
    )


def test_inspect_writes_area_and_reads_it_back(segmenter, tmp_path):
    path = save_image(make_frame(1001, "stain")[0], tmp_path / "frame.png")
    millsight.inspect(path, tmp_path, model=segmenter)
    (record,) = read_result_records(tmp_path)
    assert record["defects"][0]["area"] > 0
    assert next(millsight.read_results(tmp_path)).to_dict() == record


@pytest.mark.parametrize("edge_column", [60, 131, 230])
def test_inspect_background_beside_the_strip_is_ok(segmenter, edge_column):
    pixels = make_strip_image(1002, HEIGHT, WIDTH)
    pixels[:, edge_column:] = 5
    assert segmenter.inspect(pixels).verdict == "ok"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda pixels: pixels // 14,
        lambda pixels: np.full_like(pixels, 255),
        lambda pixels: np.where((np.arange(WIDTH) // 40 == 3), 5, pixels).astype(np.uint8),
        lambda pixels: np.random.default_rng(0).integers(40, 240, pixels.shape, np.uint8),
        lambda pixels: cv2.GaussianBlur(pixels, None, 8),
        lambda pixels: pixels[:8, :8],
    ],
    ids=["dark", "saturated", "blind lane", "noise", "blurred", "tiny"],
)
def test_inspect_uninspectable_frame_is_not_ok(segmenter, corrupt):
    assert segmenter.inspect(corrupt(make_strip_image(1003, HEIGHT, WIDTH))).verdict != "ok"


def test_inspect_untrained_hole_is_a_built_in_defect(segmenter):
    pixels = cv2.circle(make_strip_image(1003, 200, WIDTH), (120, 100), 60, 4, -1)
    holes = [defect for defect in segmenter.inspect(pixels).defects if defect.label == "hole"]
    assert [hole.area for hole in holes] == [pytest.approx(np.pi * 60**2, rel=0.05)]


def test_inspect_in_bands_matches_the_whole_frame(segmenter, monkeypatch):
    pixels = make_strip_image(1004, 2301, 251)
    for top in (1000, 2040, 2270):
        paint_defect(pixels, "stain", (100, top, 130, top + 40))
    expected = segmenter.inspect(pixels)
    monkeypatch.setattr(segmentation, "_MAX_BAND_PIXELS", 1)
    assert segmenter.inspect(pixels) == expected
    assert max(defect.box[3] for defect in expected.defects) == pytest.approx(2301, abs=6)


def test_line_with_area_camera_gives_the_defects_of_inspect(segmenter, tmp_path):
    frames = [make_frame(2000 + seed, ["stain", None, "glint"][seed % 3])[0] for seed in range(40)]
    for index in (11, 12):  # Unrelated frames, whose defects happen to line up.
        paint_defect(frames[index], "stain", (150, 0, 170, HEIGHT))
    frames[12] = np.ascontiguousarray((frames[12] * np.linspace(0.8, 1.2, WIDTH)).astype(np.uint8))
    expected = sorted(
        (defect.box[0], defect.box[1] + index * HEIGHT, defect.label, defect.score, defect.area)
        for index, record in enumerate(segmenter.inspect_many(frames))
        for defect in record.defects
    )
    (coil,) = run_line(frames, tmp_path, segmenter, camera=AREA_CAMERA).coils
    actual = sorted((d.box[0], d.box[1], d.label, d.score, d.area) for d in coil.defects)
    assert actual == expected and len(actual) >= 26
    assert (coil.length, coil.coverage) == (40 * HEIGHT, 1)


@pytest.mark.parametrize("kind", ["area", "line"])
def test_line_joins_a_defect_that_truly_continues(segmenter, kind, tmp_path):
    pixels = make_strip_image(1005, 12 * HEIGHT, WIDTH)
    paint_defect(pixels, "stain", (100, 470, 124, 600))
    (coil,) = run_line(np.split(pixels, 12), tmp_path, segmenter, camera=[{"kind": kind}]).coils
    (defect,) = coil.defects
    assert defect.box == pytest.approx((100, 470, 124, 600), abs=6)
    assert defect.area == pytest.approx(24 * 130, rel=0.2)


def test_line_with_area_camera_holds_a_frame_below_least_width(segmenter, tmp_path):
    frames = [make_strip_image(seed, HEIGHT, WIDTH) for seed in range(3000, 3006)]
    frames[2][:, 200:], frames[4][:, 120:] = 5, 5
    options = {"camera": AREA_CAMERA, "pixel_mm": 1, "least_width_mm": 150}
    (coil,) = run_line(frames, tmp_path, segmenter, **options).coils
    assert [span.along for span in coil.uninspected] == [(0.384, 0.48)]


def test_station_review_of_line_defects_has_each_mask_in_place(segmenter, tmp_path):
    pixels = make_strip_image(1007, HEIGHT, WIDTH)
    for box in (150, 20, 175, 50), (195, 45, 220, 75):
        paint_defect(pixels, "stain", box)
    run_line(
        [make_strip_image(1008, HEIGHT, WIDTH), pixels], tmp_path, segmenter, camera=AREA_CAMERA
    )
    with start_station(tmp_path / "store.db") as client:
        objects = get_json(client, "/defects/1/review")["objects"]
    assert len(objects) == 2
    for entry in objects:
        corners = np.concatenate(entry["mask"]).reshape(-1, 2)
        assert [*corners.min(0), *corners.max(0)] == pytest.approx(entry["box"], abs=2)


def test_station_upload_gives_the_record_of_inspect(segmenter, tmp_path):
    pixels = make_frame(1001, "glint")[0]
    with start_station(tmp_path, model=segmenter.bundle.directory) as client:
        record = upload_image(client, encode_pixels(pixels))
    assert record["defects"] == segmenter.inspect(pixels).to_dict()["defects"] != []


def test_train_with_columns_ignores_what_lies_outside(segmenter, data_directory, tmp_path):
    options = {"start_from": segmenter.bundle.directory, "epochs": 2, "columns": (0, 176)}
    model = millsight.train(data_directory, tmp_path / "model", **options)
    pixels = make_strip_image(1006, HEIGHT, WIDTH)
    for left in (60, 200):
        paint_defect(pixels, "stain", (left, 30, left + 30, 60))
    assert [defect.box[0] for defect in model.inspect(pixels).defects] == [pytest.approx(60, abs=5)]


@needs_real_data
def test_train_on_severstal_keeps_the_budget_and_ignores_background(tmp_path):
    data = REAL_DATA / "severstal" / "sample"
    model = millsight.train(data, tmp_path / "model", minutes=0.4)
    manifest = model.bundle.manifest
    assert (manifest.method, manifest.preprocessing.scale) == ("segmenter", 0.5)
    assert manifest.training["minutes"] < 0.8
    verdicts = [record.verdict for record in model.inspect_many(sorted(data.rglob("*.jpg")))]
    assert verdicts.count("review") <= 0.05 * len(verdicts)


def test_train_from_parent_on_other_images_keeps_its_classes(segmenter, tmp_path):
    images = {str(seed): (make_frame(seed)[0], []) for seed in range(4000, 4012)}
    for pixels, objects in list(images.values())[:8]:
        objects.append(("oil", paint_defect(pixels, "stain", (20, 20, 40, 40))[1]))
    write_severstal(tmp_path / "data", images)
    parent = segmenter.bundle.directory
    model = millsight.train(tmp_path / "data", tmp_path / "model", start_from=parent, epochs=10)
    assert model.classes[:-1] == segmenter.classes and model.classes[-1].name == "oil"
    labels = [model.inspect(make_frame(1001, label)[0]).label for label in ("glint", None)]
    assert labels == ["glint", None]
    old, new = (load(entry.bundle.parts[WEIGHTS_PART]) for entry in (segmenter, model))
    changed = {name.split(".")[0] for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {"head", "laterals"}


@pytest.mark.slow
def test_train_on_a_small_set_learns_with_a_pretrained_backbone(data_directory, tmp_path):
    options = {"epochs": 8, "backbone_weights": "starter"}
    model = millsight.train(data_directory, tmp_path / "model", **options)
    assert model.bundle.manifest.settings == {"preset": "pretrained"}
    expected = ["glint", "stain", None]
    assert [model.inspect(make_frame(1001, label)[0]).label for label in expected] == expected


def test_train_with_image_level_labels_locates_defects(tmp_path):
    for seed, label in enumerate(["stain", None] * 60):
        pixels = make_strip_image(seed, 64, 128)
        if label:
            x0, y0 = np.random.default_rng(seed).integers(0, (108, 44))
            paint_defect(pixels, label, (x0, y0, x0 + 20, y0 + 20))
        save_image(pixels, tmp_path / "data" / (label or "good") / f"{seed}.png")
    options = {"epochs": 20, "settings": {"preset": "fast"}}
    model = millsight.train(tmp_path / "data", tmp_path / "model", **options)
    pixels = make_strip_image(1001, HEIGHT, WIDTH)
    paint_defect(pixels, "stain", (180, 30, 200, 50))
    (defect,) = model.inspect(pixels).defects
    assert defect.box == pytest.approx((180, 30, 200, 50), abs=22)
