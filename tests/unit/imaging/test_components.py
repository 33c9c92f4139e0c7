import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.imaging.components import find_peak_components


@given(st.integers(0, 10**6), st.floats(0.5, 1))
def test_find_peak_components_matches_labelling_of_whole_map(seed, min_value):
    values = np.random.default_rng(seed).random((9, 14), np.float32) ** 4
    labels, components = find_peak_components(values, min_value)
    count, expected_labels = cv2.connectedComponents((values >= min_value).view(np.uint8))
    expected_peaks = [values[expected_labels == label].max() for label in range(1, count)]
    assert [component.peak for component in components] == sorted(expected_peaks, reverse=True)
    for peak, label, *rectangle in components:
        mask = labels == label
        assert values[mask].max() == peak
        assert tuple(rectangle) == cv2.boundingRect(mask.view(np.uint8))
