from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.common import make_sample

from millsight.datasets.near_duplicates import compute_texture_signature, find_near_duplicates


def make_frame(seed):
    """Its own texture, under the lighting and beside the strip edge that all frames share."""
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 25, (96, 160)), (0, 0), 1.5)
    frame = texture + np.linspace(70, 160, 160)
    frame[:, :30] = 0
    return frame.astype(np.uint8)


def find_copies(frames, samples=None):
    signatures = [compute_texture_signature(np.ascontiguousarray(frame)) for frame in frames]
    return find_near_duplicates(samples or [make_sample()] * len(frames), signatures)


FRAMES = [make_frame(seed) for seed in range(30)]
AUGMENTATIONS = {
    "jpeg": lambda frame: cv2.imdecode(
        cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 0
    ),
    "flip": np.fliplr,
    "turn": np.rot90,
    "resize": lambda frame: cv2.resize(frame, (330, 330)),
    "brighten": lambda frame: cv2.convertScaleAbs(frame, alpha=1.2, beta=10),
}


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_find_near_duplicates_augmented_copy_joins_only_its_source(augmentation):
    assert find_copies([*FRAMES, AUGMENTATIONS[augmentation](FRAMES[7])]) == [[7, 30]]


def test_find_near_duplicates_aligned_parts_with_own_noise_stay_apart():
    rng = np.random.default_rng(0)
    parts = [
        (FRAMES[0] + rng.normal(4, 2, FRAMES[0].shape)).clip(0).astype(np.uint8) for _ in range(12)
    ]
    assert find_copies(parts) == []


def test_find_near_duplicates_blank_frames_stay_apart():
    assert find_copies([np.full((50, 50), level, np.uint8) for level in (0, 0, 90, 91)]) == []


def test_find_near_duplicates_clean_and_defective_version_stay_apart():
    samples = [make_sample(), make_sample([(0, 0, 2, 2)], ["pit"])]
    assert find_copies([FRAMES[0], FRAMES[0] + 1], samples) == []


def test_find_near_duplicates_names_of_augmented_copies_link_them():
    names = ["x_jpg.rf.0a1b", "x_jpg.rf.77fe", "y_jpg.rf.0c", "z", "z_aug_3", "z_flipped", "z_2"]
    samples = [replace(make_sample(), path=Path(f"{name}.jpg")) for name in names]
    assert find_copies(FRAMES[: len(names)], samples) == [[0, 1], [3, 4, 5]]
