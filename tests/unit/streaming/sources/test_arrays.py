import numpy as np

from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.arrays import ArraySource
from millsight.streaming.sources.base import (
    DroppedFrames,
    SourceContext,
)


def read_arrays(arrays):
    source = ArraySource(SourceContext("", LineConfig(), arrays=arrays))
    return list(source.read_items(SourcePosition()))[1:]


def test_array_source_with_reused_read_only_buffer_copies_it():
    def reuse_buffer():
        buffer = bytearray(4)
        for value in range(3):
            buffer[:] = [value] * 4
            yield np.frombuffer(memoryview(buffer).toreadonly(), np.uint8).reshape(2, 2)

    assert [frame.array[0, 0] for frame in read_arrays(reuse_buffer())] == [0, 1, 2]


def test_array_source_with_none_reports_dropped_frame():
    assert read_arrays([None]) == [DroppedFrames("a frame was dropped", 1)]
