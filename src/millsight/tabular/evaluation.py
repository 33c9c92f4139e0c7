"""Evaluating a table model on labelled rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.core.progress import Progress
from millsight.core.records import Inspection
from millsight.datasets.types import summarize_issues
from millsight.evaluation.bootstrap import BOOTSTRAP_COUNT
from millsight.evaluation.class_mapping import ClassMapping
from millsight.evaluation.classification_metrics import (
    NO_PREDICTION,
    compute_calibration_error,
    compute_label_metrics,
)
from millsight.evaluation.metrics import MisclassifiedRow, TableMetrics, compute_ratio, round_metric
from millsight.evaluation.results import EvaluationResult
from millsight.tabular.dataset import select_usable_rows
from millsight.tabular.encoding import TRAINED_ROWS_PART, compute_row_fingerprints, encode_rows
from millsight.tabular.groups import find_group_column, group_by_column
from millsight.tabular.io.cells import normalize_table_name
from millsight.tabular.io.discovery import resolve_table_source
from millsight.tabular.io.table import InMemoryTable, find_column_indices, read_tables
from millsight.tabular.labels import TableLabel, complete_one_hot_group, match_columns, read_label
from millsight.tabular.model import ScoredRows, TableModel, open_model_table

_MAX_LISTED_ERRORS = 50
_LARGE_ROW_COUNT = 100_000
# With more of its rows trained on, a table is taken to be the training table.
_MIN_TRAINED_FRACTION = 1 / 3


def compute_row_metrics(
    targets: Array, predicted: Array, confidence: Array, class_names: Sequence[str], groups: Array
) -> tuple[TableMetrics, dict[str, Array]]:
    """Return the metrics, and by title the main ones under each bootstrap resample.

    Args:
        targets: (N,) true indices into `class_names`.
        predicted: (N,) predicted indices, or `NO_PREDICTION`, which counts as wrong.
        confidence: (N,) the probability of each predicted class.
        class_names: All classes.
        groups: (N,) group ids. The bootstrap draws whole groups.
    """
    bootstrap_count = BOOTSTRAP_COUNT if len(targets) < _LARGE_ROW_COUNT else BOOTSTRAP_COUNT // 10
    label_metrics, resampled = compute_label_metrics(
        targets, predicted, class_names, groups, bootstrap_count
    )
    has_prediction = predicted != NO_PREDICTION
    is_wrong = predicted != targets
    # A wrong class makes two one-hot outputs wrong, and no prediction makes one wrong.
    wrong_output_count = is_wrong.sum() + (is_wrong & has_prediction).sum()
    output_count = len(targets) * len(class_names)
    metrics: TableMetrics = {
        **label_metrics,  # type: ignore[typeddict-item]  # mypy wants the optional keys too.
        "task": "table",
        "rows": len(targets),
        "per_output_accuracy": round_metric(1 - wrong_output_count / output_count),
        "calibration_error": compute_calibration_error(
            confidence[has_prediction], ~is_wrong[has_prediction]
        ),
    }
    return metrics, resampled


def evaluate_table(
    data: Any,
    model: TableModel,
    split: str | None,
    label: Sequence[str] = (),
    mapping: ClassMapping | None = None,
) -> EvaluationResult[TableMetrics]:
    """Evaluate `model` on a labelled table.

    Args:
        data: A path, or a table in memory.
        model: The model.
        split: "train" or "test" for the rows that the model was or was not trained on, or "all".
            None means "test" for the training table, and otherwise "all".
        label: Patterns for the label's columns. Empty for those that the model was trained on.
        mapping: Renames the label's classes.
    """
    reader = open_model_table(model, resolve_table_source(data))
    table = read_tables([reader], reader.header)
    table_label = _read_evaluation_label(table, model, label)
    input_names = [reader.header[index] for index in find_column_indices(reader, model.columns)]
    encoded = encode_rows(model.step.columns, [table.columns[name] for name in input_names])
    rows, issues = select_usable_rows(table, table_label, encoded.errors)
    trained_rows = safetensors.numpy.load(model.bundle.parts[TRAINED_ROWS_PART])["fingerprints"]
    is_trained = np.isin(compute_row_fingerprints(encoded.inputs), trained_rows)
    split, rows = _select_split(table.name, rows, is_trained[rows], split)
    row_label = table_label.select_rows(rows)
    if mapping:
        row_label = row_label._replace(classes=list(map(mapping.map_label, row_label.classes)))
    class_names, targets = _map_to_model_classes(table.name, row_label, model)

    scored = ScoredRows(table.row_numbers, encoded, model.scorer(encoded.inputs))
    all_inspections = list(model.build_inspections(table.name, scored))
    inspections = [all_inspections[row] for row in rows.tolist()]
    groups = rows
    other_names = [name for name in table.columns if name not in table_label.columns]
    if column := find_group_column(other_names):
        groups = group_by_column(table.columns[column].select_rows(rows), rows)
    metrics, resampled = _score_inspections(model, inspections, targets, class_names, groups)

    unknown_classes = class_names[len(model.classes) :]
    warnings = [*reader.notes, *summarize_issues(issues)]
    warnings += _build_warnings(model, is_trained[rows], unknown_classes)
    metrics["unknown_classes"] = unknown_classes
    metrics.update({"data": table.name, "split": split, "model": model.id, "warnings": warnings})
    return EvaluationResult(metrics, resampled, {}, inspections, [])


def evaluate_table_models(
    data: Any, models: Mapping[str, TableModel], split: str | None, progress: Progress
) -> dict[str, EvaluationResult[TableMetrics]]:
    """Evaluate each of `models` on `data` and `split`, reporting to `progress`.

    Raises:
        DataError: If the models are not evaluated on the same rows.
    """
    results = {}
    for index, (name, model) in enumerate(models.items()):
        progress.advance(index / len(models), f"evaluating {name}")
        results[name] = evaluate_table(data, model, split)
    if len({tuple(record.row for record in result.inspections) for result in results.values()}) > 1:
        counts = ", ".join(f"{name}: {len(result.inspections)}" for name, result in results.items())
        raise DataError(
            f"the models hold out different rows ({counts}); train them with the same --seed"
        )
    return results


def _read_evaluation_label(
    table: InMemoryTable, model: TableModel, patterns: Sequence[str]
) -> TableLabel:
    names = match_columns(table.name, list(table.columns), patterns)
    name_by_key = {normalize_table_name(name): name for name in table.columns}
    trained_keys = list(map(normalize_table_name, model.step.label))
    if not names and name_by_key.keys() >= set(trained_keys):
        names = [name_by_key[key] for key in trained_keys]
        if len(names) > 1:  # A class that training lacked must still count.
            names = complete_one_hot_group(table, names)
    return read_label(table, names)


def _select_split(
    table_name: str, rows: Array, is_trained: Array, requested_split: str | None
) -> tuple[str, Array]:
    rows_by_split = {"all": rows, "train": rows[is_trained], "test": rows[~is_trained]}
    has_test_split = _MIN_TRAINED_FRACTION < is_trained.mean() < 1
    split = requested_split or ("test" if has_test_split else "all")
    if not len(rows_by_split.get(split, ())):
        available = ", ".join(name for name, members in rows_by_split.items() if len(members))
        raise DataError(f"{table_name}: there is no split {split!r}; choose from: {available}")
    return split, rows_by_split[split]


def _map_to_model_classes(
    table_name: str, label: TableLabel, model: TableModel
) -> tuple[list[str], Array]:
    """Return the model's classes and then the unknown ones, and each row's index among them."""
    class_names = [entry.name for entry in model.classes]
    known_keys = set(map(normalize_table_name, class_names))
    unknown = [name for name in label.classes if normalize_table_name(name) not in known_keys]
    if unknown == label.classes:
        raise DataError(
            f"{table_name}: the model knows none of the classes in {', '.join(label.columns)}. "
            f"It was trained on {', '.join(model.step.label)}; name the label with --label"
        )
    class_names += unknown
    index_by_key = {normalize_table_name(name): index for index, name in enumerate(class_names)}
    indices = np.array([index_by_key[normalize_table_name(name)] for name in label.classes])
    return class_names, indices[label.targets]


def _score_inspections(
    model: TableModel,
    inspections: list[Inspection],
    targets: Array,
    class_names: list[str],
    groups: Array,
) -> tuple[TableMetrics, dict[str, Array]]:
    index_by_name = {name: index for index, name in enumerate(class_names)}
    predicted = np.full(len(inspections), NO_PREDICTION)
    confidence = np.zeros(len(inspections))
    for index, inspection in enumerate(inspections):
        if inspection.label is not None and inspection.probabilities:
            predicted[index] = index_by_name[inspection.label]
            confidence[index] = inspection.probabilities[inspection.label]
    metrics, resampled = compute_row_metrics(targets, predicted, confidence, class_names, groups)

    is_clean = np.isin(targets, np.flatnonzero([entry.harmless for entry in model.classes]))
    is_ok = np.array([inspection.verdict == "ok" for inspection in inspections])
    metrics["missed_share"] = compute_ratio((is_ok & ~is_clean).sum(), (~is_clean).sum())
    metrics["false_alarm_share"] = compute_ratio((~is_ok & is_clean).sum(), is_clean.sum())
    wrong_rows = np.flatnonzero(targets != predicted)
    most_confident = wrong_rows[np.argsort(-confidence[wrong_rows], kind="stable")]
    metrics["mistakes"] = [
        MisclassifiedRow(
            row=inspections[index].row,
            true=class_names[targets[index]],
            said=inspections[index].label,
            probability=float(confidence[index]),
        )
        for index in most_confident[:_MAX_LISTED_ERRORS]
    ]
    return metrics, resampled


def _build_warnings(model: TableModel, is_trained: Array, unknown_classes: list[str]) -> list[str]:
    warnings = []
    if is_trained.any():
        accuracy = model.bundle.manifest.training.get("validation", {}).get("accuracy")
        warnings.append(
            f"{is_trained.sum():,} of these {len(is_trained):,} rows were trained on, which "
            f"inflates the metrics. Cross-validation gave an accuracy of {accuracy}."
        )
    if unknown_classes:
        listed = ", ".join(unknown_classes)
        warnings.append(f"The model does not know these classes, so they count as wrong: {listed}.")
    return warnings
