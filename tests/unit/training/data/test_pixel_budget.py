from hypothesis import given
from hypothesis import strategies as st

from millsight.training.data.pixel_budget import count_to_reach_pixels


@given(st.lists(st.integers(1, 50)), st.integers(1, 300))
def test_count_to_reach_pixels_is_shortest_sufficient_prefix(areas, max_pixels):
    count = count_to_reach_pixels(areas, max_pixels)
    assert sum(areas[:count]) >= max_pixels or count == len(areas)
    assert sum(areas[:count][:-1]) < max_pixels
