"""A commissioning model that learnt nothing is detected, and refused outside the loop."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.common import make_sample, make_strip_image, save_image

import millsight
from millsight.api.commission_training import _check_learning
from millsight.api.load import resolve_model
from millsight.core.errors import BundleError
from millsight.core.output import open_output_directory
from millsight.evaluation.matching import predict_for_evaluation
from millsight.runtime.bundle import MANIFEST_FILE, Bundle, stage_bundle


@pytest.mark.parametrize(("is_defect_visible", "expected"), [(True, None), (False, "finds none")])
def test_check_learning_uses_training_frames_if_validation_is_clean(
    starter, tmp_path, is_defect_visible, expected
):
    defective, box = make_strip_image(1, defect="hole")
    clean_path = save_image(make_strip_image(2), tmp_path / "clean.png")
    path = save_image(defective, tmp_path / "hole.png") if is_defect_visible else clean_path
    train = [replace(make_sample([box], [starter.inspect(defective).label]), path=path)]
    val = [replace(make_sample(), path=clean_path)]
    job = SimpleNamespace(train=train, is_clean=lambda sample: not sample.labels)
    failure = _check_learning(starter, job, val, predict_for_evaluation(starter.pipeline, val))
    assert expected in failure if expected else failure is None


def test_untrained_bundle_is_refused_by_path_and_as_loaded_model(starter, tmp_path):
    manifest = starter.bundle.manifest.model_copy(update={"training": {"failure_to_learn": "x"}})
    with open_output_directory(tmp_path, "train", [MANIFEST_FILE]) as directory:
        stage_bundle(directory, manifest, starter.bundle.parts)
        directory.commit(last=MANIFEST_FILE)
    model = starter.with_options()
    model.bundle = Bundle.read_files(tmp_path)
    for function, argument in [(millsight.load, tmp_path), (resolve_model, model)]:
        with pytest.raises(BundleError, match="learnt nothing"):
            function(argument)
