import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.line import make_strip_with_holes, split_into_frames

from millsight.core.line_records import AlarmKind
from millsight.core.reasons import ReasonCode
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.runtime.manifest import PreprocessingConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import ReadCursor, SourcePosition
from millsight.streaming.sources.base import DroppedFrames, Frame
from millsight.streaming.workers.window_buffer import WindowBuffer

PREPROCESSING = PreprocessingConfig(colour=False, scale=0.8, tile=320)
PIXELS = make_strip_with_holes(640, width=96)
TWELVE_BIT_PIXELS = (PIXELS.astype(np.uint16) << 4) + 1
LONG_STRIP = make_strip_with_holes(70 * 32, width=200)
FRAME_SIZES = st.lists(st.tuples(st.integers(1, 1500), st.booleans()), min_size=1, max_size=12)


def cut_windows(items, cursor=None, **camera):
    buffer = WindowBuffer(CameraConfig(**camera), PREPROCESSING, cursor or ReadCursor())
    windows = [window for item in items for window in buffer.add_item(item)]
    return [*windows, *buffer.flush(final=True)]


def get_new_rows(windows):
    """Return the rows of `windows`, without their overlaps."""
    return [
        row
        for window in windows
        if window.parts
        for row in np.concatenate(window.parts)[-window.result.window_top :].tolist()
    ]


def list_gaps(windows):
    return [gap for window in windows for gap in window.result.gaps]


def make_items(sizes):
    """Return a position and a frame or a gap for each of `sizes`: rows, and whether it is lost."""
    generator, items = np.random.default_rng(0), []
    for index, (row_count, is_lost) in enumerate(sizes):
        frame = Frame(generator.integers(0, 255, (row_count, 2), np.uint8))
        items.append(SourcePosition(file=str(index)))
        items.append(DroppedFrames("gone", row_count=row_count) if is_lost else frame)
    return items


def find_frozen_rows(arrays):
    is_frozen, row = np.zeros(sum(map(len, arrays)), bool), 0
    for window in cut_windows(map(Frame, arrays)):
        for gap in window.result.gaps:
            is_frozen[row + gap.rows[0] : row + gap.rows[1]] = gap.fault is AlarmKind.FROZEN
        row += window.result.row_count
    return np.flatnonzero(is_frozen).tolist()


@given(FRAME_SIZES)
def test_add_item_any_frames_reports_every_row_once(sizes):
    items = make_items(sizes)
    windows = cut_windows(items)
    assert sum(window.result.row_count for window in windows) == sum(rows for rows, _ in sizes)
    frames = [item.array for item in items if isinstance(item, Frame)]
    assert get_new_rows(windows) == [row for frame in frames for row in frame.tolist()]


@given(FRAME_SIZES, st.data())
def test_add_item_resumed_from_any_cursor_gives_remaining_windows(sizes, data):
    def describe(window):
        result = window.result
        return result.row_count, result.window_top, b"".join(map(bytes, window.parts))

    items = make_items(sizes)
    windows = cut_windows(items)
    index = data.draw(st.integers(0, len(windows) - 1))
    cursor = windows[index].result.cursor
    remaining = cut_windows(items[2 * int(cursor.position.file or 0) :], cursor)
    assert list(map(describe, remaining)) == list(map(describe, windows[index + 1 :]))


@pytest.mark.parametrize(
    ("head", "array"), [("bottom", PIXELS[::-1]), ("left", PIXELS.T), ("right", PIXELS[::-1].T)]
)
def test_add_item_head_at_any_side_turns_it_to_top(head, array):
    assert get_new_rows(cut_windows([Frame(array)], head=head)) == PIXELS.tolist()


def test_add_item_overlapping_frames_drops_repeated_rows():
    frames = [Frame(PIXELS[:340]), Frame(PIXELS[300:])]
    assert get_new_rows(cut_windows(frames, overlap_rows=40)) == PIXELS.tolist()


@given(st.integers(1, 64), st.integers(0, 24))
def test_add_item_stale_buffer_marks_its_rows(lag, first_row):
    arrays = split_into_frames(LONG_STRIP.copy(), 32)
    arrays[66][first_row:] = arrays[66 - lag][first_row:]
    frozen_rows = find_frozen_rows(arrays)
    assert frozen_rows == list(range(frozen_rows[0], 67 * 32))
    assert 0 <= 66 * 32 + first_row - frozen_rows[0] < 4


@pytest.mark.parametrize("row_count", [8, 41, 900])
def test_add_item_stuck_rows_marks_them(row_count):
    pixels = LONG_STRIP.copy()
    pixels[700 : 700 + row_count] = pixels[700]
    assert find_frozen_rows([pixels]) == list(range(701, 700 + row_count))


@pytest.mark.parametrize("row_count", [1, 3])
def test_add_item_frozen_frames_of_few_rows_marks_them(row_count):
    frozen_rows = find_frozen_rows([LONG_STRIP[:row_count]] * 3)
    assert frozen_rows == list(range(row_count, 3 * row_count))


def test_add_item_clipped_or_noise_free_strip_marks_nothing():
    strip = SimulatedStrip(1024, 128, grain=0, mottle=0, wander=0, drift=0, defects_per_megapixel=0)
    clipped = [np.full((128, 1024), level, np.uint8) for level in (0, 0, 255, 255)]
    assert not find_frozen_rows([*map(strip.render_frame, range(4)), *clipped])


def test_add_item_dark_frame_after_bright_one_stays_dark():
    windows = cut_windows([Frame(TWELVE_BIT_PIXELS), Frame(TWELVE_BIT_PIXELS // 16)])
    assert np.max(get_new_rows(windows)[640:]) < 16


@pytest.mark.parametrize("frame_index", [0, 1])
def test_add_item_hot_pixel_keeps_bit_depth(frame_index):
    arrays, expected = split_into_frames(TWELVE_BIT_PIXELS.copy(), 320), PIXELS.copy()
    arrays[frame_index][0, 0], expected[320 * frame_index, 0] = 4200, 255
    windows = cut_windows(map(Frame, arrays))
    assert (get_new_rows(windows), list_gaps(windows)) == (expected.tolist(), [])


def test_add_item_dark_first_16_bit_frame_is_gap():
    bright = PIXELS.astype(np.uint16) * 257
    windows = cut_windows([Frame(bright // 100), Frame(bright)])
    assert [(gap.code, gap.rows) for gap in list_gaps(windows)] == [
        (ReasonCode.UNKNOWN_BIT_DEPTH, (0, 640))
    ]
    assert get_new_rows(windows) == PIXELS.tolist()


def test_add_item_stated_10_bit_depth_is_used():
    windows = cut_windows([Frame(PIXELS.astype(np.uint16) << 2)], bits=10)
    assert get_new_rows(windows) == PIXELS.tolist()


def test_add_item_frame_above_estimated_depth_reports_gap_of_unknown_length():
    frames = [Frame(TWELVE_BIT_PIXELS), Frame(PIXELS[::-1].astype(np.uint16) * 257)]
    (gap,) = list_gaps(cut_windows(frames))
    assert gap.reason == "earlier frames were read as 12-bit: set camera.bits"
    assert not gap.length_known


def test_flush_before_enough_rows_for_the_model_waits():
    buffer = WindowBuffer(CameraConfig(), PREPROCESSING, ReadCursor())
    assert not [*buffer.add_item(Frame(PIXELS[:10])), *buffer.flush(final=False)]
