import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.streaming.checkpoint import DefectTrack
from millsight.streaming.messages import DefectFragment, FrameExposure
from millsight.streaming.tracking.defect_merger import merge_tracks, split_finished_tracks


def make_track(box, window, label="pit", score_ratio=2):
    fragment = DefectFragment(label, 0.5, score_ratio, False, box, (0, 400))
    return DefectTrack(fragment, "camera", "model", box, [(box, window)])


def list_defects(tracks):
    _, finished = split_finished_tracks(tracks, math.inf)
    return sorted((track.best_fragment.label, list(track.box)) for track in finished)


def merge_over_windows(objects, overlap_rows=40):
    """Show `objects` (label, box, score ratio) in 256-row windows. Return labels and boxes.

    A label may be a function of the window's top row.
    """
    tracks = []
    for top in range(0, 1000, 256 - overlap_rows):
        window, new_tracks = (0, top, 400, top + 256), []
        for label, (x0, y0, x1, y1), score_ratio in objects:
            box = x0, max(y0, top), x1, min(y1, top + 256)
            if box[3] > box[1]:
                name = label(top) if callable(label) else label
                new_tracks.append(make_track(box, window, name, score_ratio))
        tracks = merge_tracks(tracks, new_tracks)
    return list_defects(tracks)


@given(st.integers(0, 500), st.integers(4, 300), st.integers(4, 400), st.sampled_from([0, 40]))
def test_merge_tracks_any_box_returns_it_once(top, width, height, overlap_rows):
    box = [20, top, 20 + width, top + height]
    assert merge_over_windows([("pit", box, 2)], overlap_rows) == [("pit", box)]


@pytest.mark.parametrize("streak_label", ["punching", "streak"])
@pytest.mark.parametrize("streak_width", [6, 16, 22])
def test_merge_tracks_hole_on_streak_keeps_both_sizes(streak_label, streak_width):
    streak = [80 - streak_width // 2, 100, 80 + streak_width // 2, 570]
    for top in range(180, 290, 3):
        hole = [69, top, 91, top + 22]
        defects = merge_over_windows([("punching", hole, 2), (streak_label, streak, 1.2)])
        assert defects == sorted([("punching", hole), (streak_label, streak)])


def test_merge_tracks_elongated_hole_on_streak_keeps_both_sizes():
    streak = [70, 100, 90, 570]
    for top in range(150, 260, 5):
        hole = [69, top, 91, top + 70]
        defects = merge_over_windows([("punching", hole, 2), ("streak", streak, 1.2)])
        assert defects == [("punching", hole), ("streak", streak)]


@pytest.mark.parametrize(("first_label", "expected_count"), [("pit", 1), ("hole", 2)])
def test_merge_tracks_relabelled_box_merges_unless_built_in(first_label, expected_count):
    defects = merge_over_windows(
        [(lambda top: "oil" if top else first_label, [100, 225, 122, 247], 2)]
    )
    assert len(defects) == expected_count


@pytest.mark.parametrize(("continues", "expected_count"), [(True, 1), (False, 2)])
def test_merge_tracks_area_frames_merges_only_continuous_ones(continues, expected_count):
    first = make_track((10, 200, 40, 256), (0, 0, 400, 256))
    second = make_track((12, 256, 42, 300), (0, 256, 400, 512))
    tracks = merge_tracks([first], [second], FrameExposure(256, 512, (0, 400), 1, continues))
    assert len(list_defects(tracks)) == expected_count


def test_split_finished_tracks_below_threshold_discards_track():
    assert merge_over_windows([("pit", [20, 20, 60, 60], 0.8)]) == []


def test_split_finished_tracks_near_future_rows_keeps_track_growing():
    window = 0, 0, 400, 256
    near, far = make_track((10, 230, 40, 250), window), make_track((10, 100, 40, 120), window)
    assert split_finished_tracks([near, far], 256) == ([near], [far])
