import hashlib
import uuid
from datetime import datetime, timedelta
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.imaging.files import get_natural_sort_key
from millsight.streaming.sources.numbering import FrameNumbering


def get_time(index, milliseconds=370):
    return datetime(2026, 12, 31, 23, 59, 55) + timedelta(milliseconds=milliseconds * index)


def get_hash(index):
    return hashlib.sha256(str(index).encode()).hexdigest()


COUNTING_SCHEMES = {
    "plain": lambda i: f"{i}",
    "padded": lambda i: f"{i:06}",
    "large": lambda i: f"{120050 + i}",
    "eight digits": lambda i: f"{10000000 + i}",
    "camera suffix": lambda i: f"frame_{i:04}_cam1",
    "camera prefix": lambda i: f"cam2_{i:04}",
    "unix time after": lambda i: f"{i:04}_{1700000000111 + 37 * i}",
    "unix time before": lambda i: f"{1700000000111 + 37 * i}_{i:03}",
    "date and time before": lambda i: f"{get_time(i):%Y%m%d_%H%M%S_%f}_{i:05}",
    "date and time after": lambda i: f"{i}_{get_time(i):%Y-%m-%dT%H-%M-%S}",
    "date before": lambda i: f"20270108_{i:06}",
    "hash": lambda i: f"{i:04}_{get_hash(i)[:12]}",
    "label": lambda i: f"{i:04}_{'ok' if i % 3 else 'ng'}",
    "speed": lambda i: f"{i:04}_v{100 + 7 * i % 13}",
    "position": lambda i: f"{i:04}_{87 * i}mm",
    "row offset": lambda i: f"row{512 * i}",
    "subdirectories": lambda i: f"{i // 7:03}/{i:05}",
    "directory per frame": lambda i: f"{i:04}/image",
    "directory and name per frame": lambda i: f"{i + 500}/{i + 500}",
}
TIMESTAMP_SCHEMES = {
    "unix milliseconds": lambda i: f"{1700000000000 + 37 * i}",
    "unix nanoseconds with jitter": lambda i: (
        f"cam1_{1700000000 * 10**9 + (40 * i + i % 3) * 10**6}"
    ),
    "unix time with fraction": lambda i: f"{1700000000 + 0.037 * i:.3f}",
    "coarse clock": lambda i: f"{1700000000000 + round(40 * i // 15.625 * 15.625)}",
    "date and time": lambda i: f"{get_time(i):%Y%m%d_%H%M%S_%f}"[:-3],
    "joined date and time": lambda i: f"{get_time(i):%Y%m%d%H%M%S%f}"[:-3],
    "separated time": lambda i: f"{get_time(i):%Y-%m-%d %H.%M.%S.%f}",
    "time alone": lambda i: f"{get_time(i + 100_000):%H%M%S%f}"[:-3],
    "directory per day": lambda i: f"{get_time(i):%Y%m%d/%H%M%S_%f}",
    "every five seconds": lambda i: f"IMG_{get_time(i, 5000):%Y%m%d_%H%M%S}",
    "after a long coil id": lambda i: f"4711004711_{1700000000000 + 37 * i}",
}
OTHER_SCHEMES = {
    "accelerating": lambda i: f"{1700000000000 + round(10_000 * (1 - 0.99**i))}",
    "one a second": lambda i: f"IMG_{get_time(i, 1000):%Y%m%d_%H%M%S}",
    "elapsed time": lambda i: f"{40 * i + i % 3}ms",
    "hash": lambda i: get_hash(i)[:9],
    "uuid": lambda i: str(uuid.UUID(get_hash(i)[:32])),
    "restart per directory": lambda i: f"{i // 7}/{i % 7}",
    "two tiles a frame": lambda i: f"{i // 2}{'ab'[i % 2]}",
}


def find_gaps(names, has_coil_directories=False):
    files = sorted((f"{name}.png" for name in names), key=get_natural_sort_key)
    numbering = FrameNumbering(has_coil_directories)
    numbering.add_files(files, set())
    return [gap for pair in pairwise(files) if (gap := numbering.find_gap(*pair))]


@pytest.mark.parametrize(
    "scheme",
    [*COUNTING_SCHEMES.values(), *TIMESTAMP_SCHEMES.values(), *OTHER_SCHEMES.values()],
    ids=[*COUNTING_SCHEMES, *TIMESTAMP_SCHEMES, *OTHER_SCHEMES],
)
@pytest.mark.parametrize("frame_count", [12, 300])
def test_find_gap_with_complete_sequence_finds_none(scheme, frame_count):
    assert not find_gaps(map(scheme, range(frame_count)))


