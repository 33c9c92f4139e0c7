import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.runtime.nms import apply_batched_nms


def run_nms(boxes, scores, threshold):
    thresholds = np.broadcast_to(threshold, scores.shape[2])
    return [
        tile.detections for tile in apply_batched_nms(boxes, scores, thresholds, (0, 0, 300, 300))
    ]


@given(st.integers(0, 1000), st.floats(0.05, 0.9))
def test_nms_higher_threshold_only_removes_detections(seed, threshold):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (1, 80, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(20, 50, (1, 80, 2))], axis=2)
    scores = rng.random((1, 80, 2)).astype(np.float32) ** 3
    (all_detections,) = run_nms(boxes, scores, 0.01)
    (detections,) = run_nms(boxes, scores, threshold)
    assert np.allclose(detections.boxes, all_detections[all_detections.scores >= threshold].boxes)


def test_nms_crowded_tile_keeps_every_confident_box():
    corners = np.indices((30, 30)).reshape(2, -1).T * 10.0
    boxes, scores = np.hstack([corners, corners + 6])[None], np.full((1, 900, 1), 0.6)
    assert len(run_nms(boxes, scores, 0.3)[0]) == 900


def test_nms_overlapping_boxes_suppress_only_within_tile_and_class():
    boxes = np.array([[[10.0, 10, 50, 50], [12, 10, 52, 50]]] * 3)
    scores = np.array([[[0.9, 0], [0.8, 0.7]], [[0, 0], [0, 0.5]], [[0.4, 0], [0, 0]]])
    detections = run_nms(boxes, scores, [0.3, 0.6])
    assert [tile.scores.tolist() for tile in detections] == [[0.9, 0.7], [], [0.4]]
