import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from millsight.evaluation.roc import (
    compute_binned_auroc,
    compute_binned_average_precision,
    compute_recall_at_rate,
    sum_by_score,
)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(4, 200))
def test_binned_metrics_with_ties_and_weights_equal_scikit_learn(seed, count):
    rng = np.random.default_rng(seed)
    defective, weights = np.arange(count) % 3 == 0, rng.integers(1, 4, count)
    scores = (rng.normal(size=count) + defective).round(1)
    bins = sum_by_score(scores, weights * defective), sum_by_score(scores, weights * ~defective)
    assert np.isclose(
        compute_binned_auroc(*bins), roc_auc_score(defective, scores, sample_weight=weights)
    )
    expected = average_precision_score(defective, scores, sample_weight=weights)
    assert np.isclose(compute_binned_average_precision(*bins), expected)
    alarms, recalls, _ = roc_curve(
        defective, scores, sample_weight=weights, drop_intermediate=False
    )
    assert np.isclose(compute_recall_at_rate(*bins, 0.05), recalls[alarms <= 0.05].max())
    # scikit-learn rescales a partial area so that chance is 0.5.
    partial = roc_auc_score(defective, scores, sample_weight=weights, max_fpr=0.3)
    assert np.isclose(compute_binned_auroc(*bins, 0.3), 0.15 + 0.85 * (2 * partial - 1))
