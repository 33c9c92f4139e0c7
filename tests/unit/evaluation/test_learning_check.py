import pytest

from millsight.evaluation.learning_check import explain_failure_to_learn

METRICS = {
    "task": "detection",
    "defective_pictures": {"defect": 5, "review": 0, "ok": 5},
    "recall_by_size": [{"defects": 12, "recall": 0.5}],
    "auroc": 0.8,
    "auroc_interval": [0.45, 1],
    "map30": 0.01,
}


FEW_DEFECTS = {"task": "anomaly", "defective_pictures": {"defect": 0, "review": 0, "ok": 2}}


def make_classifier_metrics(*recalls):
    classes = {index: {"count": 9, "recall": recall} for index, recall in enumerate(recalls)}
    return {"task": "classification", "classes": classes}


@pytest.mark.parametrize(
    ("changes", "synthetic_auroc", "expected"),
    [
        ({}, None, None),
        ({"defective_pictures": {"defect": 0, "review": 4, "ok": 6}}, None, "none of the 10"),
        ({"recall_by_size": [{"defects": 12, "recall": 0.0}]}, None, "misses all 12"),
        ({"auroc": 0.58}, None, "AUROC 0.58"),
        ({"auroc": 0.58, "auroc_interval": [0.55, 0.61]}, None, None),
        ({"auroc": None}, None, "mAP30 0.010"),
        (make_classifier_metrics(1, 0, 0), None, "guessing gives 0.33"),
        (make_classifier_metrics(1, 0.5, 0.2), None, None),
        (FEW_DEFECTS, 0.95, None),
        (FEW_DEFECTS, 0.52, "synthetic defects"),
    ],
)
def test_explain_failure_to_learn_chance_level_gives_reason(changes, synthetic_auroc, expected):
    metadata = {"plain_flaw_auroc": synthetic_auroc, "plain_flaw_recall": 0.1}
    reason = explain_failure_to_learn(METRICS | changes, metadata)
    assert expected in reason if expected else reason is None
