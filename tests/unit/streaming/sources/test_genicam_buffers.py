import math
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sources import (
    STRIP_PIXELS,
)

from millsight.streaming.sources import genicam
from millsight.streaming.sources.base import (
    DroppedFrames,
)
from millsight.streaming.sources.genicam import count_skipped_frames
from millsight.streaming.sources.genicam_buffers import ImageLayout, decode_buffer, decode_image


def make_buffer(**fields):
    defaults = {
        "payload_type": 1,
        "pixel_format": 0x01080001,  # Mono8
        "width": 96,
        "height": 640,
        "delivered_image_height": 0,
        "padding_x": 0,
        "image_offset": 0,
        "raw_buffer": STRIP_PIXELS.tobytes(),
        "parent": SimpleNamespace(queue_buffer=lambda buffer: None),
    }
    return SimpleNamespace(**defaults | fields)


def test_decode_buffer_with_short_delivery_omits_stale_rows():
    pytest.importorskip("harvesters")
    frame = decode_buffer(make_buffer(delivered_image_height=100), None)
    assert np.array_equal(frame.array[..., 0], STRIP_PIXELS[:100])


@pytest.mark.parametrize("padding_bytes", [0, 1, 4])
@pytest.mark.parametrize(
    "pixel_format", ["Mono8", "Mono12", "Mono10p", "Mono12p", "Mono10Packed", "Mono12Packed"]
)
def test_decode_image_with_row_padding_agrees_with_harvesters(pixel_format, padding_bytes):
    proxy = pytest.importorskip("harvesters.util.pfnc").Dictionary.get_proxy(pixel_format)
    row_bytes = {"Mono8": 16, "Mono12": 32, "Mono10p": 20}.get(pixel_format, 24)
    rows = np.random.default_rng(0).integers(0, 256, (5, row_bytes + padding_bytes), np.uint8)
    frame = decode_image(rows.tobytes(), ImageLayout(pixel_format, 16, 5, padding_bytes))
    assert np.array_equal(frame.array.ravel(), proxy.expand(rows[:, :row_bytes].ravel()))


@given(st.sampled_from([10, 12, 14]), st.integers(1, 9), st.integers(1, 4))
def test_decode_image_with_unaligned_rows_reads_one_bit_stream(bits, width, height):
    values = np.random.default_rng(0).integers(0, 2**bits, width * height).tolist()
    stream = sum(value << (bits * index) for index, value in enumerate(values))
    content = stream.to_bytes(math.ceil(bits * len(values) / 8), "little")
    frame = decode_image(content, ImageLayout(f"Mono{bits}p", width, height))
    assert (frame.array.ravel().tolist(), frame.bits) == (values, bits)


@pytest.mark.parametrize("pattern", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_decode_image_with_bayer_format_returns_rgb(pattern):
    levels = {"R": 200, "G": 100, "B": 30}
    mosaic = np.tile(np.array([levels[c] for c in pattern], np.uint8).reshape(2, 2), (4, 4))
    frame = decode_image(mosaic.tobytes(), ImageLayout(f"Bayer{pattern[:2]}8", 8, 8))
    assert (frame.array == (200, 100, 30)).all()


def test_fetch_frames_with_incomplete_buffers_counts_each_once():
    frame_ids = [1, None, None, 4, None, 8, None]  # None is an incomplete buffer.
    harvesters, callbacks = pytest.importorskip("harvesters.core"), {}

    def try_fetch(timeout, is_raw):
        if (frame_id := frame_ids.pop(0)) is None:
            return callbacks[harvesters.ImageAcquirer.Events.INCOMPLETE_BUFFER].emit()
        return make_buffer(frame_id=frame_id)

    acquirer = SimpleNamespace(
        Events=harvesters.ImageAcquirer.Events,
        add_callback=callbacks.__setitem__,
        remote_device=SimpleNamespace(node_map=None),
        try_fetch=try_fetch,
    )
    items = list(islice(filter(None, genicam._fetch_frames(acquirer, 60, is_triggered=True)), 8))
    counts = [item.frame_count if isinstance(item, DroppedFrames) else 0 for item in items]
    assert counts == [0, 1, 1, 0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("previous_id", "frame_id", "expected"),
    [(7, 8, 0), (7, 10, 2), (65535, 1, 0), (65534, 2, 2), (900, 1, None)],
)
def test_count_skipped_frames_handles_wrap_and_reset(previous_id, frame_id, expected):
    assert count_skipped_frames(previous_id, frame_id) == expected
