import numpy as np
import pytest

from millsight.tabular.scoring import UNDECIDED, select_classes


@pytest.mark.parametrize(
    ("probabilities", "min_score", "expected"),
    [
        ([0.6, 0.3, 0.1], None, 0),
        ([0.4, 0.3, 0.3], None, UNDECIDED),
        ([0.3, 0.3, 0.4], None, 2),
        ([0.6, 0.3, 0.1], 0.3, 1),
        ([0.1, 0.8, 0.1], 0.9, UNDECIDED),
    ],
)
def test_select_classes_harmless_class_needs_a_majority(probabilities, min_score, expected):
    is_harmless = np.array([True, False, False])
    assert select_classes(np.array([probabilities]), is_harmless, min_score).tolist() == [expected]
