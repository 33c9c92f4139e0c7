"""Faults of a source that no single frame shows, from the source to the grade."""

import numpy as np
import pytest
from support.common import save_image
from support.line import make_frames, run_line

FRAMES = make_frames(1280)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([16.06] * 3, "release"),
        ([257] * 3, "release"),
        ([2.57] * 3, "hold"),
        ([2.57, 257, 257], "hold"),
        ([257, 16.06, 2.57], "hold"),
    ],
    ids=["12-bit", "16-bit", "dark", "dark head", "fading"],
)
def test_line_with_16_bit_iterator_holds_if_frames_are_dark(gains, expected, starter, tmp_path):
    frames = (
        (frame * float(gain)).astype(np.uint16) for frame, gain in zip(FRAMES, gains, strict=False)
    )
    (coil,) = run_line(frames, tmp_path, starter).coils
    assert coil.grade == expected


@pytest.mark.parametrize(("lost_index", "expected"), [(None, "release"), (2, "hold")])
def test_line_with_timestamp_names_holds_if_frame_is_lost(lost_index, expected, starter, tmp_path):
    for index, frame in enumerate(FRAMES):
        if index != lost_index:
            save_image(frame, tmp_path / "frames" / f"{1700000000111 + 40 * index}.bmp")
    (coil,) = run_line(tmp_path / "frames", tmp_path, starter).coils
    assert (coil.grade, coil.length) == (expected, 1280)
