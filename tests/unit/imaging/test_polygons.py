import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.imaging.masks import mask_to_polygons, polygons_to_mask


@given(st.integers(0, 1000))
def test_polygons_to_mask_inverts_mask_to_polygons(seed):
    cells = np.random.default_rng(seed).random((6, 8)) < 0.5
    filled = polygons_to_mask([mask_to_polygons(cells, (0, 0, 80, 60))], 80, 60)
    assert (filled[5::10, 5::10] == cells).all()
