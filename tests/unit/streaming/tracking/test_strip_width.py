import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.streaming.tracking.strip_width import (
    ReferenceEdges,
    add_edges,
    compute_nominal_edges,
    find_dark_side,
)

VIEW = 0, 1300
REFERENCE = ReferenceEdges((100, 1100))


@given(st.integers(35, 800), st.integers(-4, 4))
def test_find_dark_side_one_edge_receded_returns_that_side(inset, offset):
    assert find_dark_side((100 + inset + offset, 1100 + offset), VIEW, [REFERENCE]) == "left"
    assert find_dark_side((100 + offset, 1100 - inset + offset), VIEW, [REFERENCE]) == "right"


@given(st.integers(-100, 400), st.integers(-8, 8))
def test_find_dark_side_both_edges_moved_returns_none(inset, offset):
    assert find_dark_side((100 + inset + offset, 1100 - inset + offset), VIEW, [REFERENCE]) is None


def test_find_dark_side_shifted_strip_returns_none():
    assert find_dark_side((190, 1190), VIEW, [REFERENCE]) is None


def test_find_dark_side_after_narrow_coil_uses_wider_reference():
    assert find_dark_side((300, 1100), VIEW, [ReferenceEdges((400, 800)), REFERENCE]) == "left"


@pytest.mark.parametrize(("is_confirmed", "expected"), [(True, None), (False, "left")])
def test_find_dark_side_like_one_sided_reference_needs_confirmation(is_confirmed, expected):
    references = [REFERENCE, ReferenceEdges((300, 1100), is_confirmed)]
    assert find_dark_side((300, 1100), VIEW, references) == expected


@pytest.mark.parametrize(("edges", "expected"), [((0, 900), "right"), ((20, 900), None)])
def test_find_dark_side_reference_fills_view_needs_other_edge_out_of_view(edges, expected):
    assert find_dark_side(edges, VIEW, [ReferenceEdges(VIEW)]) == expected


def test_find_dark_side_slightly_wider_offset_reference_keeps_usual_edges_trusted():
    assert find_dark_side(REFERENCE.edges, VIEW, [ReferenceEdges((100, 1140)), REFERENCE]) is None


def test_compute_nominal_edges_ignores_narrow_rows_and_wander():
    histogram = {}
    for edges, row_count in [((90, 1090), 100), ((110, 1110), 100), ((500, 1100), 800)]:
        add_edges(histogram, edges, row_count)
    assert compute_nominal_edges(histogram) == (100, 1100)
