from hypothesis import given, settings
from hypothesis import strategies as st

from millsight.core.parallel import ordered_map

OVERSIZED_BYTES = 2**40


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1000, OVERSIZED_BYTES]), max_size=30))
def test_ordered_map_any_item_sizes_keeps_order(sizes):
    assert list(ordered_map(str, range(len(sizes)), 2, sizes.__getitem__)) == [
        str(index) for index in range(len(sizes))
    ]


def test_ordered_map_oversized_items_start_after_the_previous_result():
    events = []
    for _ in ordered_map(events.append, range(3), 4, lambda _: OVERSIZED_BYTES):
        events.append("consumed")
    assert events == [0, "consumed", 1, "consumed", 2, "consumed"]
