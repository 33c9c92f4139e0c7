import pytest
from support.commissioning import make_region, make_round_frame, make_state

from millsight.commissioning.rounds import choose_strategy


def make_labelled_frames(defective_count, clean_count, first_index=0, reason="random"):
    regions = [(make_region(1, "pit"),)] * defective_count + [()] * clean_count
    return [
        make_round_frame(index, entry, reason=reason, decision="confirmed")
        for index, entry in enumerate(regions, first_index)
    ]


@pytest.mark.parametrize(
    ("defective_count", "clean_count", "expected"),
    [(0, 0, "random"), (5, 15, "random"), (4, 16, "active"), (0, 20, "active")],
)
def test_choose_strategy_selects_only_where_defects_are_rare(
    defective_count, clean_count, expected
):
    state = make_state(make_labelled_frames(defective_count, clean_count))
    assert choose_strategy(state) == expected


def test_choose_strategy_ignores_frames_that_were_selected_by_score():
    frames = make_labelled_frames(1, 19) + make_labelled_frames(20, 0, 100, "uncertain")
    assert choose_strategy(make_state(frames)) == "active"
