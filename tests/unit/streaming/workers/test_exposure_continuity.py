import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.common import (
    make_strip_image,
)

from millsight.streaming.workers.exposures import is_continuous


@given(st.integers(0, 10**6), st.floats(0.8, 1.25))
def test_is_continuous_accepts_a_seam_and_rejects_other_metal(seed, gain):
    pixels = make_strip_image(seed, 64, 512)
    below = cv2.convertScaleAbs(pixels[32:], alpha=gain * 0.8)
    assert is_continuous(pixels[30:32], below)
    assert not is_continuous(
        pixels[30:32],
        cv2.multiply(below, np.tile([0.8, 1.2], (32, 8)).repeat(32, 1), dtype=cv2.CV_8U),
    )
