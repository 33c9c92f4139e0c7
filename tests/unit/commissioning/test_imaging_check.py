import cv2
import numpy as np
import pytest
from support.common import make_strip_image, save_image

from millsight.commissioning.appearance import AppearanceEncoder
from millsight.commissioning.frame_index import build_frame_index
from millsight.commissioning.imaging_check import check_imaging
from millsight.core.progress import Progress
from millsight.runtime.bundle import Bundle
from millsight.runtime.metal.config import MetalConfig

SIDE = 128
RNG = np.random.default_rng(0)
FAULTS = {
    "none": (lambda pixels: pixels, []),
    "dark": (lambda pixels: pixels / 6, ["exposure"]),
    "saturated": (
        lambda pixels: np.maximum(pixels, 255 * (np.arange(SIDE)[:, None] < 30)),
        ["exposure"],
    ),
    "blurred": (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 4), ["focus"]),
    "uneven": (lambda pixels: pixels * np.linspace(1, 0.5, SIDE), ["lighting"]),
    "backlit": (lambda pixels: np.pad(pixels, ((0, 0), (3, 3)), constant_values=255), ["edges"]),
}


@pytest.fixture(scope="module")
def encoder():
    return AppearanceEncoder(Bundle.open(None))


def check_frames(frames, directory, encoder):
    for name, pixels in zip("abcdef", frames, strict=False):
        save_image(pixels.clip(0, 255).astype(np.uint8), directory / f"{name}.bmp")
    index = build_frame_index(directory, encoder, MetalConfig(), Progress())
    return {finding.topic: finding for finding in check_imaging(index, MetalConfig())}


@pytest.mark.parametrize("fault", FAULTS)
def test_imaging_check_asks_to_fix_only_the_simulated_fault(fault, tmp_path, encoder):
    corrupt, expected_topics = FAULTS[fault]
    frames = [corrupt(make_strip_image(seed, SIDE, SIDE)) for seed in range(4)]
    findings = check_frames(frames, tmp_path, encoder)
    assert [topic for topic in findings if findings[topic].status == "fix"] == expected_topics


def test_imaging_check_on_noisy_frames_asks_for_less_gain(tmp_path, encoder):
    frames = [make_strip_image(0, SIDE, SIDE) + RNG.normal(0, 20, (SIDE, SIDE))]
    assert "gain" in check_frames(frames, tmp_path, encoder)["noise"].message


def test_imaging_check_names_duplicate_and_unreadable_files(tmp_path, encoder):
    (tmp_path / "broken.png").write_text("text")
    frames = [make_strip_image(seed, SIDE, SIDE) for seed in (0, 1, 0)]
    findings = check_frames(frames, tmp_path, encoder)
    assert findings["duplicates"].examples == ("c.bmp",)
    assert "broken.png" in findings["frames"].message
