import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.boxes import as_boxes
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.methods.segmenter.sampling import CropSampler


@given(st.integers(0, 10**6), st.floats(0, 1.5))
def test_crop_sampler_keeps_masks_aligned_with_pixels(seed, strength):
    pixels = np.full((160, 320), 40, np.uint8)
    pixels[60:100, 200:230] = 160
    masks = {0: (pixels[::2, ::2] > 100) * np.uint8(255)}
    frame = CachedFrame(pixels, masks, as_boxes([(200, 60, 230, 100)]), np.array([0]))
    batch = CropSampler([frame], 1, 4, [seed]).sample_batch(strength)
    crop, coverage = batch.pixels[0], batch.coverage[0, 0]
    expected = cv2.resize(crop, coverage.shape[::-1], interpolation=cv2.INTER_AREA).astype(float)
    expected = (expected - crop.min()) / np.ptp(crop)
    assert coverage.any() and np.abs(expected - coverage / 255).max() < 0.3


def test_crop_sampler_many_small_clean_images_do_not_shrink_the_crops():
    frames = [
        CachedFrame(np.full(shape, 90, np.uint8), {}, as_boxes([]), np.zeros(0, int))
        for shape in [(128, 800)] * 2 + [(64, 64)] * 5
    ]
    assert CropSampler(frames, 1, 4, [0]).sample_batch(0).pixels.shape[1] == 128
