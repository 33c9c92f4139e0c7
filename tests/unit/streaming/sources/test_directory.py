import math
import shutil
import time
from itertools import islice

import numpy as np
import pytest
from support.common import save_image
from support.line import split_into_frames, write_frames
from support.servers import wait_until
from support.sources import (
    STRIP_PIXELS,
    list_dropped,
    open_directory,
    read_directory,
    stack_frames,
)

from millsight.core.errors import ConfigError, SourceError
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources import directory
from millsight.streaming.sources.base import (
    DroppedFrames,
    Frame,
    SourceTimeoutError,
)
from millsight.streaming.sources.directory import DirectorySource


def test_directory_source_with_missing_and_empty_files_reports_each(tmp_path):
    write_frames(tmp_path, split_into_frames(STRIP_PIXELS, 50))
    for number in (3, 4):
        (tmp_path / f"frame{number}.bmp").unlink()
    (tmp_path / "frame10.bmp").write_bytes(b"")
    items = read_directory(tmp_path)
    expected = np.delete(STRIP_PIXELS, np.r_[150:250, 500:550], 0)
    assert np.array_equal(stack_frames(items).squeeze(), expected)
    assert list_dropped(items) == [
        DroppedFrames("frames are missing before frame5.bmp", 2),
        DroppedFrames("frame10.bmp: the file is empty", 1),
    ]


@pytest.mark.parametrize(
    ("milliseconds", "numbered", "expected"),
    [
        ((0, 40, 80, 120, 160), True, []),
        ((0, 40, 80, 200, 240), True, [(2, True)]),
        ((0, 40, 80, 200, 240), False, []),
        ((0, 40), True, [(1, False)]),
        ((0,), True, []),
    ],
)
def test_directory_source_with_timestamp_names_reports_gaps(
    milliseconds, numbered, expected, tmp_path
):
    for offset, frame in zip(milliseconds, split_into_frames(STRIP_PIXELS, 20), strict=False):
        save_image(frame, tmp_path / f"{1700000000111 + offset}.bmp")
    gaps = list_dropped(read_directory(tmp_path, camera=[{"numbered": numbered}]))
    assert [(gap.frame_count, gap.length_known) for gap in gaps] == expected


@pytest.mark.parametrize(
    ("deleted_numbers", "expected"), [((), True), ((0, 1), True), ((1,), False), ((6,), False)]
)
def test_can_resume_allows_only_oldest_files_to_be_deleted(deleted_numbers, expected, tmp_path):
    items = read_directory(write_frames(tmp_path, split_into_frames(STRIP_PIXELS, 100)))
    position = [item for item in items if isinstance(item, SourcePosition)][-1]
    for number in deleted_numbers:
        (tmp_path / f"frame{number}.bmp").unlink()
    assert DirectorySource.can_resume(str(tmp_path), position) == expected


def test_directory_source_without_frames_raises(tmp_path):
    with pytest.raises(SourceError, match="no frames found"):
        read_directory(tmp_path)


def test_directory_source_with_video_and_no_overlap_rows_raises(tmp_path):
    (tmp_path / "a.avi").touch()
    with pytest.raises(ConfigError, match=r"a\.avi: a video needs overlap_rows"):
        read_directory(tmp_path, camera=[{}])


def test_directory_source_with_backlog_timestamps_frames_when_written(tmp_path):
    arrays = split_into_frames(STRIP_PIXELS, 160)
    items = open_directory(write_frames(tmp_path, arrays[:1]))
    frames = (item for item in items if isinstance(item, Frame))
    next(frames)
    write_frames(tmp_path, arrays[1:2], start=1)
    id_received_at, last_path = time.time(), tmp_path / "frame2.bmp"
    # The file system's clock is coarser than `time.time`.
    wait_until(lambda: save_image(arrays[2], last_path).stat().st_mtime > id_received_at)
    assert next(frames).timestamp < id_received_at < next(frames).timestamp


@pytest.mark.parametrize(
    "name", ["frame3 - Copy", "frame3 - Kopie (2)", "frame3 (1)", "frame3_copy", "Copy of frame3"]
)
def test_directory_source_with_copied_file_reads_it_once(name, tmp_path):
    write_frames(tmp_path / "0", split_into_frames(STRIP_PIXELS, 100))
    shutil.copytree(tmp_path / "0", tmp_path / "0 - Copy")
    shutil.copy(tmp_path / "0" / "frame3.bmp", tmp_path / "0" / f"{name}.bmp")
    items = read_directory(tmp_path)
    assert np.array_equal(stack_frames(items).squeeze(), STRIP_PIXELS) and not list_dropped(items)


@pytest.mark.parametrize("is_truncated", [False, True])
def test_directory_source_with_infinite_wait_continues_past_lost_frame(
    is_truncated, tmp_path, monkeypatch
):
    monkeypatch.setattr(directory, "_MISSING_FILE_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(directory, "_PARTIAL_FILE_TIMEOUT_SECONDS", 0.1)
    (write_frames(tmp_path, split_into_frames(STRIP_PIXELS, 160)) / "frame1.bmp").unlink()
    if is_truncated:
        (tmp_path / "frame1.bmp").write_bytes(b"BM")
    items = islice(open_directory(tmp_path, wait_seconds=math.inf), 100)
    kinds = (type(item) for item in items if isinstance(item, Frame | DroppedFrames))
    assert list(islice(kinds, 4)) == [Frame, DroppedFrames, Frame, Frame]


def test_directory_source_written_after_start_raises_timeout(tmp_path):
    started_at = time.time() - 0.1
    write_frames(tmp_path, split_into_frames(STRIP_PIXELS))
    with pytest.raises(SourceTimeoutError):
        list(open_directory(tmp_path, started_at=started_at))
    assert not list_dropped(open_directory(tmp_path, started_at=time.time()))


def test_directory_source_resumed_at_coil_with_missing_head_repeats_the_gap(tmp_path):
    write_frames(tmp_path / "A", split_into_frames(STRIP_PIXELS, 160))
    write_frames(tmp_path / "B", split_into_frames(STRIP_PIXELS[::-1], 160), start=2)
    items = read_directory(tmp_path, coils={"begin": "folder"})
    position = next(item for item in items if isinstance(item, SourcePosition) and item.coil == "B")
    expected = DroppedFrames("frames are missing before B/frame2.bmp", 2)
    assert items[items.index(position) + 1] == expected
    assert list_dropped(open_directory(tmp_path, coils={"begin": "folder"}, position=position)) == [
        expected
    ]
