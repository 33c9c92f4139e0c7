"""A detector's metrics, as tables."""

from collections.abc import Mapping
from typing import Any

from millsight.evaluation.detection import FRAME_METRIC_TITLES
from millsight.evaluation.metrics import DetectionMetrics, SizeRecall
from millsight.report.formatting import TextTable, build_verdict_table, format_metric

DICE_BASELINE_TITLE = "Dice of no masks at all"
_BOX_HEADER = "class boxes AP30 AP50 AP75 AP50:95 threshold precision recall".split()


def build_detection_tables(metrics: DetectionMetrics) -> dict[str, TextTable]:
    """Return the non-empty tables of `metrics` by title."""
    size_rows = [
        [describe_size_range(entry), str(entry["defects"]), format_metric(entry["recall"])]
        for entry in metrics["recall_by_size"]
    ]
    tables = {
        "Verdicts": build_verdict_table(metrics),
        "Recall by defect size": TextTable(("defect size", "defects", "recall"), size_rows),
        "Frames and masks": _build_frame_table(metrics),
        "Boxes": _build_box_table(metrics),
    }
    return {title: table for title, table in tables.items() if table.rows}


def describe_size_range(entry: SizeRecall) -> str:
    """Return the range of sizes that `entry` covers, in words."""
    if entry["max_size"] is None:
        return f"{entry['min_size']} px or more"
    if not entry["min_size"]:
        return f"under {entry['max_size']} px"
    return f"{entry['min_size']} to {entry['max_size']} px"


def _build_frame_table(metrics: Mapping[str, Any]) -> TextTable:
    rows = [
        [title, format_metric(metrics[key], metrics[f"{key}_interval"])]
        for key, title in FRAME_METRIC_TITLES.items()
        if metrics[key] is not None
    ]
    rows.append([DICE_BASELINE_TITLE, format_metric(metrics["dice_baseline"])])
    return TextTable(("metric", "value"), rows)


def _build_box_table(metrics: DetectionMetrics) -> TextTable:
    rows = [
        [name, str(entry["boxes"]), *_format_box_cells(entry, "ap", f"{entry['threshold']:.2f}")]
        for name, entry in metrics["classes"].items()
        if entry["boxes"] or entry["precision"] is not None
    ]
    box_count = sum(entry["boxes"] for entry in metrics["classes"].values())
    rows.append(["all", str(box_count), *_format_box_cells(metrics, "map", "")])
    return TextTable(_BOX_HEADER, rows)


def _format_box_cells(metrics: Mapping[str, Any], key_prefix: str, threshold: str) -> list[str]:
    return [
        format_metric(metrics[f"{key_prefix}30"]),
        format_metric(metrics[f"{key_prefix}50"], metrics[f"{key_prefix}50_interval"]),
        format_metric(metrics[f"{key_prefix}75"]),
        format_metric(metrics[f"{key_prefix}50_95"], metrics[f"{key_prefix}50_95_interval"]),
        threshold,
        format_metric(metrics["precision"]),
        format_metric(metrics["recall"]),
    ]
