import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.common import make_strip_image

from millsight.imaging.synthetic_defects import add_synthetic_defect


@given(st.integers(0, 10**6), st.integers(32, 200), st.integers(32, 200), st.sampled_from([1, 3]))
def test_add_synthetic_defect_draws_visible_defect_in_its_mask(seed, height, width, channels):
    clean = np.dstack([make_strip_image(seed, height, width)] * channels)
    defective = clean.copy()
    mask = add_synthetic_defect(np.random.default_rng(seed), defective)
    difference = abs(defective.astype(int) - clean).max(axis=2)
    assert mask.sum() >= 3
    assert difference[mask].mean() > 0.5


def test_add_synthetic_defect_unreachable_contrast_changes_nothing():
    clean = make_strip_image()[..., None]
    pixels = clean.copy()
    assert not add_synthetic_defect(np.random.default_rng(0), pixels, min_contrast_scale=1e6).any()
    assert np.array_equal(pixels, clean)
