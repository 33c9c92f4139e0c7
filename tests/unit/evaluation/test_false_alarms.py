import numpy as np
import pytest
from scipy.stats import binom

from millsight.evaluation.false_alarms import (
    CONFIDENCE,
    TOLERANCE,
    calibrate_probability_threshold,
    calibrate_threshold,
    calibrate_threshold_by_area,
    count_allowed_alarms,
    find_label_outliers,
)


@pytest.mark.parametrize(("count", "rate"), [(10, 0.05), (32, 0.05), (600, 0.02), (90_000, 0.02)])
def test_count_allowed_alarms_any_sample_size_matches_binomial_bound(count, rate):
    allowed_count = count_allowed_alarms(count, rate)

    def is_allowed(alarm_count):
        is_confident = binom.cdf(alarm_count, count, TOLERANCE * rate) <= 1 - CONFIDENCE
        return is_confident and (alarm_count + 1) / (count + 1) <= rate

    assert is_allowed(allowed_count) and not is_allowed(allowed_count + 1)


@pytest.mark.parametrize(
    ("group_count", "size", "review_fraction"),
    [(6, 8, 0), (3, 200, 0), (19, 1, 0), (40, 6, 0), (400, 1, 0), (400, 1, 0.02)],
)
def test_calibrate_threshold_new_groups_keep_rate(group_count, size, review_fraction):
    rng, rates = np.random.default_rng(0), []

    def draw_images(count):
        scores = (rng.gumbel(size=(count, 1)) + rng.normal(0, 0.7, (count, size))).ravel()
        return scores, rng.random(len(scores)) < review_fraction

    new_scores, new_in_review = draw_images(40_000 // size + 1000)
    for _ in range(200):
        groups = np.arange(group_count).repeat(size)
        threshold, reason = calibrate_threshold(*draw_images(group_count), groups, 0.05)
        rates.append(np.mean((new_scores >= threshold) | new_in_review))
    assert (reason is None) == (group_count >= 30)
    assert 0.015 < np.mean(rates) < 0.055
    assert np.mean(np.array(rates) <= TOLERANCE * 0.05) > 0.75


def test_calibrate_threshold_reviews_use_up_rate_or_give_reason():
    scores, groups = np.arange(200.0), np.arange(200)
    results = [calibrate_threshold(scores, scores < count, groups, 0.05) for count in (0, 4, 11)]
    assert [int((scores >= threshold).sum()) for threshold, _ in results] == [9, 5, 5]
    assert [reason for _, reason in results[:2]] == [None, None]
    assert "cannot be met: 11 of 200" in results[2].reason


def test_calibrate_probability_threshold_saturated_scores_stay_within_unit_interval():
    for scores in (np.zeros(5), np.ones(5), np.zeros(0)):
        in_review, groups = np.zeros(len(scores), bool), list("abcde")[: len(scores)]
        threshold, reason = calibrate_probability_threshold(scores, in_review, groups, 0.02)
        assert scores.max(initial=0) <= threshold <= 1
        assert reason


def test_calibrate_threshold_by_area_enough_surface_counts_blobs():
    threshold, reason = calibrate_threshold_by_area(np.arange(500.0), 199, 0.05, 1)
    assert ((np.arange(500) >= threshold).sum(), reason) == (9, None)


def test_find_label_outliers_returns_only_far_outliers_highest_first():
    peaks = np.random.default_rng(0).normal(size=100)
    assert not len(find_label_outliers(peaks, synthetic_defect_score=0))
    peaks[[3, 7]] = 9, 12
    assert find_label_outliers(peaks, synthetic_defect_score=0).tolist() == [7, 3]
    assert find_label_outliers(peaks, synthetic_defect_score=20).tolist() == [7]
