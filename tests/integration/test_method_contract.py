"""The contract that every detector and image classifier in the registry keeps."""

import shutil
import sys
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from support.common import (
    make_strip_image,
    read_result_records,
    save_image,
    write_yolo,
)
from support.training import (
    assert_static_shape_matches,
    make_marked_image,
    skip_quantization,  # noqa: F401
)

import millsight
from millsight.api.training_output import get_report_path
from millsight.core.errors import MillsightError
from millsight.imaging.masks import polygons_to_mask
from millsight.methods.registry import METHODS, load_method
from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.runtime.graph_outputs import ClassifierOutput, DetectorOutput, SegmenterOutput
from millsight.runtime.segmentation.network_input import pack_patches

# The smallest form of each, so that the sweep stays quick.
SMALLEST = {
    "backbone": MOBILENET_V4_SMALL,
    "size": 64,
    "classifier_size": 64,
    "schedule": "one-stage",
    "answer_with": "one-to-many",
}
METHOD_SETTINGS = {
    "segmenter": {"preset": "large"},
    "yolov10": {"answer_with": "one-to-one"},
    "yolov4": {"width": 0.125},
    "fuzzy-hybrid": {"keep_detector": True},
}
EPOCHS = {
    "yolov4": 22,
    "fuzzy-hybrid": 30,
    "classifier": 20,
    "fuzzy-resnet": 20,
    "hog-lbp-fusion": 32,
    "faster-rcnn": 12,
    "centernet": 28,
}
SLOW_METHODS = {
    "yolov10",
    "yolov4",
    "faster-rcnn",
    "centernet",
    "fuzzy-yolo",
    "fuzzy-hybrid",
    "hog-lbp-fusion",
}
QUANTIZATION = "millsight.training.export.quantization"


def list_methods(task):
    return [
        pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_METHODS else [])
        for name, method_task in METHODS.items()
        if method_task == task
    ]


