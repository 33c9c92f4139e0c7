from dataclasses import replace

import pytest
from support.common import make_sample, make_strip_image, save_image

from millsight.api import threshold_updates
from millsight.evaluation.matching import predict_for_evaluation
from millsight.runtime.model import ImageModel


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A hole, which the model and the built-in check both report, and two clean images."""
    directory = tmp_path_factory.mktemp("validation")
    images = [make_strip_image(1, defect="hole")[0], make_strip_image(2), make_strip_image(3)]
    return [
        replace(make_sample(), path=save_image(pixels, directory / f"{index}.png"))
        for index, pixels in enumerate(images)
    ]


@pytest.mark.parametrize(("whole_frames", "expected_count"), [(True, 1), (False, 3)])
def test_update_thresholds_inspects_again_only_what_can_change(
    whole_frames, expected_count, starter, samples, monkeypatch
):
    manifest = starter.bundle.manifest
    preprocessing = manifest.preprocessing.model_copy(update={"whole_frames": whole_frames})
    manifest = manifest.model_copy(update={"preprocessing": preprocessing})
    model = ImageModel(replace(starter.bundle, manifest=manifest))
    old_predictions = predict_for_evaluation(model.pipeline, samples)
    inspected_samples = []

    def record_and_predict(pipeline, stale_samples):
        inspected_samples.extend(stale_samples)
        return predict_for_evaluation(pipeline, stale_samples)

    monkeypatch.setattr(threshold_updates, "predict_for_evaluation", record_and_predict)
    thresholds = [1.0] * len(model.classes)
    new_model, predictions = threshold_updates.update_thresholds(
        model, thresholds, samples, old_predictions
    )

    def list_defects(results):
        return list(map(new_model.list_defects, results))

    expected = list_defects(predict_for_evaluation(new_model.pipeline, samples))
    assert list_defects(predictions) == expected != list_defects(old_predictions)
    assert len(inspected_samples) == expected_count
