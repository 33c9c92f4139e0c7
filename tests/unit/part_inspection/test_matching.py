"""Times are in seconds. A frame's `array` is the index of the part that it shows."""

from hypothesis import given
from hypothesis import strategies as st

from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.sources.base import PartFrame
from millsight.part_inspection.sources.matching import ArrivalSource
from millsight.part_inspection.triggers import Trigger


def match_frames(frame_delays, deadline=0.5, **view):
    """Trigger each second. Return, for each part, the index in its frame or its failure code."""
    source, requests = ArrivalSource(ViewConfig(**view), bool), []
    events = [(index, None) for index in range(len(frame_delays))]
    events += [(index + delay, index) for index, delay in enumerate(frame_delays) if delay]
    for time, frame_index in sorted(events, key=lambda event: event[0]):
        if frame_index is None:
            trigger = Trigger("python", "part", arrival_time=time)
            requests.append(source.request_frame(trigger, time + deadline))
        else:
            source.add_frame(PartFrame(frame_index), time)
    return [entry.frame.array if entry.frame else entry.failure.code for entry in requests]


def test_frame_before_trigger_is_stale():
    assert match_frames([-0.01]) == ["stale_frame"]


def test_frame_before_trigger_within_max_age_is_used():
    assert match_frames([-0.05, -0.05], max_age_ms=100) == [0, 1]


def test_frame_within_delay_is_stale():
    assert match_frames([0.01], delay_ms=20) == ["stale_frame"]


def test_late_frame_is_not_given_to_next_part():
    assert match_frames([1.1, 0.2, 0.1]) == ["missing_view", 1, 2]


def test_frame_after_overlapping_trigger_is_given_to_neither_part():
    assert match_frames([None, 0.1], deadline=5) == ["missing_view", "stale_frame"]


def test_lost_frame_rejects_parts_only_for_late_frame_time():
    expected = ["missing_view", "stale_frame", "stale_frame", 3, 4]
    assert match_frames([None, 0.1, 0.1, 0.1, 0.1]) == expected


def test_lost_early_frame_rejects_parts_only_for_late_frame_time():
    expected = ["missing_view", "stale_frame", "stale_frame", 3, 4]
    assert match_frames([None, -0.05, -0.05, -0.05, -0.05], max_age_ms=100) == expected


def test_early_frame_of_next_part_is_not_given_to_waiting_part():
    results = match_frames([None, -0.05, -0.05], deadline=5, max_age_ms=100)
    assert results == ["stale_frame", "stale_frame", 2]


@given(st.lists(st.none() | st.floats(0.01, 3.9), max_size=12), st.sampled_from([0.5, 3]))
def test_frames_in_order_within_late_frame_time_never_reach_another_part(delays, deadline):
    for index in range(1, len(delays)):  # A camera delivers in order.
        earlier = [time + delay for time, delay in enumerate(delays[:index]) if delay]
        delays[index] = delays[index] and max(delays[index], max(earlier, default=0) - index + 1e-3)
    results = match_frames(delays, deadline, late_frame_ms=20_000)
    assert all(result == index or isinstance(result, str) for index, result in enumerate(results))