@pytest.mark.parametrize("name", COUNTING_SCHEMES)
@given(steps=st.lists(st.integers(1, 4), min_size=2, max_size=20))
def test_find_gap_with_lost_frames_counts_them(name, steps):
    # A counter that reads as a time of day is recognised by its small steps.
    steps = [*steps, 1]
    gaps = find_gaps(map(COUNTING_SCHEMES[name], accumulate(steps, initial=0)))
    assert [gap.before_position.frame_count for gap in gaps] == [
        step - 1 for step in steps if step > 1
    ]


@pytest.mark.parametrize("steps", [(2, 2, 2), (5, 7, 6, 9), (10, 30, 12), (3,)])
def test_find_gap_with_no_adjacent_frames_finds_gaps(steps):
    assert find_gaps(f"{index:04}" for index in accumulate(steps, initial=0))


@pytest.mark.parametrize("lost_indices", [{5, 6}, {7}, {13}, set(range(7, 14))])
def test_find_gap_with_counter_per_directory_finds_loss_at_boundary(lost_indices):
    names = [f"{index // 7}/{index % 7}" for index in range(28) if index not in lost_indices]
    assert len(find_gaps(names)) == 1


def test_find_gap_with_frames_lost_between_coils_holds_both():
    (gap,) = find_gaps(["A/1", "A/2", "B/4", "B/5"], has_coil_directories=True)
    assert gap.before_position and gap.after_position
    assert not find_gaps(["7/1", "7/2", "7/3", "9/1", "9/2"], has_coil_directories=True)


def test_find_gap_with_edited_copy_reports_repeated_number():
    (gap,) = find_gaps(["1", "2", "3", "3 - Copy", "4", "5"])
    assert gap.before_position.reason == "3.png repeats a frame number"


def test_find_gap_in_growing_directory_corrects_first_step():
    numbering, files, gaps = FrameNumbering(False), ["0.png", "10.png", "11.png", "12.png"], []
    for count in range(2, 5):
        numbering.add_files(files[:count], set(files[: count - 1]))
        gaps.append(numbering.find_gap(*files[count - 2 : count]))
    assert [gap and gap.before_position.frame_count for gap in gaps] == [None, 9, None]


@pytest.mark.parametrize("name", TIMESTAMP_SCHEMES)
@pytest.mark.parametrize(("index", "lost_count"), [(1, 1), (9, 1), (13, 3), (29, 2)])
def test_find_gap_with_timestamps_counts_lost_frames(name, index, lost_count):
    indices = [*range(index), *range(index + lost_count, 30 + lost_count)]
    (gap,) = find_gaps(map(TIMESTAMP_SCHEMES[name], indices))
    assert gap.before_position.frame_count == lost_count


@given(st.lists(st.integers(1, 4), min_size=2, max_size=25), st.data())
def test_find_gap_with_timestamps_in_growing_directory_finds_any_loss(steps, data):
    steps = data.draw(st.permutations([*steps, 1]))
    files = [f"{1700000000000 + 40 * index}.png" for index in accumulate(steps, initial=0)]
    numbering, listed_count, gaps = FrameNumbering(False), 0, []
    for index in range(1, len(files)):
        if index >= listed_count:
            known_files, listed_count = (
                set(files[:listed_count]),
                index + data.draw(st.integers(1, 6)),
            )
            numbering.add_files(files[:listed_count], known_files)
        gaps.append(numbering.find_gap(files[index - 1], files[index]))
        assert numbering.find_gap(files[index - 1], files[index]) == gaps[-1]
    assert any(gaps) == (max(steps) > 1)


def test_find_gap_with_irregular_timestamps_reports_unknown_length():
    times = accumulate([31, 95, 12, 58, 140, 22, 77], initial=1700000000000)
    assert not all(gap.before_position.length_known for gap in find_gaps(times))


@pytest.mark.parametrize(("pause", "expected_count"), [(0, 0), (2, 1), (500, 0)])
def test_find_gap_with_timestamps_between_coils_reports_short_pause(pause, expected_count):
    indices = {"A": range(5), "B": range(5 + pause, 10 + pause)}
    names = [f"{coil}/{1700000000000 + 40 * index}" for coil in "AB" for index in indices[coil]]
    gaps = find_gaps(names, has_coil_directories=True)
    assert [bool(gap.after_position) for gap in gaps] == [True] * expected_count
