import numpy as np
import pytest

from millsight.core.boxes import as_boxes
from millsight.methods.segmenter.calibration import select_score_cell_count
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.runtime.manifest import DefectClass


def make_frames(defect_cell_count, speck_cell_count, frame_count):
    """Each frame's pixels are its logits. Clean frames have a speck as strong as a defect."""
    rng, frames = np.random.default_rng(0), []
    for index in range(frame_count):
        pixels = np.zeros((8, 8), np.uint8)
        is_defective = index % 2 == 0
        pixels.flat[: defect_cell_count if is_defective else speck_cell_count] = rng.integers(
            50, 99
        )
        masks = {0: pixels} if is_defective else {}
        frames.append(CachedFrame(pixels, masks, as_boxes([]), np.array([])))
    return frames


@pytest.mark.parametrize(
    ("defect_cell_count", "speck_cell_count", "frame_count", "expected"),
    [(30, 1, 200, 8), (30, 8, 200, 24), (1, 0, 200, 1), (30, 1, 40, 1)],
    ids=["specks", "larger-specks", "tiny-defects", "too-few-frames"],
)
def test_select_score_cell_count_averages_only_where_recall_gains(
    defect_cell_count, speck_cell_count, frame_count, expected
):
    frames = make_frames(defect_cell_count, speck_cell_count, frame_count)
    classes = [DefectClass(name="stain", threshold=0.5)]
    assert select_score_cell_count(lambda batch: (batch, batch), frames, classes, 0.02) == expected
