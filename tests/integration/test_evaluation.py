import json

import numpy as np
from pydantic import TypeAdapter
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    save_image,
    write_voc,
)

import millsight
from millsight.evaluation.metrics import DetectionMetrics


def test_evaluate_known_case_gives_expected_metrics(tmp_path, starter):
    pixels, _ = make_strip_image(1, defect="hole")
    (defect,) = starter.inspect(pixels).defects
    x0, y0, x1, y1 = defect.box
    images = {
        "right": (pixels, [(defect.label, (x0, y0, x1, y1))]),
        "missed": (make_strip_image(2), [("blister", (0, 0, 10, 10))]),
    }
    write_voc(tmp_path, images)
    save_image(make_strip_image(3), tmp_path / "good" / "clean.png")
    save_image(pixels[::-1], tmp_path / "good" / "alarm.png")
    metrics = millsight.evaluate(tmp_path, starter)
    assert metrics["classes"]["blister"]["ap50"] == 0
    assert metrics["unknown_classes"] == ["blister"]
    assert metrics["classes"][defect.label]["recall"] == 1
    assert (metrics["precision"], metrics["recall"]) == (0.5, 0.5)
    assert (
        metrics["missed_share"] == metrics["false_alarm_share"] == metrics["located_share"] == 0.5
    )
    counts, index = np.array(metrics["confusion"]["counts"]), metrics["confusion"]["labels"].index
    assert counts[index(defect.label), index(defect.label)] == counts[index("blister"), -1] == 1
    assert counts.sum() == 3
    assert 0 < metrics["dice"] < 1
    assert metrics["roc"][2] == metrics["recall_at_2"]
    assert sum(entry["defects"] for entry in metrics["recall_by_size"]) == 2


def test_evaluate_detection_metrics_match_their_schema(tmp_path, starter):
    write_voc(tmp_path, make_simulated_dataset(3))
    metrics = millsight.evaluate(tmp_path, starter)
    assert TypeAdapter(DetectionMetrics).validate_json(json.dumps(metrics), strict=True) == metrics


def test_check_small_dataset_gives_json_with_counts_and_weaknesses(tmp_path):
    write_voc(tmp_path / "train", make_simulated_dataset(4))
    description = millsight.check(tmp_path)
    assert json.loads(json.dumps(description)) == description
    assert description["classes"]["hole"]["pictures"] == {"train": 2}
    assert {issue["kind"] for issue in description["problems"]} == {"weak data"}
