"""Cross-validation and the final fit of any method for tables, within a time budget."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import DataError, MillsightError
from millsight.core.progress import Progress
from millsight.evaluation.calibration import fit_inverse_temperature
from millsight.runtime.steps.table import TableColumn
from millsight.tabular.folds import assign_stratified_group_folds, subsample_stratified
from millsight.tabular.method import TabularFitInput, TabularFitResult, TabularMethod
from millsight.tabular.scoring import RowScorer, apply_temperature

logger = logging.getLogger(__name__)

_MAX_VALIDATION_ROWS = 20_000
_MAX_PERMUTED_CELLS = 1_500_000
_MAX_CALIBRATION_CELLS = 50_000
_VERIFIED_ROW_COUNT = 500
_MAX_EXPORT_ERROR = 0.02
_MIN_VERIFIED_FRACTION = 0.99
# Exporting and scoring take the rest of each fit's time.
_FIT_TIME_FRACTION = 0.75
# The final fit has no fold held out.
_FINAL_FIT_COST = 1.25
_REPEAT_TIME_MARGIN = 1.5


class CrossValidationResult(NamedTuple):
    rows: Array
    """(N,) the indices of the validated rows."""
    probabilities: Array
    """(repeats, N, classes), calibrated, each from a model that was not trained on the row."""
    fold_count: int
    inverse_temperature: float
    importance: Array
    """For each column, the accuracy that is lost when its cells are permuted."""


def cross_validate_and_fit(
    method: TabularMethod,
    fit_input: TabularFitInput,
    columns: Sequence[TableColumn],
    progress: Progress,
) -> tuple[TabularFitResult, bytes, CrossValidationResult]:
    """Cross-validate once, fit on all rows, and repeat the cross-validation while time remains.

    Returns the final fit, its verified export, and the cross-validation's result.

    Args:
        method: The method to fit.
        fit_input: All training rows, and the deadline of the whole run.
        columns: The columns that `fit_input.inputs` encodes.
        progress: Receives the fraction of fits done.
    """
    rng = np.random.default_rng(fit_input.seed)
    rows = subsample_stratified(fit_input.targets, _MAX_VALIDATION_ROWS, rng)
    validator = _CrossValidator(method, fit_input.select_rows(rows), columns, rng, progress)
    start_time = time.monotonic()
    final_fit_cost = _FINAL_FIT_COST * len(fit_input.targets) / len(rows)
    repeats = [validator.run_repeat(0, reserved_fit_count=final_fit_cost)]
    repeat_seconds = _REPEAT_TIME_MARGIN * (time.monotonic() - start_time)

    validator.report_fit("fitting the final model")
    result = method.fit(_allot_time(fit_input, 1))
    verified_rows = rng.permutation(len(fit_input.inputs))[:_VERIFIED_ROW_COUNT]
    content = result.export()
    _verify_export(result, content, fit_input.inputs[verified_rows])
    for repeat_index in range(1, fit_input.settings.repeats):
        if time.monotonic() + repeat_seconds >= fit_input.deadline:
            break
        repeats.append(validator.run_repeat(repeat_index, reserved_fit_count=0))

    targets = fit_input.targets[rows]
    sample = subsample_stratified(targets, _MAX_CALIBRATION_CELLS // fit_input.class_count, rng)
    inverse_temperature = fit_inverse_temperature(repeats[0][sample], targets[sample])
    probabilities = np.array([apply_temperature(repeat, inverse_temperature) for repeat in repeats])
    validation = CrossValidationResult(
        rows, probabilities, validator.fold_count, inverse_temperature, validator.importance
    )
    return result, content, validation


class _CrossValidator:
    """Runs repeats of grouped cross-validation. The first one also measures `importance`."""

    def __init__(
        self,
        method: TabularMethod,
        fit_input: TabularFitInput,
        columns: Sequence[TableColumn],
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self._method = method
        self._fit_input = fit_input
        self._columns = columns
        self._rng = rng
        self._progress = progress
        self._started_fit_count = 0
        self.fold_count: int = min(fit_input.settings.folds, len(np.unique(fit_input.groups)))
        if self.fold_count < 2:
            raise DataError("all rows are copies or of one group, so none can be held out")
        self.importance = np.zeros(len(columns))

    def report_fit(self, status: str) -> None:
        total_fit_count = self._fit_input.settings.repeats * self.fold_count + 1
        logger.debug("%s", status)
        self._progress.advance(self._started_fit_count / total_fit_count, status)
        self._started_fit_count += 1

    def run_repeat(self, repeat_index: int, reserved_fit_count: float) -> Array:
        """Return held-out probabilities (N, classes), leaving time for `reserved_fit_count`."""
        inputs, targets = self._fit_input.inputs, self._fit_input.targets
        folds = assign_stratified_group_folds(
            targets, self._fit_input.groups, self.fold_count, self._rng
        )
        probabilities = np.zeros((len(targets), self._fit_input.class_count))
        for fold in np.unique(folds).tolist():
            self.report_fit(f"cross-validating: repeat {repeat_index + 1}, fold {fold + 1}")
            is_held_out = folds == fold
            training_input = self._fit_input.select_rows(~is_held_out)
            training_classes = np.unique(training_input.targets)
            if len(training_classes) == 1:
                probabilities[is_held_out, training_classes[0]] = 1
                continue
            remaining_fit_count = self.fold_count - fold + reserved_fit_count
            result = self._method.fit(_allot_time(training_input, 1 / remaining_fit_count))
            probabilities[is_held_out] = apply_temperature(result.predict(inputs[is_held_out]), 1)
            if repeat_index == 0:
                importance = _compute_permutation_importance(
                    result, inputs[is_held_out], targets[is_held_out], self._columns, self._rng
                )
                self.importance += importance / self.fold_count
        return probabilities


def _allot_time(fit_input: TabularFitInput, fraction: float) -> TabularFitInput:
    """Return `fit_input` with a deadline that gives the fit `fraction` of the remaining time."""
    now = time.monotonic()
    seconds = _FIT_TIME_FRACTION * fraction * (fit_input.deadline - now)
    return replace(fit_input, deadline=now + seconds)


def _compute_permutation_importance(
    result: TabularFitResult,
    inputs: Array,
    targets: Array,
    columns: Sequence[TableColumn],
    rng: np.random.Generator,
) -> Array:
    # A small fold is repeated, and a large one is sampled.
    row_count = int(np.clip(_MAX_PERMUTED_CELLS // (len(columns) * inputs.shape[1]), 50, 1000))
    rows = np.resize(rng.permutation(len(inputs)), min(row_count, 5 * len(inputs)))
    inputs, targets = inputs[rows], targets[rows]

    def compute_accuracy(batch: Array) -> float:
        return float((result.predict(batch).argmax(axis=1) == targets).mean())

    accuracies = []
    start = 0
    for column in columns:
        end = start + (len(column.categories) if column.categories else 1)
        permuted = inputs.copy()
        permuted[:, start:end] = rng.permutation(inputs[:, start:end])
        accuracies.append(compute_accuracy(permuted))
        start = end
    return compute_accuracy(inputs) - np.array(accuracies)


def _verify_export(result: TabularFitResult, content: bytes, inputs: Array) -> None:
    exported = RowScorer(result.engine, content)(inputs)
    reference = apply_temperature(result.predict(inputs), 1)
    is_close = np.isclose(exported, reference, atol=_MAX_EXPORT_ERROR).all(axis=1)
    if is_close.mean() < _MIN_VERIFIED_FRACTION:
        raise MillsightError(
            "the exported model's probabilities differ from the trained model's, "
            f"in {(~is_close).sum()} of {len(inputs)} rows"
        )
