import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.common import make_strip_image

from millsight.imaging.denoising import _replace_with_median, apply_adaptive_median


def add_salt_and_pepper_noise(pixels, noise_rate, seed=0, levels=(0, 255)):
    rng = np.random.default_rng(seed)
    is_noise = rng.random(pixels.shape) < noise_rate
    return np.where(is_noise, rng.choice(levels, pixels.shape), pixels).astype(np.uint8), is_noise


def make_scratched_image(level, degrees):
    pixels, scratch_mask = make_strip_image(1), np.zeros((200, 200), np.uint8)
    x, y = (round(80 * f(np.radians(degrees))) for f in (np.cos, np.sin))
    cv2.line(scratch_mask, (100 - x, 100 - y), (100 + x, 100 + y), 1)
    pixels[scratch_mask > 0] = level
    return pixels, scratch_mask > 0


@pytest.mark.parametrize("noise_rate", [0.01, 0.05, 0.2, 0.5, 0.7])
def test_adaptive_median_changes_only_noise_and_beats_plain_median(noise_rate):
    clean = make_strip_image(0, 400, 500)
    noisy, is_noise = add_salt_and_pepper_noise(clean, noise_rate)
    filtered = apply_adaptive_median(noisy)
    assert np.array_equal(filtered[~is_noise], clean[~is_noise])
    assert cv2.PSNR(filtered, clean) > max(
        cv2.PSNR(cv2.medianBlur(noisy, size), clean) for size in (3, 5)
    )


def test_adaptive_median_removes_unsaturated_impulses():
    clean = make_strip_image(0)
    noisy, is_noise = add_salt_and_pepper_noise(clean, 0.2, levels=(4, 9, 240, 250))
    filtered = apply_adaptive_median(noisy)
    assert np.array_equal(filtered[~is_noise], clean[~is_noise])
    assert (abs(filtered.astype(int) - clean)[is_noise] > 40).mean() < 0.005


@pytest.mark.parametrize("level", [0, 30, 220, 255])
@pytest.mark.parametrize("degrees", [0, 17, 45, 70, 90, 120, 135, 160])
def test_adaptive_median_keeps_one_pixel_scratch(level, degrees):
    clean, scratch_mask = make_scratched_image(level, degrees)
    assert np.array_equal(apply_adaptive_median(clean), clean)
    noisy, is_noise = add_salt_and_pepper_noise(clean, 0.2, seed=degrees)
    assert (apply_adaptive_median(noisy)[scratch_mask & ~is_noise] == level).mean() > 0.9


def test_adaptive_median_keeps_pits_highlights_and_black_edges():
    clean = make_strip_image(2)
    clean[:, :30], clean[50:90, 60:100], clean[120:122, 120:122] = 0, 255, 0
    assert np.array_equal(apply_adaptive_median(clean), clean)
    noisy, is_noise = add_salt_and_pepper_noise(clean, 0.2)
    assert (apply_adaptive_median(noisy)[~is_noise] == clean[~is_noise]).mean() > 0.998


def test_adaptive_median_noise_on_black_leaves_no_lines():
    clean = make_strip_image(3, 400, 400)
    clean[:, 100:] = 0
    assert not apply_adaptive_median(add_salt_and_pepper_noise(clean, 0.2)[0])[:, 104:].any()


def test_adaptive_median_hot_pixel_in_one_channel_is_removed_from_copy():
    clean = np.full((20, 30, 3), (90, 110, 130), np.uint8)
    noisy = clean.copy()
    noisy[0, 0, 1] = noisy[7, 9, 2] = 255
    assert np.array_equal(apply_adaptive_median(noisy), clean)
    assert noisy[7, 9, 2] == 255


@given(arrays.arrays(np.uint8, arrays.array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_adaptive_median_any_image_keeps_shape_and_range(pixels):
    filtered = apply_adaptive_median(pixels)
    assert (filtered.shape, filtered.dtype) == (pixels.shape, np.uint8)
    assert pixels.min() <= filtered.min() and filtered.max() <= pixels.max()


@given(st.integers(0, 10**6), st.floats(0.05, 0.9))
def test_replace_with_median_uses_unflagged_neighbours(seed, noise_rate):
    rng = np.random.default_rng(seed)
    pixels, noise = rng.integers(0, 256, (9, 12), np.uint8), rng.random((9, 12)) < noise_rate
    replaced = _replace_with_median(pixels, noise)
    for y, x in np.argwhere(noise):
        window = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        if (neighbours := pixels[window][~noise[window]]).size:
            assert replaced[y, x] == np.ceil(np.median(neighbours))
