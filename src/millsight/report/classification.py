"""A classifier's metrics, as tables."""

from millsight.evaluation.metrics import ClassificationMetrics, TableMetrics
from millsight.report.formatting import TextTable, build_verdict_table, format_metric


def build_classification_tables(metrics: ClassificationMetrics) -> dict[str, TextTable]:
    """Return the tables of an image classifier's `metrics` by title."""
    tables = {"Verdicts": build_verdict_table(metrics), **build_label_tables(metrics)}
    if metrics.get("region_iou") is not None:
        row = [f"{metrics['misclassification_error']:.4f}", format_metric(metrics["region_iou"])]
        tables["Regions"] = TextTable(("misclassification error", "IoU on defective images"), [row])
    return tables


def build_label_tables(metrics: ClassificationMetrics | TableMetrics) -> dict[str, TextTable]:
    """Return the overall and the per-class table of `metrics` by title."""
    overall_row = [
        format_metric(metrics["accuracy"], metrics["accuracy_interval"]),
        format_metric(metrics["macro_f1"], metrics["macro_f1_interval"]),
        format_metric(metrics["calibration_error"]),
    ]
    class_rows = [
        [
            name,
            str(class_metrics["count"]),
            format_metric(class_metrics["precision"]),
            format_metric(class_metrics["recall"]),
            format_metric(class_metrics["f1"]),
        ]
        for name, class_metrics in metrics["classes"].items()
    ]
    return {
        "Overall": TextTable(("accuracy", "macro F1", "calibration error"), [overall_row]),
        "Classes": TextTable(("class", "count", "precision", "recall", "F1"), class_rows),
    }
