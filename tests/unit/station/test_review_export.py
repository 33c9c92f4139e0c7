import re
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from millsight.station.review_export import build_file_name
from millsight.store.review_targets import TargetKey, TargetKind
from millsight.store.reviews import ReviewedImage


@given(st.text(max_size=500))
@example("../../train/a.png")
@example("鋼" * 500)
def test_build_file_name_any_upload_name_gives_a_short_plain_name(upload_name):
    key, target = TargetKey(TargetKind.IMAGE, 7), SimpleNamespace(name=upload_name)
    name = build_file_name(ReviewedImage(key, target, [], b"\x89PNG"))
    assert re.fullmatch(r"picture-7(-[\w-]+)?\.png", name) and len(name.encode()) < 150
