import random

from hypothesis import given
from hypothesis import strategies as st
from support.commissioning import make_region, make_round_frame, make_state

from millsight.commissioning.holdout import reserve_clean_frames

REQUIRED_COUNT = 30


def make_frame(index, is_defective=False, **values):
    regions = (make_region(1, "pit"),) if is_defective else ()
    return make_round_frame(index, regions, decision="confirmed", **values)


def list_reserved_ids(frames):
    state = reserve_clean_frames(make_state(frames))
    return {frame.id for frame in frames if state.frames[frame.id].split != frame.split}


def test_reserve_clean_frames_fills_validation_to_required_count():
    frames = [make_frame(index, split="val" if index < 11 else "train") for index in range(150)]
    assert len(list_reserved_ids(frames)) == REQUIRED_COUNT - 11


def test_reserve_clean_frames_with_enough_validation_frames_takes_none():
    frames = [make_frame(index, split="val" if index < 35 else "train") for index in range(150)]
    assert not list_reserved_ids(frames)


def test_reserve_clean_frames_leaves_about_half_for_training():
    assert 8 <= len(list_reserved_ids([make_frame(index) for index in range(30)])) <= 22


def test_reserve_clean_frames_skips_defective_selected_test_and_grouped_frames():
    variants = {"is_defective": True}, {"reason": "uncertain"}, {"split": "test"}, {"group": "run"}
    assert not list_reserved_ids([make_frame(index, **variants[index % 4]) for index in range(80)])


@given(st.integers(0, 1000), st.integers(1, 299))
def test_reserve_clean_frames_never_takes_a_frame_that_was_trained_on(seed, earlier_count):
    rng = random.Random(seed)
    frames = [
        make_frame(
            index,
            rng.random() < 0.3,
            split=rng.choice(["train"] * 7 + ["val"]),
            group=str(rng.randrange(1000)),
        )
        for index in range(300)
    ]
    earlier = frames[:earlier_count]
    trained_ids = {frame.id for frame in earlier} - list_reserved_ids(earlier)
    assert not trained_ids & list_reserved_ids(frames)
