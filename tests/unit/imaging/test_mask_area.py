import numpy as np
import pytest

from millsight.imaging.masks import compute_area_fraction_below, mask_to_polygons


def test_compute_area_fraction_below_subtracts_holes():
    mask = np.ones((40, 40), bool)
    mask[2:18, 2:38] = False
    fraction = compute_area_fraction_below(mask_to_polygons(mask, (0, 0, 40, 40)), 20)
    assert fraction == pytest.approx(mask[20:].sum() / mask.sum(), abs=0.04)
