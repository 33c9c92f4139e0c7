import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.imaging.masks import polygons_to_mask
from millsight.runtime.anomaly_map import AnomalyMap, compute_anomaly_map, extract_detections
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.steps.anomaly import AnomalyMapStep


@given(st.integers(32, 700), st.integers(32, 700), st.sampled_from([4, 16]))
def test_compute_anomaly_map_tiled_image_keeps_each_value_in_position(width, height, cell):
    def network(tile):
        return tile[:, cell // 2 :: cell, cell // 2 :: cell, 0].astype(float), None

    ramp = (np.linspace(0, 120, height)[:, None] + np.linspace(0, 120, width)).astype(np.uint8)
    values = compute_anomaly_map(
        network, cell, PreprocessingConfig(colour=False, scale=1, tile=128), None, ramp
    ).values
    rows, columns = ((np.arange(side) + 0.5) * 120 / side for side in values.shape)
    assert abs(values - rows[:, None] - columns).max() < 8 + cell


def detect_beside_raised_areas(raised_side, wide_level):
    """A peak at the corner of a faintly raised square, and another such square far from it."""
    values = np.full((80, 80), -5, np.float32)
    values[5 : 5 + raised_side, 5 : 5 + raised_side] = values[50:75, 50:75] = -1
    values[5:7, 5:7] = 8
    step = AnomalyMapStep(graph="map", cell=4, level=4, wide_level=wide_level)
    return extract_detections(AnomalyMap(320, 320, values, ()), step)[0]


def test_extract_detections_wide_area_beside_a_peak_joins_its_mask():
    detections = detect_beside_raised_areas(30, wide_level=-2)
    assert detections.boxes.tolist() == [[20, 20, 140, 140]]
    mask = polygons_to_mask([detections.details[0]["mask"]], 320, 320)
    assert np.count_nonzero(mask) == pytest.approx(120 * 120, rel=0.03)


@pytest.mark.parametrize(("raised_side", "wide_level"), [(8, -2), (30, 0), (30, None), (75, -2)])
def test_extract_detections_narrow_normal_or_prevailing_area_stays_out_of_the_mask(
    raised_side, wide_level
):
    assert detect_beside_raised_areas(raised_side, wide_level).boxes.tolist() == [[20, 20, 28, 28]]


def test_extract_detections_wide_area_leaves_the_score_unchanged():
    filled, plain = (detect_beside_raised_areas(30, level).scores for level in (-2, None))
    assert filled == plain
