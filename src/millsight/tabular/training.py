"""From a labelled table to a cross-validated model."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from millsight.core.arrays import Array
from millsight.core.errors import DataError
from millsight.core.progress import Progress
from millsight.evaluation.metrics import TableMetrics, round_metric
from millsight.runtime.manifest import DefectClass, Manifest
from millsight.runtime.model import mark_harmless_classes
from millsight.runtime.steps.table import TableStep
from millsight.tabular.cross_validation import CrossValidationResult, cross_validate_and_fit
from millsight.tabular.dataset import TabularDataset
from millsight.tabular.encoding import (
    TRAINED_ROWS_PART,
    compute_row_fingerprints,
    encode_rows,
    fit_column_encoding,
)
from millsight.tabular.evaluation import compute_row_metrics
from millsight.tabular.folds import assign_stratified_group_folds
from millsight.tabular.groups import MIN_BLOCKS_PER_CLASS
from millsight.tabular.learning_check import explain_chance_agreement
from millsight.tabular.method import TabularFitInput, TabularMethod, TabularSettings
from millsight.tabular.scoring import select_classes

_MIN_ROW_COUNT = 10
# One of this many folds is about 15 % of the rows, and has a block of every class.
_TEST_SPLIT_FOLD_COUNT = MIN_BLOCKS_PER_CLASS
_PART_BY_ENGINE = {"onnx": "rows.onnx", "trees": "trees.safetensors"}
_SAVE_SECONDS = 2
# A shorter budget is overrun, since the model would learn nothing.
_MIN_FIT_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class TabularTrainingJob:
    """All choices of a training on a table."""

    method_name: str
    method: TabularMethod
    settings: TabularSettings
    start_time: float
    """When the command began, in seconds of `time.monotonic`."""
    budget_seconds: float
    seed: int
    harmless: Sequence[str]
    holds_out_test_split: bool
    checkpoint_directory: Path
    progress: Progress


class TabularTrainingResult(NamedTuple):
    manifest: Manifest
    parts: dict[str, bytes]
    metrics: TableMetrics
    """Of the cross-validation."""
    warnings: list[str]
    failure: str | None
    """Why the model must not be saved, if it learnt nothing."""


def train_tabular_model(job: TabularTrainingJob, dataset: TabularDataset) -> TabularTrainingResult:
    """Cross-validate and fit the method of `job` on `dataset`, and return the bundle's content."""
    _validate_dataset(dataset)
    classes = [DefectClass(name=name, threshold=0) for name in dataset.label.classes]
    classes = mark_harmless_classes(classes, [*dataset.label.list_clean_classes(), *job.harmless])
    columns = [
        fit_column_encoding(name, values, name in dataset.text_columns)
        for name, values in dataset.columns.items()
    ]
    inputs = encode_rows(columns, list(dataset.columns.values())).inputs
    fit_input = _build_fit_input(job, dataset, inputs)
    fit_result, content, validation = cross_validate_and_fit(
        job.method, fit_input, columns, job.progress
    )

    metrics = _compute_validation_metrics(fit_input, validation, classes)
    warnings = [*fit_result.notes, *_describe_limits(fit_input, validation)]
    fingerprints = compute_row_fingerprints(fit_input.inputs)
    data_hash = hashlib.sha256(fingerprints.tobytes() + fit_input.targets.tobytes())
    metadata = fit_result.metadata | {
        "data": [Path(file).name for file in dataset.files],
        "data_fingerprint": data_hash.hexdigest()[:16],
        "seed": job.seed,
        "minutes": round((time.monotonic() - job.start_time) / 60, 2),
        "left_out": dataset.exclusion_reasons,
        "group_column": dataset.groups.column,
        "validation": dict(metrics),
        "importance": {
            columns[index].name: round_metric(validation.importance[index])
            for index in np.argsort(-validation.importance, kind="stable")
        },
    }
    step = TableStep(
        engine=fit_result.engine,
        graph=_PART_BY_ENGINE[fit_result.engine],
        columns=tuple(columns),
        sharpness=validation.inverse_temperature,
        label=tuple(dataset.label.columns),
        layout=tuple(dataset.header),
    )
    manifest = Manifest(
        method=job.method_name,
        settings=job.settings.model_dump(),
        classes=classes,
        steps=(step,),
        training=metadata,
    )
    parts = {
        step.graph: content,
        TRAINED_ROWS_PART: safetensors.numpy.save({"fingerprints": np.unique(fingerprints)}),
    }
    failure = _check_learning(dataset, fit_input, validation)
    return TabularTrainingResult(manifest, parts, metrics, warnings, failure)


