"""A free-running camera of 1,000 rows a second, whose rows are 1 mm long at 60 m/min."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.line import make_strip_with_holes

from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SpeedSample
from millsight.streaming.sources.base import Frame
from millsight.streaming.workers.row_resampler import RowResampler, StandstillFilter
from millsight.streaming.workers.speed_history import ItemDelay, SpeedHistory

START_TIME = 1_700_000_000
PLC = {"url": "opc.tcp://localhost", "speed_node": "i=1"}
CONFIG = LineConfig(pixel_mm=1, line_rate_hz=1000, plc=PLC)
STRIP = make_strip_with_holes(7000, width=256)


def make_history(knots, duration):
    """`knots` are times and speeds. The PLC reports ten times a second."""
    history = SpeedHistory(0.5)
    for time in np.arange(0, duration + 0.2, 0.1):
        history.add_sample(
            SpeedSample(START_TIME + time, np.interp(time, *zip(*knots, strict=True)))
        )
    return history


def resample_rows(rows, history, delays=(0,), rate=1000):
    resampler = RowResampler(CONFIG, history)
    return [
        resampler.resample_frame(
            rows[top : top + 100], START_TIME + (top + 100) / rate + delays[index % len(delays)]
        )
        for index, top in enumerate(range(0, len(rows), 100))
    ]


def compute_strip_rows(knots, duration):
    speeds = np.interp(np.arange(1000 * duration) / 1000, *zip(*knots, strict=True))
    return (speeds / 60).cumsum().astype(int)


def add_noise(rows):
    return (rows + np.random.default_rng(0).normal(0, 2, rows.shape)).astype(np.uint8)


@settings(max_examples=10)
@given(st.lists(st.sampled_from([0, 10, 60, 100]), min_size=4, max_size=4).filter(any))
def test_resampler_any_ramp_with_late_frames_keeps_positions(speeds):
    knots = list(zip([0, 1, 2, 4], speeds, strict=True))
    strip_rows = compute_strip_rows(knots, 4)
    pixels = STRIP[strip_rows]
    pixels[:, 0], pixels[:, 1] = divmod(strip_rows, 256)
    frames = resample_rows(pixels, make_history(knots, 4), delays=(0, 0.04, 0.02))
    output = np.concatenate([frame.pixels for frame in frames]).astype(int)
    assert abs(len(output) - strip_rows[-1]) <= 3
    assert abs(256 * output[:, 0] + output[:, 1] - np.arange(len(output))).max() <= 3
    assert not any(frame.repeated_runs or frame.speed_error for frame in frames)


def test_resampler_stopped_noisy_strip_gives_no_rows_and_no_fault():
    frames = resample_rows(add_noise(STRIP[np.zeros(2000, int)]), make_history([(0, 0)], 2))
    assert not any(len(frame.pixels) or frame.speed_error for frame in frames)


@pytest.mark.parametrize("speed", [3, 60])
def test_resampler_frozen_camera_on_moving_strip_is_reported(speed):
    frames = resample_rows(np.tile(STRIP[:100], (8, 1)), make_history([(0, speed)], 1))
    assert all(frame.repeated_runs for frame in frames[3:])


def test_resampler_moving_image_at_zero_speed_is_passed_on_with_error():
    last = resample_rows(add_noise(STRIP[:1000]), make_history([(0, 0)], 1))[-1]
    assert (len(last.pixels), last.speed_error) == (
        100,
        "the PLC reports a stop, but the image moves",
    )


def test_resampler_expired_speed_passes_every_row_with_error():
    history = SpeedHistory(0.5)
    history.add_sample(SpeedSample(START_TIME, 30, expiry_time=START_TIME + 0.5))
    frames = resample_rows(STRIP[:1000], history)
    assert [(len(frame.pixels), bool(frame.speed_error)) for frame in frames[4:6]] == [
        (50, False),
        (100, True),
    ]


def test_resampler_recording_is_not_scaled_by_the_present_speed():
    frames = resample_rows(STRIP[:3000], make_history([(0, 30)], 1), delays=(0.5,), rate=1e6)
    assert "faster than line_rate_hz" in frames[-1].speed_error


def test_resampler_lost_rows_have_the_length_that_passed():
    resampler = RowResampler(CONFIG, make_history([(0, 30)], 1))
    resampler.resample_frame(STRIP[:100], START_TIME + 0.1)
    assert resampler.skip_rows(400) == (200, "")


def test_standstill_filter_drops_only_frames_that_show_the_same_strip():
    still = StandstillFilter(make_history([(0, 0)], 1))
    frames = STRIP[:100], add_noise(STRIP[:100]), STRIP[100:200]
    assert [len(still.resample_frame(f, START_TIME).pixels) for f in frames] == [100, 0, 100]


def test_item_delay_holds_a_frame_until_the_next_speed():
    history = SpeedHistory(0.5)
    history.add_sample(SpeedSample(START_TIME, 30))
    delay = ItemDelay(history)
    assert not list(delay.add_item(Frame(STRIP[:1]), START_TIME + 0.1))
    history.add_sample(SpeedSample(START_TIME + 0.2, 40))
    assert len(list(delay.add_item(None, START_TIME + 0.2))) == 1
