"""The pages about labelled data: for `check`, `evaluate` and `train`."""

import random
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from millsight.datasets.types import Dataset, DatasetIssue
from millsight.evaluation.metrics import ImageMetrics
from millsight.evaluation.results import EvaluationResult
from millsight.report.cards import build_inspection_card, build_sample_card, embed_image_views
from millsight.report.conclusions import summarize_metrics
from millsight.report.formatting import build_class_table
from millsight.report.metric_tables import build_metric_tables
from millsight.report.rendering import build_curve_points, render_page

_MAX_IMAGES_PER_CLASS = 12
_MAX_ERROR_CASE_COUNT = 48


def write_check_page(page: Path, dataset: Dataset, description: Mapping[str, Any]) -> None:
    """Write the `description` from `check`, and a contact sheet of `dataset`, to `page`."""
    samples_by_class = defaultdict(list)
    for sample in dataset.samples:
        for label in dict.fromkeys(sample.labels or ["(clean)"]):
            samples_by_class[label].append(sample)
    selected = dict.fromkeys(
        sample
        for samples in samples_by_class.values()
        for sample in random.Random(0).sample(samples, min(len(samples), _MAX_IMAGES_PER_CLASS))
    )
    render_page(
        "check",
        page,
        dataset=dataset,
        table=build_class_table(description),
        cards=embed_image_views(map(build_sample_card, selected)),
    )


def write_evaluation_page(page: Path, result: EvaluationResult[ImageMetrics]) -> None:
    """Write `result` to the HTML file `page`."""
    render_page("evaluation", page, **_build_evaluation_context(result))


def write_training_page(
    page: Path,
    result: EvaluationResult[ImageMetrics],
    training: Mapping[str, Any],
    issues: list[DatasetIssue],
    **method_values: Any,
) -> None:
    """Write a training report to the HTML file `page`.

    Args:
        page: The file to write.
        result: The evaluation on validation data.
        training: The `training` entry of the manifest.
        issues: The problems in the training data.
        **method_values: Further values for the task's template.
    """
    progress = {
        title: [(row[0], row[column]) for row in training.get("validations", [])]
        for column, title in enumerate(training.get("validated_by", []), 1)
    }
    context = _build_evaluation_context(result) | method_values
    render_page("training", page, training=training, progress=progress, problems=issues, **context)


def _build_evaluation_context(result: EvaluationResult[ImageMetrics]) -> dict[str, Any]:
    error_cases = sorted(result.error_cases, key=lambda case: -case.severity)
    cards = [
        build_inspection_card(case.inspection)
        | build_sample_card(case.sample)
        | {"note": case.description}
        for case in error_cases[:_MAX_ERROR_CASE_COUNT]
    ]
    return {
        "metrics": result.metrics,
        "conclusions": summarize_metrics(result.metrics),
        "curves": {name: build_curve_points(curve) for name, curve in result.curves.items()},
        "tables": build_metric_tables(result.metrics),
        "cards": embed_image_views(cards),
    }
