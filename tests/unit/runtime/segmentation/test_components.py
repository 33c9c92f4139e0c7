import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from millsight.runtime.segmentation.components import extract_components, unshuffle_map


@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_extract_components_stay_in_frame_and_keep_the_peak(seed, offset):
    class_map = cv2.blur(
        np.random.default_rng(seed).normal(offset, 6, (12, 20)).astype("f"), (3, 3)
    )
    components = list(extract_components(class_map, 0, 0, 0, 8, (155, 93)))
    peak_score = 1 / (1 + np.exp(-class_map.max()))
    assert max(component.score for component in components) == pytest.approx(peak_score)
    for _, _, (x0, y0, x1, y1), details in components:
        assert 0 <= x0 < x1 <= 155 and 0 <= y0 < y1 <= 93
        assert 0 < details["area"] <= (x1 - x0) * (y1 - y0) + 0.1


def test_unshuffle_map_matches_pixel_shuffle():
    logits = torch.arange(4 * 3 * 5.0).reshape(1, 4, 3, 5)
    assert np.array_equal(unshuffle_map(logits[0].numpy()), torch.pixel_shuffle(logits, 2)[0, 0])
