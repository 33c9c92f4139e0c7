import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from millsight.methods.hog_lbp_fusion import descriptors


@given(st.integers(0, 10**6), st.sampled_from(descriptors.LBP_RADII))
def test_lbp_histogram_equals_reference_loop(seed, radius):
    plane = np.random.default_rng(seed).integers(0, 4, (9, 11))
    offsets = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    counts = np.zeros(10)
    for y in range(radius, 9 - radius):
        for x in range(radius, 11 - radius):
            bits = (
                np.array([plane[y + radius * v, x + radius * u] for v, u in offsets]) >= plane[y, x]
            )
            counts[bits.sum() if (bits != np.roll(bits, 1)).sum() <= 2 else 9] += 1
    result = descriptors.compute_lbp_histogram(torch.tensor(plane[None]).float(), radius)[0]
    assert result.numpy() == pytest.approx(counts / counts.sum())


@pytest.mark.parametrize("orientation", range(descriptors.ORIENTATION_COUNT))
def test_hog_blocks_find_orientation_at_any_exposure(orientation):
    y, x = np.mgrid[:34, :34]
    angle = orientation * np.pi / descriptors.ORIENTATION_COUNT
    waves = 120 + 60 * np.sin((x * np.cos(angle) + y * np.sin(angle)) / 3)
    bright, dim = descriptors.compute_hog_blocks(
        torch.tensor(np.stack([waves, waves / 2])[:, None]), 8
    )
    assert bright.reshape(4, 9, -1).sum((0, 2)).argmax() == orientation
    assert torch.allclose(bright, dim, atol=0.01)
