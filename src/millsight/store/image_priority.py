"""How useful the review of an image would be for training."""

from collections.abc import Mapping

from millsight.core.records import UNKNOWN_LABEL, Inspection
from millsight.store.images import ReviewPriority

# Scores fall in bands: confident below 1, uncertain or near a grading limit up to 3, then unknown.
MAX_UNCERTAIN_SCORE = 2
_UNKNOWN_DEFECT_SCORE = 3
_UNINSPECTED_PRIORITY = ReviewPriority(2.5, "the model cannot judge it")
_MIN_UNCERTAINTY = 0.8


def compute_defect_priority(label: str, score: float, threshold: float) -> ReviewPriority:
    """Return the priority of a detection of `label` with `score`, whose class has `threshold`."""
    if label == UNKNOWN_LABEL:
        return ReviewPriority(_UNKNOWN_DEFECT_SCORE + score, "unknown defect")
    uncertainty = 1 - abs(score - threshold) / max(1 - threshold, 0.01)
    if uncertainty > _MIN_UNCERTAINTY:
        return ReviewPriority(1 + uncertainty, "uncertain")
    return ReviewPriority(uncertainty, "")


def compute_image_priority(record: Inspection, thresholds: Mapping[str, float]) -> ReviewPriority:
    """Return the priority of the image of `record`, given the `thresholds` of its classes."""
    priorities = [
        compute_defect_priority(defect.label, defect.score, thresholds.get(defect.label, 0))
        for defect in record.defects
    ]
    if record.verdict == "review":
        priorities.append(_UNINSPECTED_PRIORITY)
    if priorities:
        # The best defect decides the verdict, so a faint one beside it adds no uncertainty.
        urgent = [priority for priority in priorities if priority.score > MAX_UNCERTAIN_SCORE]
        return max(priorities[0], *urgent, ReviewPriority(0.0, ""))
    min_threshold = max(min(thresholds.values(), default=1), 0.01)
    uncertainty = min((record.score or 0) / min_threshold, 1)
    if uncertainty > _MIN_UNCERTAINTY:
        return ReviewPriority(1 + uncertainty, "uncertain")
    return ReviewPriority(uncertainty / 2, "")
