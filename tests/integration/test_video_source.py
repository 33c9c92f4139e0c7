import av
import numpy as np
import pytest
from support.line import make_strip_with_holes, split_into_frames
from support.sources import (
    list_dropped,
    stack_frames,
)

from millsight.streaming.sources.base import (
    Frame,
)
from millsight.streaming.sources.frame_files import read_multi_frame_file

OPTIONS = {"libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}}
VIDEO_PIXELS = make_strip_with_holes(24 * 96, width=256)


def write_video(path, codec, pixel_format, frame_count=24):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"g": "8", "b": "3M"} | OPTIONS.get(codec, {}))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 256, 96, pixel_format
        for frame in split_into_frames(VIDEO_PIXELS, 96)[:frame_count]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return path


FORMATS = [
    ("a.avi", "mjpeg", "yuvj420p"),
    ("a.avi", "mpeg4", "yuv420p"),
    ("a.mp4", "libx264", "yuv420p"),
    ("a.mkv", "libx265", "yuv420p"),
    ("a.avi", "libx264", "yuv420p"),
    ("a.mkv", "ffv1", "gray"),
    ("a.mpg", "mpeg2video", "yuv420p"),
]


@pytest.fixture(scope="module", params=FORMATS, ids=lambda entry: "-".join(entry[:2]))
def video_path(request, tmp_path_factory):
    name, codec, pixel_format = request.param
    return write_video(tmp_path_factory.mktemp("video") / name, codec, pixel_format)


def read_changed_copy(path, content, directory):
    (directory / path.name).write_bytes(content)
    return list(read_multi_frame_file(directory / path.name))


def find_packet_middle(path, index):
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux())[index])
    return path.read_bytes().index(packet[len(packet) // 2 :][:16])


def test_read_video_without_damage_yields_every_frame(video_path):
    assert [type(item) for item in read_multi_frame_file(video_path)] == [Frame] * 24


def test_read_video_with_lossless_codec_yields_exact_pixels(tmp_path):
    items = read_multi_frame_file(write_video(tmp_path / "a.mkv", "ffv1", "gray"))
    assert np.array_equal(stack_frames(items), VIDEO_PIXELS)


def test_read_video_with_damaged_packet_reports_dropped_frames(video_path, tmp_path):
    content, start = bytearray(video_path.read_bytes()), find_packet_middle(video_path, 10)
    content[start : start + 300] = bytes(300)
    items = read_changed_copy(video_path, content, tmp_path)
    dropped = list_dropped(items)
    assert dropped and isinstance(items[-1], Frame)
    dropped_count = sum(item.frame_count for item in dropped if item.row_count is None)
    assert len(items) - len(dropped) + dropped_count == 24


def test_read_video_with_truncated_file_reports_gap(video_path, tmp_path):
    content = video_path.read_bytes()[: find_packet_middle(video_path, 10)]
    assert list_dropped(read_changed_copy(video_path, content, tmp_path))


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "byte_value"),
    [
        ("a.avi", "mjpeg", "yuvj420p", 0x00),
        ("a.avi", "mjpeg", "yuvj420p", 0x55),
        ("a.mp4", "libx264", "yuv420p", 0x00),
    ],
)
def test_read_video_with_short_overwritten_run_reports_damage(
    name, codec, pixel_format, byte_value, tmp_path
):
    path = write_video(tmp_path / name, codec, pixel_format, frame_count=3)
    original, middle = path.read_bytes(), find_packet_middle(path, 1)
    for start in range(middle - 400, middle + 400, 50):
        content = original[:start] + bytes([byte_value]) * 32 + original[start + 32 :]
        assert list_dropped(read_changed_copy(path, content, tmp_path)), start
