"""The contract of every method that learns from clean images, on simulated strip."""

import json
import shutil

import cv2
import numpy as np
import pytest
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    run_cli,
    save_image,
    write_masks,
)

import millsight
from millsight.api.training_output import get_report_path
from millsight.core.boxes import as_boxes, compute_pairwise_iou
from millsight.core.errors import DataError, MillsightError
from millsight.imaging.masks import polygons_to_mask
from millsight.methods.registry import METHODS

SIDE = 96
QUICK = {
    "anomaly": {"start_from": "starter", "epochs": 20},
    "gan-ocsvm": {"settings": {"rounds": 200, "batch": 32, "width": 8}},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Clean images, a few labelled defects, and two defects that are labelled clean."""
    root = tmp_path_factory.mktemp("surface")
    images = {f"clean{seed}": (make_strip_image(seed, SIDE, SIDE), []) for seed in range(80)}
    hidden = {
        f"hidden{seed}": (make_strip_image(seed, SIDE, SIDE, "hole")[0], []) for seed in (90, 91)
    }
    write_masks(root / "train", images | hidden | make_simulated_dataset(15, seed=1))
    write_masks(root / "test", make_simulated_dataset(45, seed=2))
    return root


@pytest.fixture(scope="module")
def models(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for method in (name for name, task in METHODS.items() if task == "anomaly"):
        millsight.train(data, root / "trained", method=method, **QUICK[method])
        shutil.move(root / "trained", root / method)
        shutil.move(root / "trained-report", root / f"{method}-report")
    return root


@pytest.fixture(scope="module", params=[n for n, task in METHODS.items() if task == "anomaly"])
def model(request, models):
    return millsight.load(models / request.param)


def test_anomaly_model_test_split_reaches_min_metrics(model, data, tmp_path):
    metrics = millsight.evaluate(data, model, out=tmp_path)
    assert (metrics["split"], metrics["pictures"]) == ("test", 45)
    assert min(metrics[key] for key in ("auroc", "recall", "pixel_auroc")) > 0.9
    assert metrics["clean_pictures"]["ok"] >= 12
    assert metrics["classes"].keys() == {"hole", "line"}
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert "Scores of " in (tmp_path / "evaluation.html").read_text("utf-8")


def test_anomaly_model_defect_has_box_mask_and_heat_map(model):
    pixels, box = make_strip_image(500, 200, 330, "spot")
    result = model.inspect(pixels)
    assert (result.verdict, result.label) == ("defect", "unknown")
    assert compute_pairwise_iou(as_boxes([result.defects[0].box]), as_boxes([box])) > 0.3
    x0, y0, x1, y1 = box
    mask = polygons_to_mask([defect.mask for defect in result.defects], 330, 200)
    assert mask[y0:y1, x0:x1].mean() > 0.3
    assert result.heat_map
    assert model.inspect(pixels, min_score=1).defects == ()


def test_train_reports_mislabelled_clean_images(model):
    training = model.bundle.manifest.training
    assert {"hidden90.jpg", "hidden91.jpg"} <= set(training["suspects"])
    page = get_report_path(model.bundle.directory).read_text("utf-8")
    assert "hidden90.jpg" in page
    assert ("Generated patches" in page) == (model.bundle.manifest.method == "gan-ocsvm")


def test_anomaly_model_long_frame_finds_crack_but_not_seams_or_lighting(model):
    lighting = np.linspace(0.7, 1.15, 2600)[:, None]
    frame = (make_strip_image(501, 2600, 700) * lighting).astype(np.uint8)
    assert model.inspect(frame).verdict == "ok"
    frame[300:2300, 411] //= 2
    boxes = as_boxes([defect.box for defect in model.inspect(frame).defects])
    assert len(boxes)
    assert np.allclose(boxes[:, ::2], 411, atol=40)
    if model.bundle.manifest.method == "anomaly":
        assert np.allclose(boxes, (411, 300, 412, 2300), atol=20)


@pytest.mark.parametrize(
    "corrupt",
    [lambda p: p // 40, lambda p: p | 255, lambda p: cv2.GaussianBlur(p, None, 4), lambda p: p[:9]],
)
def test_anomaly_model_corrupted_image_goes_to_review(model, corrupt):
    assert model.inspect(corrupt(make_strip_image(502))).verdict == "review"


def test_combine_reports_only_undetected_anomalies_as_unknown(models, starter, tmp_path):
    frame, x = make_strip_image(1, 200, 400, "hole")[0], 40
    frame[85:115, x - 15 : x + 15] += (
        np.random.default_rng(0).integers(0, 25, (30, 30)).astype("u1")
    )
    known = starter.inspect(frame).defects
    assert (
        run_cli("combine", "starter", models / "anomaly", "--out", tmp_path / "both").returncode
        == 0
    )
    both = millsight.combine(tmp_path / "both", models / "anomaly", tmp_path / "again")
    defects = both.inspect(frame).defects
    assert [d.box for d in defects if d.label != "unknown"] == [d.box for d in known] != []
    (unknown,) = (d for d in defects if d.label == "unknown")
    assert unknown.box[0] < x < unknown.box[2]
    assert both.inspect(frame // 40).verdict == "review"
    with pytest.raises(MillsightError, match="a detector is needed"):
        millsight.combine(models / "anomaly", "starter", tmp_path / "wrong")


def test_train_image_labels_and_area_rate_on_few_images_warns(tmp_path):
    for seed in range(9):
        pixels = (
            make_strip_image(seed, SIDE, SIDE)
            if seed < 6
            else make_strip_image(seed, SIDE, SIDE, "hole")[0]
        )
        save_image(pixels, tmp_path / "data" / ("good" if seed < 6 else "holed") / f"{seed}.png")
    options = {"method": "anomaly", "start_from": "starter", "settings": {"per_megapixels": 1}}
    model = millsight.train(tmp_path / "data", tmp_path / "model", epochs=60, **options)
    assert "too few to show a false-alarm rate of 5 %, which takes 19" in str(
        model.bundle.manifest.training["warnings"]
    )
    assert millsight.evaluate(tmp_path / "data", model, split="all")["pixel_auroc"] is None
    with pytest.raises(DataError, match="masks or boxes"):
        millsight.train(tmp_path / "data", tmp_path / "gan", method="gan-ocsvm")
