"""The tables of an image model's evaluation."""

from millsight.evaluation.metrics import ImageMetrics
from millsight.report.anomaly import build_anomaly_tables
from millsight.report.classification import build_classification_tables
from millsight.report.detection import build_detection_tables
from millsight.report.formatting import TextTable


def build_metric_tables(metrics: ImageMetrics) -> dict[str, TextTable]:
    """Return the tables of `metrics` by title."""
    if metrics["task"] == "anomaly":
        return build_anomaly_tables(metrics)
    if metrics["task"] == "classification":
        return build_classification_tables(metrics)
    return build_detection_tables(metrics)
