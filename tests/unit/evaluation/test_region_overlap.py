import numpy as np
from support.common import make_sample

from millsight.evaluation.region_metrics import compute_region_metrics


def test_region_metrics_empty_mask_has_small_error_and_zero_iou():
    samples = [make_sample([(0, 0, 20, 20)], ["pit"]), make_sample()]
    empty = np.zeros((200, 200), bool)
    assert compute_region_metrics(samples, [empty] * 2) == {
        "misclassification_error": 0.005,
        "region_iou": 0,
    }
    half = empty.copy()
    half[:10, :20] = True
    assert compute_region_metrics(samples, [half, empty])["region_iou"] == 0.5