def _validate_dataset(dataset: TabularDataset) -> None:
    name, classes = dataset.name, dataset.label.classes
    if len(classes) < 2:
        raise DataError(f"{name}: every row is {classes[0]}; two classes are needed")
    if dataset.row_count < _MIN_ROW_COUNT:
        raise DataError(f"{name}: {dataset.row_count} usable rows; {_MIN_ROW_COUNT} are needed")
    if not dataset.columns:
        raise DataError(
            f"{name}: no column is left to learn from. "
            "Use --keep for any that is a real measurement"
        )


def _build_fit_input(
    job: TabularTrainingJob, dataset: TabularDataset, inputs: Array
) -> TabularFitInput:
    budget_end = job.start_time + job.budget_seconds - _SAVE_SECONDS
    fit_input = TabularFitInput(
        settings=job.settings,
        inputs=inputs,
        targets=dataset.label.targets,
        groups=dataset.groups.indices,
        class_count=len(dataset.label.classes),
        seed=job.seed,
        deadline=max(budget_end, time.monotonic() + _MIN_FIT_SECONDS),
        checkpoint_directory=job.checkpoint_directory,
    )
    if not job.holds_out_test_split:
        return fit_input
    rng = np.random.default_rng(job.seed)
    folds = assign_stratified_group_folds(
        fit_input.targets, fit_input.groups, _TEST_SPLIT_FOLD_COUNT, rng
    )
    # Folds are filled in order, so the last one does not get the only group of a rare class.
    is_test = folds == folds.max()
    if len(np.unique(fit_input.groups[~is_test])) < 2:
        raise DataError(f"{dataset.name}: too few groups of rows to hold out a test split as well")
    job.progress.say(f"{is_test.sum():,} rows are held out for evaluate.")
    return fit_input.select_rows(~is_test)


def _compute_validation_metrics(
    fit_input: TabularFitInput, validation: CrossValidationResult, classes: list[DefectClass]
) -> TableMetrics:
    """Pool all repeats. The bootstrap draws the repeats of a group together."""
    repeat_count, row_count, _ = validation.probabilities.shape
    probabilities = np.concatenate(validation.probabilities)
    predicted = select_classes(probabilities, np.array([entry.harmless for entry in classes]))
    targets = np.tile(fit_input.targets[validation.rows], repeat_count)
    groups = np.tile(fit_input.groups[validation.rows], repeat_count)
    confidence = probabilities[np.arange(len(predicted)), predicted]
    class_names = [entry.name for entry in classes]
    metrics, _ = compute_row_metrics(targets, predicted, confidence, class_names, groups)
    accuracies = (targets == predicted).reshape(repeat_count, row_count).mean(axis=1)
    metrics["rows"] = row_count
    metrics["folds"] = validation.fold_count
    metrics["repeats"] = repeat_count
    metrics["accuracy_by_repeat"] = list(map(round_metric, accuracies))
    return metrics


def _describe_limits(fit_input: TabularFitInput, validation: CrossValidationResult) -> list[str]:
    warnings = []
    repeat_count = len(validation.probabilities)
    if repeat_count < fit_input.settings.repeats:
        warnings.append(f"Time allowed {repeat_count} of {fit_input.settings.repeats} repeats.")
    if len(validation.rows) < len(fit_input.targets):
        warnings.append(f"Cross-validation used a sample of {len(validation.rows):,} rows.")
    return warnings


def _check_learning(
    dataset: TabularDataset, fit_input: TabularFitInput, validation: CrossValidationResult
) -> str | None:
    distinct_fraction = 1 - dataset.groups.duplicate_count / dataset.row_count
    return explain_chance_agreement(
        targets=fit_input.targets[validation.rows],
        predicted=validation.probabilities.mean(axis=0).argmax(axis=1),
        sample_size=distinct_fraction * len(validation.rows),
    )
