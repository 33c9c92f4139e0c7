from dataclasses import replace

import numpy as np
from support.common import make_sample

from millsight.core.records import Defect, Inspection
from millsight.evaluation.frame_metrics import (
    FrameRanking,
    compute_dice_scores,
    compute_recall_by_size,
)
from millsight.imaging.masks import mask_to_polygons

SQUARE = (10, 10, 50, 50)


def make_inspection(*defects):
    return Inspection("a", "model", "defect", defects=tuple(defects))


def test_frame_ranking_reviews_count_against_clean_frames_only():
    scores = np.concatenate([np.linspace(0, 0.495, 100), [0.9, 0.482, 0.472, 0.0]])
    defective, in_review = np.arange(104) >= 100, np.zeros(104, bool)

    def compute_recalls():
        metrics = FrameRanking(scores, defective, in_review).compute_metrics(np.ones(104))
        return metrics["recall_at_2"], metrics["recall_at_5"]

    in_review[-1] = True
    assert compute_recalls() == (0.25, 0.75)
    in_review[:2] = True
    assert compute_recalls() == (0.25, 0.5)
    in_review[2] = True
    assert compute_recalls() == (0, 0.25)


def test_compute_dice_scores_masks_and_boxes_follow_competition_rule():
    target = np.zeros((200, 200), bool)
    target[10:50, 10:30] = target[40:50, 30:50] = True
    masked = replace(make_sample([SQUARE], "a"), class_masks=lambda: {"a": target})
    samples = [masked, masked, masked, make_sample(), make_sample()]
    inspections = [
        make_inspection(
            Defect(1, "a", 0.9, SQUARE, mask=mask_to_polygons(target[10:50, 10:50], SQUARE))
        ),
        make_inspection(Defect(1, "a", 0.9, SQUARE), Defect(2, "a", 0.9, (190, 190, 200, 200))),
        make_inspection(Defect(1, "b", 0.9, SQUARE)),
        make_inspection(Defect(1, "b", 0.9, SQUARE)),
        make_inspection(),
    ]
    scores, baseline = compute_dice_scores(samples, inspections, ["a", "b"])
    assert np.allclose(scores, [[1, 1], [2000 / 2700, 1], [0, 0], [1, 0], [1, 1]], atol=0.002)
    assert baseline.mean() == 0.7


def test_compute_recall_by_size_small_defect_missed_shows_in_its_bin():
    samples = [make_sample([SQUARE, (100, 100, 105, 105), (150, 150, 155, 155)], "aam")]
    inspections = [make_inspection(Defect(1, "b", 0.9, (12, 12, 40, 60)))]
    assert compute_recall_by_size(samples, inspections, {"m"}) == [
        {"min_size": 0, "max_size": 8, "defects": 1, "recall": 0},
        {"min_size": 32, "max_size": 64, "defects": 1, "recall": 1},
    ]
