import numpy as np
import pytest

from millsight.tabular.learning_check import explain_chance_agreement


@pytest.mark.parametrize("class_sizes", [[5, 5], [98, 2], [900, 50, 1]])
def test_explain_chance_agreement_perfect_predictions_pass(class_sizes):
    targets = np.repeat(np.arange(len(class_sizes)), class_sizes)
    assert explain_chance_agreement(targets, targets, len(targets)) is None


def test_explain_chance_agreement_majority_class_predictions_fail():
    targets = np.repeat([0, 1], [980, 20])
    explanation = explain_chance_agreement(targets, np.zeros_like(targets), len(targets))
    assert "accuracy 0.98; guessing gives 0.98" in explanation


@pytest.mark.parametrize(("row_count", "class_count"), [(30, 2), (200, 7), (5000, 3)])
def test_explain_chance_agreement_random_predictions_rarely_pass(row_count, class_count):
    trials = np.random.default_rng(0).integers(class_count, size=(200, 2, row_count))
    pass_count = sum(explain_chance_agreement(*trial, row_count) is None for trial in trials)
    assert pass_count <= 10
