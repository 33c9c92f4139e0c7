from hypothesis import given
from hypothesis import strategies as st

from millsight.store.review_targets import clip_to_crop


@given(st.lists(st.integers(-500, 500), min_size=4, max_size=4))
def test_clip_to_crop_any_box_lies_within_the_crop(box):
    clipped = clip_to_crop((100, -50, 300, 50), box)
    assert all(0 <= side <= limit for side, limit in zip(clipped, (200, 100) * 2, strict=True))
    assert clip_to_crop((0, 0, 200, 100), clipped) == clipped
