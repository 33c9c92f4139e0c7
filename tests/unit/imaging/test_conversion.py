import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import make_strip_image

from millsight.core.errors import ImageError
from millsight.imaging.conversion import convert_to_uint8, has_colour, resize_image


@given(st.integers(2, 255), st.sampled_from([2, 4, 8]))
def test_convert_to_uint8_left_shifted_dark_image_keeps_brightness(max_value, shift):
    pixels = np.array([[0, 1, max_value]], np.uint8)
    assert np.array_equal(convert_to_uint8(pixels.astype(np.uint16) << shift, False), pixels)


def test_has_colour_is_true_only_with_coloured_area():
    pixels = np.dstack([make_strip_image(0, 90, 120)] * 3)
    assert not has_colour(pixels)
    pixels[10:20, 10:20] = (160, 80, 40)
    assert has_colour(pixels)


@given(st.integers(0, 199), st.integers(50, 199))
def test_resize_image_one_pixel_line_stays_visible(column, side):
    pixels = np.zeros((200, 200), np.uint8)
    pixels[:, column] = 255
    assert resize_image(pixels, side, side).max() >= 30


@pytest.mark.parametrize("value", [-0.5, 256, np.nan, np.inf])
def test_convert_to_uint8_float_outside_both_ranges_raises(value):
    with pytest.raises(ImageError, match=f"these lie between .*{value}"):
        convert_to_uint8(np.array([[0.5, value]]), False)
