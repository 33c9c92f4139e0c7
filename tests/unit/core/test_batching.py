from hypothesis import given
from hypothesis import strategies as st

from millsight.core.batching import split_into_batches


@given(st.lists(st.integers(0, 20)), st.integers(1, 5), st.integers(0, 40))
def test_split_into_batches_keeps_order_and_ends_only_at_a_limit(sizes, max_count, max_bytes):
    batches = list(split_into_batches(sizes, int, max_count, max_bytes))
    assert [size for batch in batches for size in batch] == sizes
    assert all(0 < len(batch) <= max_count and sum(batch[:-1]) <= max_bytes for batch in batches)
    assert all(len(batch) == max_count or sum(batch) > max_bytes for batch in batches[:-1])


def test_split_into_batches_does_not_read_ahead():
    items = iter(range(10))
    assert next(split_into_batches(items, int, 3, 100)) == [0, 1, 2]
    assert next(items) == 3
