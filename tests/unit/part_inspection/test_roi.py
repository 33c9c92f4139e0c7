import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import make_strip_image

from millsight.core.boxes import Detections
from millsight.core.errors import ConfigError
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.part_inspection.roi import RegionOfInterest
from millsight.part_inspection.roi_checks import RoiChecker
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.runtime.results import PipelineResult

TRIANGLE = (10, 20), (110, 20), (10, 120)


@given(
    st.lists(st.floats(3, 30), min_size=3, max_size=9), st.sampled_from([(), (3,)]), st.booleans()
)
def test_extract_pixels_keeps_inside_and_ignores_outside(radii, channels, has_hole):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = tuple(zip(32 + radii * np.cos(angles), 32 + radii * np.sin(angles), strict=True))
    roi = RegionOfInterest(corners, [((31, 31), (33, 31), (32, 33))] * has_hole)
    frame, other = np.random.default_rng(0).integers(0, 256, (2, 64, 64, *channels), np.uint8)
    window = np.s_[roi.top : roi.bottom, roi.left : roi.right]
    other[window][roi.mask] = frame[window][roi.mask]
    assert np.array_equal(roi.extract_pixels(frame), roi.extract_pixels(other))
    assert np.array_equal(roi.extract_pixels(frame)[roi.mask], frame[window][roi.mask])
    assert roi.mask[roi.inner_window].size
    assert roi.mask[roi.inner_window].all()


def test_extract_pixels_of_whole_frame_returns_frame():
    frame = np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8)
    roi = RegionOfInterest(((0, 0), (40, 0), (40, 30), (0, 30)))
    assert np.array_equal(roi.extract_pixels(frame), frame)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float32])
def test_extract_pixels_does_not_mirror_mark_at_edge(dtype):
    frame = np.random.default_rng(0).integers(95, 105, (130, 130)).astype(dtype)
    frame[62:68, 56:62] = 250
    roi = RegionOfInterest(TRIANGLE)
    pixels = roi.extract_pixels(frame)
    assert pixels[roi.mask].max() == 250
    assert pixels[~roi.mask].max() < 125


@pytest.mark.parametrize(
    ("blur_sigma", "glare_radius", "expected"),
    [(0, 0, []), (0, 45, []), (3, 45, ["blurred"]), (0, 65, ["saturated"])],
)
def test_roi_checker_measures_all_of_polygon(blur_sigma, glare_radius, expected):
    """The glare covers most of the polygon's largest rectangle."""
    frame = make_strip_image(2)
    if blur_sigma:
        frame = cv2.GaussianBlur(frame, (0, 0), blur_sigma)
    rows, columns = np.ogrid[-100:100, -100:100]
    glare = (glare_radius + 20 - np.hypot(rows, columns)) / 20 if glare_radius else 0
    frame = np.rint(frame + np.clip(glare, 0, 1) * (255 - frame)).astype(np.uint8)
    roi = RegionOfInterest(((100, 0), (200, 100), (100, 200), (0, 100)))
    config = MetalConfig(background="none", limits=SurfaceLimits(max_saturated_fraction=0.6))
    regions = RoiChecker(roi, config).find_uninspected(roi.extract_pixels(frame))
    assert [region.code for region in regions] == expected


def test_drop_outside_findings_keeps_those_that_touch_polygon():
    boxes = [(5, 5, 10, 10), (45, 45, 70, 70), (80, 80, 95, 95)]
    detections = Detections(np.array(boxes, float), np.ones(3), np.zeros(3, int))
    regions = tuple(Region.from_code(box, ReasonCode.BLURRED) for box in boxes)
    result = PipelineResult(100, 100, detections, regions, 1)
    filtered = RegionOfInterest(TRIANGLE).drop_outside_findings(result)
    assert filtered.detections.boxes.tolist() == [list(box) for box in boxes[:2]]
    assert filtered.uninspected == regions[:2]


def test_region_that_is_wholly_excluded_raises():
    with pytest.raises(ConfigError, match="covers all"):
        RegionOfInterest(TRIANGLE, [TRIANGLE])
