import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.boxes import as_boxes
from millsight.training.data.augmentation import sample_random_crop
from millsight.training.data.image_cache import TrainingSample


@given(st.integers(0, 1000))
def test_random_crop_boxes_follow_their_pixels(seed):
    pixels = np.zeros((300, 500, 1), np.uint8)
    pixels[100:150, 200:280] = 255
    sample = TrainingSample(pixels, as_boxes([(200, 100, 280, 150)]), np.array([0]))
    crop = sample_random_crop(
        np.random.default_rng(seed), sample, 128, 160, np.array([240, 125]), strength=1
    )
    rows, columns = np.nonzero(crop.pixels[..., 0] > 127)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert np.allclose(crop.boxes, [expected], atol=0.6)
