"""Recognising, from its validation metrics, a model that learnt nothing."""

from millsight.evaluation.metrics import (
    AnomalyMetrics,
    DetectionMetrics,
    ImageMetrics,
    LabelMetrics,
)
from millsight.runtime.training_metadata import TrainingMetadata

# An AUROC below this is chance if its interval also reaches 0.5.
_MIN_CLEAR_AUROC = 0.65
_MIN_MAP30 = 0.02
# Of the mean recall that guessing gives.
_MIN_RECALL_RATIO = 1.2
# An anomaly model is not trained on defects, so a few that it misses prove little.
_MIN_ANOMALY_DEFECTS = 5


def explain_failure_to_learn(metrics: ImageMetrics, metadata: TrainingMetadata) -> str | None:
    """Return why the model is no better than chance, or None if it learnt something.

    Args:
        metrics: The model's metrics on validation data.
        metadata: The `training` entry of its manifest.
    """
    counts = metrics["defective_pictures"]
    defective_count = counts["defect"] + counts["review"] + counts["ok"]
    if metrics["task"] == "anomaly" and defective_count < _MIN_ANOMALY_DEFECTS:
        auroc = metadata["plain_flaw_auroc"]
        if auroc < _MIN_CLEAR_AUROC or not metadata["plain_flaw_recall"]:
            return f"it does not tell clear synthetic defects from clean metal (AUROC {auroc:.2f})"
        return None
    if defective_count and not counts["defect"]:
        return f"it finds none of the {defective_count} defective validation images"
    if metrics["task"] == "classification":
        return _explain_chance_recall(metrics)
    if metrics["task"] == "detection":
        return _explain_detection_failure(metrics)
    return _explain_chance_ranking(metrics)


def _explain_detection_failure(metrics: DetectionMetrics) -> str | None:
    size_bins = metrics["recall_by_size"]
    if size_bins and not any(entry["recall"] for entry in size_bins):
        return f"it misses all {sum(entry['defects'] for entry in size_bins)} validation defects"
    if metrics["auroc"] is not None:
        return _explain_chance_ranking(metrics)
    map30 = metrics["map30"] or 0
    if size_bins and map30 < _MIN_MAP30:
        return f"it locates defects no better than chance (mAP30 {map30:.3f})"
    return None


def _explain_chance_ranking(metrics: DetectionMetrics | AnomalyMetrics) -> str | None:
    auroc = metrics["auroc"]
    if auroc is None:
        return None
    lower_bound = (metrics["auroc_interval"] or [auroc])[0]
    if auroc < _MIN_CLEAR_AUROC and lower_bound <= 0.5:
        return f"it ranks validation images no better than chance (AUROC {auroc:.2f})"
    return None


def _explain_chance_recall(metrics: LabelMetrics) -> str | None:
    recalls = [entry["recall"] or 0 for entry in metrics["classes"].values() if entry["count"]]
    mean_recall = sum(recalls) / len(recalls)
    chance = 1 / max(len(metrics["classes"]), 2)
    if mean_recall >= _MIN_RECALL_RATIO * chance:
        return None
    return (
        f"it classifies validation images no better than chance (mean recall {mean_recall:.2f}; "
        f"guessing gives {chance:.2f})"
    )
