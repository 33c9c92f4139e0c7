"""An exported file, in plain ONNX Runtime, gives Millsight's answers."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support.common import make_strip_image

import millsight
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.steps.segmentation import SegmentationStep
from millsight.standalone.builder import GraphBuilder

BUNDLES = Path(__file__).parents[1] / "fixtures/release_1/bundles"
SMALL_IMAGES = [make_strip_image(1, 72, 80, "hole")[0], make_strip_image(3, 72, 80)]


def open_export(model, directory):
    return onnxruntime.InferenceSession(millsight.export(model, directory)["path"])


def run_session(session, pixels):
    outputs = session.run(None, {"image": np.atleast_3d(pixels)})
    return {
        output.name: value for output, value in zip(session.get_outputs(), outputs, strict=True)
    }


@pytest.fixture(scope="module")
def starter_session(tmp_path_factory):
    return open_export("starter", tmp_path_factory.mktemp("export"))


def test_export_starter_gives_same_verdict_and_best_box(starter, starter_session):
    defective = make_strip_image(1, defect="hole")[0]
    outputs, expected = run_session(starter_session, defective), starter.inspect(defective)
    assert outputs["has_defect"]
    assert starter.classes[outputs["class_indices"][0]].name == expected.label
    assert outputs["scores"][0] == pytest.approx(expected.score, abs=0.05)
    assert outputs["boxes"][0] == pytest.approx(expected.defects[0].box, abs=3)


def test_export_starter_clean_image_gives_no_boxes(starter_session):
    outputs = run_session(starter_session, make_strip_image(2))
    assert not outputs["has_defect"]
    assert outputs["boxes"].shape == (0, 4)


@pytest.mark.parametrize("margin", [0, 60])
@pytest.mark.parametrize(("level", "noise"), [(0, 0), (5, 2), (128, 0), (128, 2), (255, 0)])
def test_export_blank_image_is_not_inspected(starter_session, level, noise, margin):
    blank = np.random.default_rng(0).normal(level, noise, (200, 200)).clip(0).astype(np.uint8)
    for pixels, expected in [(blank, False), (make_strip_image(2), True)]:
        outputs = run_session(starter_session, np.pad(pixels, ((0, 0), (margin, margin))))
        assert outputs["is_inspected"] == expected


def test_export_metadata_has_classes_thresholds_and_descriptions(starter, starter_session):
    stored = starter_session.get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(text) for key, text in stored.items()}
    assert metadata["classes"] == [entry.name for entry in starter.classes]
    assert metadata["thresholds"] == [entry.threshold for entry in starter.classes]
    assert list(metadata["outputs"]) == [output.name for output in starter_session.get_outputs()]
    assert all(output["description"] for output in metadata["outputs"].values())
    assert any("Tiling" in text for text in metadata["omitted"])


@pytest.mark.parametrize("name", ["classify", "detect_classify", "detect_map", "map_gan"])
def test_export_image_bundle_gives_scores_of_same_engine(name, tmp_path):
    bundle = Bundle.open(BUNDLES / name)
    unchecked = replace(
        bundle, manifest=bundle.manifest.model_copy(update={"quality_limits": None})
    )
    model = millsight.ImageModel(unchecked, device="onnxruntime-cpu")
    session = open_export(model, tmp_path)
    assert not run_session(session, np.zeros((72, 80), np.uint8))["is_inspected"]
    for pixels in SMALL_IMAGES:
        outputs, expected = run_session(session, pixels), model.inspect(pixels)
        assert outputs["has_defect"] == (expected.verdict == "defect")
        if name != "detect_map" or not expected.defects:  # A covered anomaly's score is dropped.
            assert outputs["defect_score"] == pytest.approx(expected.score, abs=0.05)
        if "boxes" in outputs:
            boxes = [defect.box for defect in expected.defects if defect.label != "unknown"]
            assert np.allclose(outputs["boxes"], np.reshape(boxes, (-1, 4)), atol=1.5)


def test_export_without_surface_limits_uses_tile_limits(starter, tmp_path):
    manifest, model = starter.bundle.manifest, starter.with_options()
    changes = {"task": "classification"}
    model.bundle = replace(starter.bundle, manifest=manifest.model_copy(update=changes))
    session = open_export(model, tmp_path)
    images = [make_strip_image(2), *(np.full((64, 64), level, np.uint8) for level in (0, 128, 255))]
    results = [run_session(session, pixels)["is_inspected"] for pixels in images]
    assert results == [True, False, False, False]


def make_dark_spot_segmenter(starter, scale):
    """A bundle whose one class is any cell of 4 x 4 pixels that is darker than 50."""
    graph = GraphBuilder()
    patches = graph.add_input("tiles", np.uint8, ["count", "height", "width", 4], "")
    rows = graph.ReduceMean(patches.cast(np.float32), [3], keepdims=0).add_axes(1)
    cells = graph.AveragePool(rows, kernel_shape=[4, 1], strides=[4, 1])
    logits = graph.SpaceToDepth(graph.Sub(50.0, cells) / 10.0, blocksize=2)
    graph.add_output("logits", logits, np.float32, ["count", 4, "rows", "columns"], "")
    pooled = graph.AveragePool(cells, kernel_shape=[8, 8], strides=[8, 8])
    features = graph.Tile(pooled, [1, 64, 1, 1])
    graph.add_output("features", features, np.float32, ["count", 64, "y", "x"], "")
    step = SegmentationStep(graph="s", precision="float32", score_cell_count=3, max_ood_score=1e9)
    changes = {
        "steps": (step,),
        "classes": starter.classes[:1],
        "preprocessing": PreprocessingConfig(colour=False, scale=scale, tile=64, whole_frames=True),
        "quality_limits": None,
    }
    manifest = starter.bundle.manifest.model_copy(update=changes)
    parts = starter.bundle.parts | {"s": graph.build_model().SerializeToString()}
    bundle = replace(starter.bundle, manifest=manifest, parts=parts)
    return millsight.ImageModel(bundle, device="onnxruntime-cpu")


@pytest.mark.parametrize("scale", [0.5, 0.35])
def test_export_segmenter_gives_same_score_and_mask_extent(starter, scale, tmp_path):
    model = make_dark_spot_segmenter(starter, scale)
    pixels = make_strip_image(4, 157, 243)
    pixels[40:90, 100:170] = 30
    outputs, expected = run_session(open_export(model, tmp_path), pixels), model.inspect(pixels)
    rows, columns = np.nonzero(outputs["masks"][0])
    assert outputs["masks"].shape == (1, 157, 243)
    assert outputs["class_scores"][0] == pytest.approx(expected.score, abs=0.002)
    extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert extent == pytest.approx(expected.defects[0].box, abs=2 / scale)


@pytest.mark.parametrize("name", ["rows_graph", "rows_trees"])
def test_export_table_bundle_gives_same_probabilities(name, tmp_path):
    model = millsight.load(BUNDLES / name)
    session = open_export(model, tmp_path)
    rows = np.random.default_rng(0).normal(0, 2, (200, session.get_inputs()[0].shape[1]))
    rows[::2], rows[::7, 1] = rows[::2].round(), np.nan
    (probabilities,) = session.run(["probabilities"], {"rows": rows})
    assert np.allclose(probabilities, model.scorer(rows), atol=1e-4)


def test_export_existing_foreign_file_is_not_replaced(tmp_path):
    (tmp_path / "model.onnx").write_text("another program's file")
    with pytest.raises(millsight.MillsightError, match="was not written by this command"):
        millsight.export(BUNDLES / "rows_graph", tmp_path / "model.onnx")
