import numpy as np
import pytest

from millsight.core.boxes import Detections, as_boxes
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.pipelines.refinement import fuse_scores
from millsight.runtime.steps.classification import ClassificationStep


def test_fuse_scores_takes_geometric_mean_drops_background_and_marks_unknown():
    detections = Detections(as_boxes([[0, 0, 9, 9]] * 3), np.full(3, 0.81), np.zeros(3, int))
    probabilities = np.array([[0.25, 0.75], [0.05, 0.95], [0, 0]])
    fixed = {"graph": "", "precision": "int8", "size": 64, "crops": True, "largest_side": 64}
    step = ClassificationStep(**fixed, background=True, weight=0.5, drop_above=0.9)
    fused = fuse_scores(
        detections, ClassifierOutput(probabilities, probabilities, None), step, unknown_index=1
    )
    assert fused.scores.tolist() == pytest.approx([0.45, 0, 0.81])
    assert fused.classes.tolist() == [0, 0, 1]
