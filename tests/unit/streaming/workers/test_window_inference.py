import numpy as np
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st

from millsight.streaming.workers.window_inference import _add_crop

PIXELS = np.tile(np.linspace(0, 255, 1600).astype(np.uint8), (256, 1))
CORNERS = st.tuples(st.integers(0, 1500), st.integers(0, 200))


@given(st.lists(CORNERS, min_size=1, max_size=6))
def test_add_crop_any_boxes_shows_each_with_its_context(corners):
    crops = {}
    for x, y in corners:
        x0, y0, x1, y1 = crop_box = _add_crop(crops, (x, y, x + 100, y + 50), PIXELS)
        assert x0 <= max(x - 48, 0) and x1 >= min(x + 148, 1600)
        decoded = simplejpeg.decode_jpeg(crops[crop_box], "GRAY")[..., 0]
        assert np.allclose(decoded, PIXELS[y0:y1, x0:x1], atol=3)


def test_add_crop_nearby_boxes_encodes_one_image():
    crops = {}
    for x in (500, 540):
        _add_crop(crops, (x, 100, x + 20, 120), PIXELS)
    assert len(crops) == 1
