import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from millsight.nn import fuzzy

IMAGE = torch.tensor([[[[1.0, 3.0], [5.0, 100.0]]]])
MEMBERSHIP = torch.tensor([[[[0.0, 0.0], [0.5, 1.0]]]])


def test_triangular_membership_is_linear_within_its_support():
    values = torch.tensor([[-1.0], [0], [0.5], [1], [4], [5], [9]])
    memberships = fuzzy.compute_triangular_membership(values, torch.tensor([[0.0, 1, 5]])).relu()
    assert memberships[:, 0].tolist() == [0, 0, 0.5, 1, 0.25, 0, 0]


@given(st.lists(st.floats(-5, 5), min_size=6, max_size=6))
def test_triangular_membership_any_parameters_keep_corners_ordered_and_smoothed(shape):
    triangles = fuzzy.TriangularMembership(2)
    before = triangles.smoothed.clone()
    triangles.shape.data = torch.tensor(shape)
    corners, smoothed = triangles(), triangles.eval()()
    assert (corners.diff(dim=1) > 0).all() and (smoothed.diff(dim=1) > 0).all()
    assert torch.allclose(smoothed, 0.9 * before + 0.1 * corners, atol=1e-4)


def test_blend_with_background_keeps_defect_and_flattens_background():
    background = (1 + 3 + 0.5 * 5) / 2.5
    expected = torch.tensor([background, background, (5 + background) / 2, 100])
    assert torch.allclose(
        fuzzy.blend_with_background(IMAGE, MEMBERSHIP, 2).flatten(), expected, atol=0.05
    )


def test_background_variance_is_weighted_by_non_membership():
    image = IMAGE.clamp(max=5)
    variance = (1.6**2 + 0.4**2 + 0.5 * 2.4**2) / 2.5
    assert fuzzy.compute_background_variance(image, MEMBERSHIP, 2) == pytest.approx(
        variance, abs=0.01
    )
