import numpy as np
import pytest

from millsight.core.records import Defect
from millsight.imaging.region_properties import REGION_PROPERTY_NAMES, measure_region_properties


def test_measure_region_properties_dark_bar_gives_its_geometry_and_brightness():
    grey = np.full((100, 80), 100, np.uint8)
    grey[20:60, 30:34] = 50
    values = measure_region_properties(grey, Defect(1, "a", 1, (25, 15, 45, 65)))
    properties = dict(zip(REGION_PROPERTY_NAMES, values, strict=True))
    expected = {"width": 20, "area": 160, "perimeter": 88, "elongation": 10, "orientation": 90}
    expected |= {"edge_distance": 25, "brightness_mean": 50, "background": 100, "contrast": -0.5}
    assert {name: properties[name] for name in expected} == pytest.approx(expected)
