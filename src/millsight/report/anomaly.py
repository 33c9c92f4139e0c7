"""An anomaly model's metrics, as tables."""

from collections.abc import Mapping
from typing import Any

from millsight.evaluation.metrics import AnomalyMetrics
from millsight.report.formatting import TextTable, build_verdict_table, format_metric

# The title of each row, and the keys of its image-level and pixel-level metric.
_ACCURACY_ROWS = (
    ("AUROC", "auroc", "pixel_auroc"),
    ("average precision", "ap", "pixel_ap"),
    ("recall at 5 % false alarms", "recall_at_5", None),
    ("region overlap", None, "region_overlap"),
    ("precision at the threshold", "precision", "pixel_precision"),
    ("recall at the threshold", "recall", "pixel_recall"),
    ("F1 at the threshold", "f1", "pixel_f1"),
)


def build_anomaly_tables(metrics: AnomalyMetrics) -> dict[str, TextTable]:
    """Return the tables of `metrics` by title; only the verdicts if there is no defect."""
    if not metrics["classes"]:
        return {"Verdicts": build_verdict_table(metrics)}
    accuracy_rows = [
        [title, _format_cell(metrics, image_key), _format_cell(metrics, pixel_key)]
        for title, image_key, pixel_key in _ACCURACY_ROWS
    ]
    class_rows = [
        [
            name,
            str(entry["pictures"]),
            format_metric(entry["recall"]),
            format_metric(entry["auroc"]),
        ]
        for name, entry in metrics["classes"].items()
    ]
    return {
        "Verdicts": build_verdict_table(metrics),
        "Kinds of defect": TextTable(("kind", "images", "recall", "AUROC"), class_rows),
        "Accuracy": TextTable(("metric", "images", "pixels"), accuracy_rows),
    }


def _format_cell(metrics: Mapping[str, Any], key: str | None) -> str:
    return format_metric(metrics[key], metrics.get(f"{key}_interval")) if key else "-"
