import numpy as np

from millsight.core.boxes import Detections, as_boxes, clip_boxes, compute_pairwise_iou


def test_compute_pairwise_iou_known_boxes_gives_known_values():
    boxes = as_boxes([(0, 0, 2, 2), (1, 1, 3, 3), (2, 0, 4, 2)])
    assert np.allclose(compute_pairwise_iou(boxes[:1], boxes), [[1, 1 / 7, 0]])


def test_clip_boxes_outside_region_become_empty():
    boxes = as_boxes([(-5, 2, 4, 20), (12, 0, 15, 3)])
    assert clip_boxes(boxes, (0, 0, 10, 10)).tolist() == [[0, 2, 4, 10], [10, 0, 10, 3]]


def test_concatenate_and_sort_keep_details_with_their_detections():
    low = Detections(as_boxes([(0, 0, 1, 1)]), np.array([0.2]), np.array([0]))
    high = Detections(as_boxes([(0, 0, 2, 2)]), np.array([0.9]), np.array([1]))
    result = Detections.concatenate([low, high.with_details([{"area": 4}])]).sort_by_score()
    assert (result.classes.tolist(), result.get_details()) == ([1, 0], [{"area": 4}, {}])
