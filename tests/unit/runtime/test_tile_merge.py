import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.boxes import (
    Detections,
    clip_boxes,
    compute_box_areas,
)
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.tile_merge import are_collinear, merge_tile_detections
from millsight.runtime.tiling import plan_tiles

UNSCALED = PreprocessingConfig(colour=False, scale=1, tile=160)
THRESHOLDS, HARMLESS = np.array([0.4, 0.4]), np.array([False, False])


def merge_rows(layout, detect):
    """Merge what `detect(tile index, region)` gives, as rows of box, score and class."""
    fragments = []
    for index, region in enumerate(layout.regions):
        rows = np.reshape(detect(index, region), (-1, 6))
        detections = Detections(clip_boxes(rows[:, :4], region), rows[:, 4], rows[:, 5].astype(int))
        fragments.append(detections[compute_box_areas(detections.boxes) > 0])
    return merge_tile_detections(fragments, layout, THRESHOLDS, HARMLESS)


@given(st.integers(0, 390), st.integers(0, 390), st.integers(4, 400), st.integers(4, 400))
def test_merge_any_box_returns_it_whole_and_once(x, y, width, height):
    box = [x, y, x + width, y + height]
    detections = merge_rows(plan_tiles(800, 800, UNSCALED), lambda *_: [*box, 0.9, 0])
    assert detections.boxes.tolist() == [box]


def test_merge_slanted_scratch_gives_one_defect():
    points = np.linspace((20, 10), (700, 790), 2000)

    def detect(_, region):
        inside = points[((points >= region[:2]) & (points <= region[2:])).all(axis=1)]
        return [*(inside.min(axis=0) - 2), *(inside.max(axis=0) + 2), 0.8, 0] if len(inside) else []

    assert merge_rows(plan_tiles(800, 800, UNSCALED), detect).boxes.tolist() == [[18, 8, 702, 792]]


def test_merge_parallel_scratches_faint_or_relabelled_in_one_tile_stay_separate():
    def detect(index, _):
        score, label = (0.25 if index == 2 else 0.8), int(index == 3)
        return [[40, 0, 48, 700, score, label], [56, 0, 64, 700, score, label]]

    detections = merge_rows(plan_tiles(160, 700, UNSCALED), detect)
    assert sorted(detections.boxes.tolist()) == [[40, 0, 48, 700], [56, 0, 64, 700]]


def test_merge_fragment_inside_scratch_gives_one_defect():
    def detect(index, _):
        return [[40, 0, 48, 700, 0.8, 0], *[[41, 60, 49, 90, 0.6, 0]] * (index == 0)]

    assert len(merge_rows(plan_tiles(160, 700, UNSCALED), detect)) == 1


@pytest.mark.parametrize("streak_class", [0, 1])
@pytest.mark.parametrize("streak_width", [6, 16, 22])
def test_merge_hole_on_streak_keeps_both_sizes(streak_class, streak_width):
    streak = [80 - streak_width // 2, 50, 80 + streak_width // 2, 420]
    for top in range(60, 400, 3):
        hole = [69, top, 91, top + 22]
        rows = [[*hole, 0.9, 0], [*streak, 0.5, streak_class]]
        result = merge_rows(plan_tiles(160, 700, UNSCALED), lambda *_, rows=rows: rows)
        assert result.boxes.tolist() == [hole, streak]
        assert result.classes.tolist() == [0, streak_class]


def test_merge_weak_fragment_does_not_enlarge_defect():
    rows = [[130, 130, 150, 150, 0.9, 0], [0, 0, 400, 400, 0.02, 0]]
    detections = merge_rows(plan_tiles(400, 400, UNSCALED), lambda *_: rows)
    assert detections.boxes[0].tolist() == [130, 130, 150, 150]


def test_merge_crowded_tiles_is_independent_of_pair_batch_size(monkeypatch):
    rng, layout = np.random.default_rng(0), plan_tiles(600, 450, UNSCALED)
    corners = rng.uniform(0, 560, (150, 2))
    rows = np.column_stack([corners, corners + 12, rng.uniform(0.5, 1, 150), np.zeros(150)])
    expected = merge_rows(layout, lambda *_: rows)
    monkeypatch.setattr("millsight.runtime.tile_merge._PAIR_BATCH_SIZE", 7)
    assert merge_rows(layout, lambda *_: rows).boxes.tolist() == expected.boxes.tolist()
    assert 80 < len(expected) <= (corners[:, 1] < 450).sum()


def test_are_collinear_broadcasts_to_all_pairs():
    boxes = np.array([[40.0, 0, 48, 100], [40, 110, 48, 200], [90, 0, 98, 100]])
    assert are_collinear(boxes[:, None], boxes[1:]).tolist() == [[1, 0], [1, 0], [0, 1]]
