"""A comparison of models, as tables and as a page."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from millsight.datasets.types import Sample
from millsight.evaluation.comparison import compute_disagreement
from millsight.evaluation.metrics import ComparedModel, ModelComparison
from millsight.evaluation.results import EvaluationResult
from millsight.report.cards import (
    ImageCard,
    build_inspection_card,
    build_sample_card,
    embed_image_views,
)
from millsight.report.detection import DICE_BASELINE_TITLE, describe_size_range
from millsight.report.formatting import (
    TextTable,
    count_images,
    format_count,
    format_metric,
    format_percent,
)
from millsight.report.rendering import build_curve_points, render_page

_MAX_DISAGREEMENT_COUNT = 30
# The key and the title of the metric that compares classes, by task.
_CLASS_METRICS = {
    "detection": ("ap50", "AP50"),
    "classification": ("f1", "F1"),
    "table": ("f1", "F1"),
    "anomaly": ("recall", "Recall"),
}
_FLAG_WORDS = {True: "yes", False: "no", None: "-"}


def build_comparison_tables(comparison: ModelComparison) -> dict[str, TextTable]:
    """Return the tables of `comparison` by title, each with a column for every model."""
    models = comparison["models"]
    tables = {"Models": _build_model_table(models)}
    task = next(iter(models.values()))["figures"]["task"]
    key, title = _CLASS_METRICS[task]
    class_values = {}
    size_recalls = {}
    for name, model in models.items():
        metrics = model["figures"]
        classes: Mapping[str, Mapping[str, Any]] = metrics["classes"]
        class_values[name] = {label: entry[key] for label, entry in classes.items()}
        if metrics["task"] == "detection":
            entries = metrics["recall_by_size"]
            size_recalls[name] = {describe_size_range(entry): entry["recall"] for entry in entries}
    tables[f"{title} by class"] = _build_value_table(title, class_values)
    tables["Recall by defect size"] = _build_value_table("recall by size", size_recalls)
    return {title: table for title, table in tables.items() if table.rows}


def _build_model_table(models: Mapping[str, ComparedModel]) -> TextTable:
    columns = [_describe_model(model) for model in models.values()]
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = [[title, *(column.get(title, "-") for column in columns)] for title in titles]
    return TextTable(("", *models), [row for row in rows if set(row[1:]) != {"-"}])


def _describe_model(model: ComparedModel) -> dict[str, str]:
    """The cells of one model's column, by row title."""
    metrics = model["figures"]
    cells = {"method": model["method"]}
    if metrics["task"] == "table":
        cells["defects passed as ok"] = format_percent(metrics.get("missed_share"))
        cells["false alarms"] = format_percent(metrics.get("false_alarm_share"))
    else:
        defective, clean = metrics["defective_pictures"], metrics["clean_pictures"]
        defective_count, clean_count = count_images(defective), count_images(clean)
        cells["defective images found"] = format_count(defective["defect"], defective_count)
        cells["sent to review"] = format_count(defective["review"], defective_count)
        cells["passed as ok"] = format_count(defective["ok"], defective_count)
        cells["false alarms"] = format_count(clean_count - clean["ok"], clean_count)
    for title, estimate in model["main"].items():
        cells[title] = format_metric(estimate["value"], estimate["value_interval"])
    if metrics["task"] == "detection":
        cells[DICE_BASELINE_TITLE] = format_metric(metrics["dice_baseline"])
    return cells | {
        "images a second": _format_optional(model["pictures_a_second"], "{:,.0f}".format),
        "MB to run": str(model["megabytes"]),
        "minutes of training": _format_optional(model["training_minutes"], str),
        "started from model": model["started_from"] or "-",
        "pretrained": _FLAG_WORDS[model["pretrained"]],
    }


def _format_optional(value: float | None, format_value: Callable[[float], str]) -> str:
    return "-" if value is None else format_value(value)


def _build_value_table(title: str, columns: Mapping[str, Mapping[str, float | None]]) -> TextTable:
    """`columns` maps each model to its values by row name. A row without any value is omitted."""
    row_names = dict.fromkeys(
        name for column in columns.values() for name, value in column.items() if value is not None
    )
    rows = [
        [name, *(format_metric(column.get(name)) for column in columns.values())]
        for name in row_names
    ]
    return TextTable((title, *columns), rows)


def _build_speed_plot(comparison: ModelComparison) -> dict[str, Any] | None:
    """The points and axis ranges of accuracy against the logarithm of speed."""
    points, log_speeds, values = [], [], []
    for name, model in comparison["models"].items():
        estimate = model["main"][comparison["headline"]]
        if model["pictures_a_second"] and estimate["value"]:
            log_speeds.append(math.log10(model["pictures_a_second"]))
            values += estimate["value_interval"] or [estimate["value"]]
            points.append({"name": name, "x": log_speeds[-1], **estimate})
    if not points:
        return None
    return {
        "points": points,
        "x": (math.floor(min(log_speeds)), math.floor(max(log_speeds)) + 1),
        "y": (math.floor(10 * min(values)) / 10, math.floor(10 * max(values) + 1) / 10),
    }


def _build_disagreement_cards(
    results: Mapping[str, EvaluationResult], samples: Sequence[Sample]
) -> list[ImageCard]:
    samples_by_source = {sample.path.as_posix(): sample for sample in samples}
    inspections_by_image = zip(*(result.inspections for result in results.values()), strict=True)
    scored = [(compute_disagreement(group), group) for group in inspections_by_image]
    scored.sort(key=lambda pair: -pair[0])
    cards = []
    for disagreement, inspections in scored[:_MAX_DISAGREEMENT_COUNT]:
        if disagreement:
            predictions = [
                build_inspection_card(inspection) | {"model": name}
                for name, inspection in zip(results, inspections, strict=True)
            ]
            card = build_sample_card(samples_by_source[inspections[0].source])
            cards.append(card | {"predictions": predictions})
    return cards


def write_comparison_page(
    page: Path,
    comparison: ModelComparison,
    results: Mapping[str, EvaluationResult],
    samples: Sequence[Sample],
) -> None:
    """Write `comparison` to the HTML file `page`.

    `results` are by model name. `samples` are the compared images; empty for a table.
    """
    class_names = dict.fromkeys(name for result in results.values() for name in result.curves)
    curves = {
        class_name: {
            name: build_curve_points(result.curves.get(class_name, []))
            for name, result in results.items()
        }
        for class_name in class_names
    }
    rocs = {name: result.metrics.get("roc") for name, result in results.items()}
    cards = _build_disagreement_cards(results, samples) if samples else []
    render_page(
        "comparison",
        page,
        comparison=comparison,
        tables=build_comparison_tables(comparison),
        plot=_build_speed_plot(comparison),
        curves=curves,
        rocs={name: roc for name, roc in rocs.items() if roc},
        has_disagreements=bool(cards),
        cards=embed_image_views(cards),
    )
