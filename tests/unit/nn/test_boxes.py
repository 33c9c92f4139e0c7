import torch

from millsight.nn.boxes import compute_distance_iou, compute_iou, compute_nms_suppression_mask


def test_nms_with_distance_iou_keeps_neighbour_that_iou_suppresses():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [4, 0, 14, 10], [0, 1, 10, 10]]])
    scores = torch.tensor([[[0.9], [0.8], [0.7]]])
    for overlap, expected in (
        (compute_iou, [False, True, True]),
        (compute_distance_iou, [False, False, True]),
    ):
        overlaps = overlap(boxes[:, :, None], boxes[:, None])
        assert compute_nms_suppression_mask(overlaps, scores, 0.4).flatten().tolist() == expected


def test_nms_further_iterations_keep_box_that_only_a_suppressed_box_overlaps():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]])
    overlaps = compute_iou(boxes[:, :, None], boxes[:, None])
    scores = torch.tensor([[[3.0], [2], [1]]])
    once, repeated = (
        compute_nms_suppression_mask(overlaps, scores, 0.5, count) for count in (1, 3)
    )
    assert once.flatten().tolist() == [False, True, True]
    assert repeated.flatten().tolist() == [False, True, False]
