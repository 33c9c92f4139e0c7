"""Text tables and pages for `check`, `train` and `evaluate` on tables of measurements."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from millsight.evaluation.metrics import TableMetrics
from millsight.report.classification import build_label_tables
from millsight.report.formatting import TextTable, format_metric, format_percent
from millsight.report.rendering import render_page
from millsight.runtime.bundle import Bundle
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.tabular.dataset import TabularDataset
from millsight.tabular.description import ColumnDescription, TableDescription

_TERMINAL_IMPORTANCE_ROWS = 10
_PAGE_IMPORTANCE_ROWS = 100


def build_check_tables(description: TableDescription) -> dict[str, TextTable]:
    """Return the classes and the columns of `description`, by title."""
    class_rows = [
        [
            f"{name} (clean)" if entry["clean"] else name,
            f"{entry['rows']:,}",
            format_percent(entry["rows"] / description["rows"]),
        ]
        for name, entry in description["classes"].items()
    ]
    column_rows = [
        [name, str(column["empty"]), _format_column_values(column)]
        for name, column in description["columns"].items()
    ]
    return {
        "Classes": TextTable(("class", "rows", "fraction"), class_rows),
        "Measurements": TextTable(("column", "empty", "min / median / max"), column_rows),
    }


def _format_column_values(column: ColumnDescription) -> str:
    if "categories" in column:
        return f"{len(column['categories'])} categories"
    return " / ".join(f"{value:.6g}" for value in column["range"])


def build_row_metric_tables(metrics: TableMetrics) -> dict[str, TextTable]:
    """Return `metrics` as tables, by title."""
    tables = build_label_tables(metrics)
    if metrics.get("false_alarm_share") is not None:
        rates = [metrics["missed_share"], metrics["false_alarm_share"]]
        header = ("defects passed as ok", "clean rows not ok")
        tables["Verdicts"] = TextTable(header, [list(map(format_percent, rates))])
    return tables


def build_training_tables(metadata: TrainingMetadata) -> list[TextTable]:
    """Return the cross-validation in the manifest's training `metadata`, for a terminal."""
    metrics = _get_validation_metrics(metadata)
    return [
        *build_row_metric_tables(metrics).values(),
        _build_confusion_table(metrics),
        _build_importance_table(metadata["importance"], _TERMINAL_IMPORTANCE_ROWS),
    ]


def _get_validation_metrics(metadata: TrainingMetadata) -> TableMetrics:
    return cast(TableMetrics, metadata["validation"])


def _build_confusion_table(metrics: TableMetrics) -> TextTable:
    """The columns are numbered, so that the table fits a terminal."""
    names, counts = metrics["confusion"]["labels"], metrics["confusion"]["counts"]
    numbers = [str(number) for number in range(1, len(counts) + 1)]
    rows = [
        [f"{number} {name}", *map(str, row)]
        for number, name, row in zip(numbers, names, counts, strict=False)
    ]
    return TextTable(("true class, predicted as", *numbers, "review"), rows)


def _build_importance_table(
    importance: Mapping[str, float | None], max_row_count: int
) -> TextTable:
    rows = [[name, format_metric(value)] for name, value in importance.items()]
    return TextTable(("measurement", "accuracy lost when shuffled"), rows[:max_row_count])


def _build_search_table(search: list[tuple[str, float, float]]) -> TextTable:
    """`search` has a kernel, a C and an accuracy for each candidate of `pca-svm`."""
    accuracies = {(kernel, c): accuracy for kernel, c, accuracy in search}
    kernels = dict.fromkeys(kernel for kernel, _ in accuracies)
    c_values = dict.fromkeys(c for _, c in accuracies)
    rows = [
        [kernel, *(format_metric(accuracies.get((kernel, c))) for c in c_values)]
        for kernel in kernels
    ]
    return TextTable(("kernel", *(f"C = {c:g}" for c in c_values)), rows)


def write_table_check_page(
    path: Path, dataset: TabularDataset, description: TableDescription
) -> None:
    """Write the page for `dataset` and its `description` to `path`."""
    tables = build_check_tables(description)
    render_page("table_check", path, cards=(), dataset=dataset, tables=tables)


def write_table_evaluation_page(path: Path, metrics: TableMetrics) -> None:
    """Write the page for the `metrics` of `evaluate_table` to `path`."""
    tables = build_row_metric_tables(metrics)
    render_page("table_evaluation", path, cards=(), metrics=metrics, tables=tables)


def write_table_training_page(
    path: Path, bundle: Bundle, dataset: TabularDataset, warnings: list[str]
) -> None:
    """Write the report on `bundle`, trained on `dataset` with `warnings`, to `path`."""
    metadata = bundle.manifest.training
    metrics = _get_validation_metrics(metadata) | {
        "data": dataset.name,
        "split": "cross-validated",
        "model": bundle.id,
        "warnings": warnings,
    }
    render_page(
        "table_training",
        path,
        cards=(),
        method=bundle.manifest.method,
        dataset=dataset,
        metrics=metrics,
        tables=build_row_metric_tables(metrics),
        importance=_build_importance_table(metadata["importance"], _PAGE_IMPORTANCE_ROWS),
        search=_build_search_table(metadata["search"]) if metadata.get("search") else None,
    )