@pytest.fixture(scope="module", autouse=True)
def shorten_calibration():
    """The images are alike, so a few calibrate as well as many."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{QUANTIZATION}._MAX_CALIBRATION_TILES", 16)
        patch.setattr(f"{QUANTIZATION}._FLOAT_FRACTIONS", [0.0])
        patch.setattr("millsight.training.tasks.detection._QUALITY_FIT_BATCH_COUNT", 6)
        yield


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    kinds = ["hole", "glint", None] * 40
    write_yolo(root, {str(seed): make_marked_image(seed, kind) for seed, kind in enumerate(kinds)})
    return root


def make_masked_image(seed, kind):
    pixels, mask = make_strip_image(seed, 64, 64), np.zeros((64, 64), np.uint8)
    if kind != "good":
        x, y = np.random.default_rng(seed).integers(4, 38, 2)
        mask[y : y + 22, x : x + 22] = 255
        pixels[mask > 0] = pixels[mask > 0] // 3 + (170 if kind == "glint" else 0)
    return pixels, mask


@pytest.fixture(scope="module")
def get_dataset(dataset, tmp_path_factory):
    """The fusion learns regions, so it gets class directories with masks."""
    root = tmp_path_factory.mktemp("masks")
    for seed, kind in enumerate(["hole", "glint", "good"] * 40):
        pixels, mask = make_masked_image(seed, kind)
        save_image(pixels, root / kind / f"{seed}.jpg", quality=98)
        save_image(mask, root / kind / f"{seed}.png")
    return lambda method: root if method == "hog-lbp-fusion" else dataset


@pytest.fixture(scope="module")
def get_model(get_dataset, weights_file, tmp_path_factory):
    """Train each method once, and load its bundle from another directory."""

    @cache
    def train_model(method):
        root = tmp_path_factory.mktemp("model")
        fields = load_method(method).settings_class.model_fields
        settings = {name: value for name, value in SMALLEST.items() if name in fields}
        trained = millsight.train(
            get_dataset(method),
            root / "first",
            method=method,
            epochs=EPOCHS.get(method, 30),
            test_share=True,
            settings=settings | METHOD_SETTINGS.get(method, {}),
            backbone_weights=weights_file if "backbone" in fields else None,
            start_from=train_model("fuzzy-yolo").bundle.directory
            if method == "fuzzy-hybrid"
            else None,
        )
        model = millsight.load(shutil.move(root / "first", root / method))
        shutil.move(root / "first-report", root / f"{method}-report")
        assert model.id == trained.id
        return model

    return train_model


@pytest.fixture(scope="module", params=list_methods("detection"))
def detector(request, get_model):
    return get_model(request.param)


@pytest.fixture(scope="module", params=list_methods("classification"))
def classifier(request, get_model):
    return get_model(request.param)


@pytest.fixture(scope="module", params=list_methods("detection") + list_methods("classification"))
def model(request, get_model):
    return get_model(request.param)


def test_detector_test_split_reaches_min_map(detector, dataset):
    metrics = millsight.evaluate(dataset, detector)
    assert (metrics["split"], metrics["pictures"], metrics["warnings"]) == ("test", 18, [])
    assert metrics["map30"] > 0.6
    assert metrics["clean_pictures"]["ok"] >= 4


def test_detector_wide_frame_is_tiled_and_defect_found(detector):
    frame, ((_, (x0, _, x1, _)),) = make_marked_image(3, "hole", width=600)
    boxes = [defect.box for defect in detector.inspect(frame, min_score=0.02).defects]
    assert any(box[0] < (x0 + x1) / 2 < box[2] for box in boxes)


def test_classifier_test_split_reaches_min_accuracy(classifier, get_dataset):
    metrics = millsight.evaluate(get_dataset(classifier.bundle.manifest.method), classifier)
    assert metrics["accuracy"] > 0.8
    assert metrics["clean_pictures"]["ok"] >= 4


def test_classifier_black_image_goes_to_review(classifier):
    assert classifier.inspect(np.zeros((64, 64), np.uint8)).verdict == "review"


def test_classifier_oversized_image_is_not_inspected(classifier):
    assert "much larger" in classifier.inspect(make_strip_image(1, 64, 4000)).reason


def test_export_metric_equals_a_validation_in_pytorch(model):
    metadata = model.bundle.manifest.training
    (metrics,) = (value for key, value in metadata.items() if key.endswith("_by_precision"))
    assert min(abs(row[1] - metrics["float32"]) for row in metadata["validations"]) < 0.005


def test_export_graph_outputs_have_runtime_names(model):
    output_types = {
        "detect": DetectorOutput,
        "classify": ClassifierOutput,
        "segment": SegmenterOutput,
    }
    for step in model.bundle.manifest.steps:
        graph = onnx.load_from_string(model.bundle.parts[step.graph]).graph
        names = tuple(output.name for output in graph.output)
        assert names == output_types[step.kind]._fields[: len(names)]


def test_export_static_shape_gives_same_scores(model):
    tiles = np.stack([make_marked_image(seed, "hole")[0][..., None] for seed in range(2)])
    for step in model.bundle.manifest.steps:
        if step.kind == "segment":
            tiles = pack_patches(tiles)
        assert_static_shape_matches(model.bundle.parts[step.graph], tiles)


def test_export_standalone_graph_finds_the_defect(model, tmp_path):
    session = onnxruntime.InferenceSession(millsight.export(model, tmp_path)["path"])
    images = make_masked_image(500, "hole")[0], make_strip_image(500, 64, 64)
    defective, clean = (session.run(["defect_score"], {"image": x[..., None]})[0] for x in images)
    assert defective > clean + 0.05


def test_train_writes_report_without_telemetry(model):
    assert "Training loss" in get_report_path(model.bundle.directory).read_text("utf-8")
    assert sys.modules["openvino_telemetry"] is None


@pytest.mark.slow
def test_inspect_fuzzy_hybrid_record_and_report_have_fuzzy_outputs(get_model, tmp_path):
    pixels, ((_, (x0, y0, x1, y1)),) = make_marked_image(3, "hole")
    millsight.inspect(
        save_image(pixels, tmp_path / "a.png"), tmp_path, model=get_model("fuzzy-hybrid")
    )
    (record,) = read_result_records(tmp_path)
    defect = record["defects"][0]
    assert max(defect["memberships"], key=defect["memberships"].get) == "hole"
    assert all(0 < width < 32 for width in defect["centre_width"])
    corners = np.concatenate(defect["mask"]).reshape(-1, 2)
    assert (corners > (x0 - 8, y0 - 8)).all() and (corners < (x1 + 8, y1 + 8)).all()
    assert record["heat_map"] in (tmp_path / "report.html").read_text("utf-8").replace(
        "\\u002b", "+"
    )
    assert next(millsight.read_results(tmp_path)).to_dict() == record


@pytest.mark.slow
def test_hybrid_keep_detector_reuses_graph_and_adds_classifier(get_model):
    start, bundle = get_model("fuzzy-yolo").bundle, get_model("fuzzy-hybrid").bundle
    assert bundle.parts["detector.onnx"] == start.parts["detector.onnx"]
    assert bundle.manifest.steps[-1].kind == "classify"
    assert "keep_detector" not in bundle.manifest.settings
    assert bundle.manifest.training["minutes"] > start.manifest.training["minutes"]


def test_hybrid_keep_detector_from_other_method_raises(dataset, tmp_path):
    options = {"method": "fuzzy-hybrid", "settings": {"keep_detector": True}}
    with pytest.raises(MillsightError, match="with a fuzzy-yolo model"):
        millsight.train(dataset, tmp_path, start_from="starter", **options)


@pytest.mark.usefixtures("skip_quantization")
@pytest.mark.slow
def test_hybrid_start_from_trains_both_stages_and_keeps_accuracy(get_model, dataset, tmp_path):
    start = get_model("fuzzy-hybrid").bundle.directory
    model = millsight.train(dataset, tmp_path, start_from=start, epochs=2, test_share=True)
    assert [entry.name for entry in model.classes] == ["glint", "hole", "unknown"]
    assert millsight.evaluate(dataset, model)["map30"] > 0.5


def test_compare_separates_different_models_but_not_copies(get_model, dataset, tmp_path):
    detector = get_model("detector")
    twin = shutil.copytree(detector.bundle.directory, tmp_path / "twin")
    result = millsight.compare(dataset, [detector, twin, "starter"], out=tmp_path / "out")
    same, better, _ = result["conclusions"]
    assert same.startswith("This data cannot separate detector from twin")
    assert better.startswith("detector is better than starter")
    assert any("starter" in text and "glint, hole" in text for text in result["warnings"])
    assert all(model["pictures_a_second"] > 0 for model in result["models"].values())
    assert '"predictions"' in (tmp_path / "out" / "comparison.html").read_text("utf-8")
    on_all = millsight.compare(dataset, [detector, "starter"], split="all")
    assert any(t.startswith("detector:") and "were trained on" in t for t in on_all["warnings"])
    with pytest.raises(MillsightError, match="classifier is for classification"):
        millsight.compare(dataset, [detector, get_model("classifier")])


@pytest.mark.slow
def test_fusion_test_split_reaches_min_region_iou(get_model, get_dataset):
    metrics = millsight.evaluate(get_dataset("hog-lbp-fusion"), get_model("hog-lbp-fusion"))
    assert metrics["region_iou"] > 0.6
    assert metrics["misclassification_error"] < 0.04


@pytest.mark.slow
def test_fusion_branch_weights_are_proportional_to_validation_accuracy(get_model):
    branches = get_model("hog-lbp-fusion").bundle.manifest.training["branches"].values()
    accuracies = np.array([branch["accuracy"] for branch in branches])
    assert len(branches) == 2
    assert [branch["weight"] for branch in branches] == pytest.approx(
        accuracies / accuracies.sum(), abs=1e-3
    )


@pytest.mark.slow
def test_fusion_noisy_image_is_filtered_by_bundle(get_model):
    model = get_model("hog-lbp-fusion")
    assert model.bundle.manifest.preprocessing.filters == ("adaptive-median",)
    pixels, mask = make_masked_image(500, "hole")
    noise = np.random.default_rng(0).random((64, 64))
    record = model.inspect(np.where(noise < 0.1, np.uint8(255) * (noise < 0.05), pixels))
    assert record.label == "hole"
    assert (polygons_to_mask([record.defects[0].mask], 64, 64) != (mask > 0)).mean() < 0.05
