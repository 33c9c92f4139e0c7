import numpy as np
import pytest
from support.common import make_sample

from millsight.core.boxes import Detections, as_boxes
from millsight.evaluation.matching import match_detections
from millsight.evaluation.thresholds import fit_thresholds, limit_extrapolation, raise_thresholds
from millsight.runtime.results import PipelineResult

BOX, OTHER_BOX = (0, 0, 10, 10), (50, 50, 60, 60)


def make_detections(*rows):
    boxes, scores = as_boxes([box for box, _ in rows]), np.array([score for _, score in rows])
    return Detections(boxes, scores, np.zeros(len(rows), int))


@pytest.mark.parametrize(
    ("threshold", "clean_score", "expected"),
    [(0.99, 0.9, 0.9001), (0.8, 0.9, 0.8), (0.9, 0.1, 0.5)],
)
def test_limit_extrapolation_stops_above_highest_clean_score(threshold, clean_score, expected):
    results = [PipelineResult(9, 9, Detections.empty(), (), score) for score in (clean_score, 0.95)]
    assert limit_extrapolation(threshold, results, [True, False]) == pytest.approx(expected)


def test_fit_thresholds_clean_images_raise_threshold_to_meet_rate():
    samples = [make_sample([BOX], "a")] * 100
    predictions = [
        make_detections((BOX, score), (OTHER_BOX, 0.15)) for score in np.linspace(0.3, 0.9, 100)
    ]
    harmless = np.array([False])
    (threshold,) = fit_thresholds(match_detections(samples, predictions, ["a"]), harmless, 0.1)
    assert 0.15 < threshold <= 0.3

    alarms = [make_detections((BOX, score)) for score in (0.6, 0.4, 0.35, *[0.1] * 27)]
    matches = match_detections(samples + [make_sample()] * 30, predictions + alarms, ["a"])
    assert fit_thresholds(matches, harmless, 0.1) == pytest.approx([0.402])


def test_fit_thresholds_raises_only_class_with_false_positives():
    target = make_sample([BOX, OTHER_BOX], "ab")
    correct = Detections(target.boxes, np.array([0.5, 0.5]), np.array([0, 1]))
    matches = match_detections(
        [target, make_sample()], [correct, make_detections((BOX, 0.6))], ["a", "b"]
    )
    raised, unchanged = fit_thresholds(matches, np.array([False, False]), 0)
    assert unchanged < 0.5 < 0.6 < raised


def raise_one_threshold(true_scores, clean_scores, review_count=0):
    samples = [make_sample([BOX], "a")] * len(true_scores) + [make_sample()] * len(clean_scores)
    scores = [*true_scores, *clean_scores]
    predictions = [Detections(as_boxes([BOX]), np.array([s]), np.zeros(1, int)) for s in scores]
    in_review = np.isin(np.arange(len(scores)) - len(true_scores), np.arange(review_count))
    groups = list(map(str, range(len(scores))))
    matches = match_detections(samples, predictions, ["a"])
    return raise_thresholds(matches, np.array([0.3]), np.array([False]), in_review, groups, 0.05)[0]


def test_raise_thresholds_high_clean_scores_and_reviews_meet_rate():
    true_scores, clean_scores = np.linspace(0.8, 0.99, 50), np.linspace(0.1, 0.9, 200)
    thresholds = [raise_one_threshold(true_scores, clean_scores, count) for count in (0, 4)]
    assert [int((clean_scores >= threshold).sum()) for threshold in thresholds] == [9, 5]


def test_raise_thresholds_mislabelled_clean_images_still_find_defects():
    true_scores = np.linspace(0.6, 0.9, 50)
    assert (true_scores >= raise_one_threshold(true_scores, [0.99] * 40)).sum() == 10
