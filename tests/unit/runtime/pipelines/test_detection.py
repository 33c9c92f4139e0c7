from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from millsight.core.errors import ImageError
from millsight.core.reasons import ReasonCode
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.manifest import DefectClass, PreprocessingConfig, QualityLimits
from millsight.runtime.pipelines.detection import DetectionPipeline
from millsight.runtime.quality import OodScorer, TileQualityChecker


class BrightnessSession(InferenceSession):
    """Gives each tile one box, whose score is the tile's brightness."""

    def __call__(self, batch):
        boxes = np.tile([8.0, 8, 24, 24], (len(batch), 1, 1))
        scores = batch.mean(axis=(1, 2, 3)).reshape(-1, 1, 1) / 200
        return boxes, scores, np.zeros((len(batch), 1))


@pytest.fixture
def pipeline():
    preprocessing = PreprocessingConfig(colour=False, scale=0.5, tile=64)
    classes = [DefectClass(name="pit", threshold=0.5)]
    return DetectionPipeline(BrightnessSession(), preprocessing, classes)


def make_image(level, height=128, width=128):
    return np.full((height, width), level, np.uint8)


def test_run_mixed_shapes_and_errors_keeps_input_order(pipeline):
    images = [make_image(level, width=64 + 64 * (level % 3)) for level in range(40)]
    outcomes = list(pipeline.run([*images[:20], "missing.png", *images[20:]]))
    assert isinstance(outcomes.pop(20), ImageError)
    assert [round(200 * result.max_defect_score) for result in outcomes] == list(range(40))


def test_run_reports_boxes_from_threshold_in_source_pixels(pipeline):
    below, above = pipeline.run([make_image(99), make_image(100)])
    assert not below.detections
    assert above.detections.boxes.tolist() == [[16, 16, 48, 48]]


def test_run_beside_tiled_image_reports_no_fragment_below_threshold(pipeline):
    results = pipeline.run([make_image(99), make_image(99, width=400)])
    assert [len(result.detections) for result in results] == [0, 0]


def test_run_min_score_applies_to_that_call_only(pipeline):
    assert next(pipeline.run([make_image(60)], min_score=0.2)).detections
    assert not next(pipeline.run([make_image(60)])).detections


def test_run_tiny_image_is_uninspected(pipeline):
    (region,) = next(pipeline.run([make_image(200, height=20)])).uninspected
    assert (region.box, region.code) == ((0, 0, 128, 20), ReasonCode.TOO_SMALL)


@pytest.mark.parametrize("width", [128, 400])
@pytest.mark.parametrize(
    ("ood_score", "margin", "has_detections", "is_uninspected"),
    [
        (0.9, 1.5, True, False),
        (1.4, 1.5, True, True),
        (1.6, 1.5, False, True),
        (1.4, 1, False, True),
    ],
)
def test_run_out_of_distribution_image_keeps_detections_within_margin(
    pipeline, width, ood_score, margin, has_detections, is_uninspected
):
    limits = QualityLimits(
        dark_level=1,
        dark_fraction=(1, 1),
        bright_fraction=(1, 1),
        detail=0,
        sharpness=0,
        max_ood_score=1,
        discard_margin=margin,
    )
    checker = TileQualityChecker(limits, OodScorer(np.ones((1, 1)), np.array([[ood_score]])))
    (result,) = replace(pipeline, quality_checker=checker).run([make_image(150, width=width)])
    assert bool(result.detections) == has_detections
    assert [region.box for region in result.uninspected] == [(0, 0, width, 128)] * is_uninspected


def test_pipeline_is_immutable(pipeline):
    with pytest.raises(FrozenInstanceError):
        pipeline.suppress = False
    with pytest.raises(ValueError, match="read-only"):
        pipeline.thresholds[0] = 0
