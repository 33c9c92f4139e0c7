"""`calibrate` fits or sets thresholds, and writes a new model."""

import pytest
from support.common import make_simulated_dataset, write_yolo
from support.station import make_no_detection_bundle

import millsight
from millsight.core.errors import ConfigError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images = {
        name: (pixels, [("linear", box) for _, box in objects])
        for name, (pixels, objects) in make_simulated_dataset(30, side=160).items()
        if not objects or objects[0][0] == "line"
    }
    write_yolo(directory := tmp_path_factory.mktemp("data"), images)
    return directory


def get_thresholds(model):
    return {entry.name: entry.threshold for entry in model.classes}


def test_calibrate_lowers_only_thresholds_that_the_data_measures(data, tmp_path):
    blind = make_no_detection_bundle(tmp_path / "blind")
    model = millsight.calibrate(blind.directory, data, tmp_path / "new", false_alarms=0.2)
    thresholds, validation = get_thresholds(model), model.bundle.manifest.training["validation"]
    assert thresholds.pop("linear") < 0.7 and set(thresholds.values()) == {1}
    assert validation["missed_share"] < 0.5 and validation["false_alarm_share"] <= 0.2
    assert (tmp_path / "new-report" / "calibration.html").is_file()


def test_calibrate_manual_threshold_leaves_other_classes(starter, data, tmp_path):
    model = millsight.calibrate(starter, data, tmp_path / "new", thresholds={"Linear": 0.9})
    assert get_thresholds(model) == get_thresholds(starter) | {"linear": 0.9}


@pytest.mark.parametrize(
    ("thresholds", "expected_cause"),
    [({"rust": 0.5}, "no class is called 'rust'"), ({"linear": float("nan")}, "must lie")],
)
def test_calibrate_invalid_threshold_raises(data, tmp_path, thresholds, expected_cause):
    with pytest.raises(ConfigError, match=expected_cause):
        millsight.calibrate("starter", data, tmp_path / "new", thresholds=thresholds)
