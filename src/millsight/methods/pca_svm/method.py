"""Standardisation, PCA and an SVM, with a grid search over the kernel and C."""

import time
import warnings
from itertools import product, starmap
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from torch import nn

from millsight.core.arrays import Array
from millsight.core.parallel import ordered_map
from millsight.methods.pca_svm.network import PairwiseCoupling, PcaProjection, SvmDecisionFunction
from millsight.tabular.folds import assign_stratified_group_folds, subsample_stratified
from millsight.tabular.method import (
    TabularFitInput,
    TabularFitResult,
    TabularMethod,
    TabularSettings,
)
from millsight.tabular.torch_export import export_row_graph, run_module

KernelName = Literal["rbf", "poly", "linear", "sigmoid"]
_C_GRID = 0.2, 0.6, 2.0, 6.0, 20.0
_DEFAULT_C = 6.0
_INNER_FOLD_COUNT = 3
# An SVM's cost grows with the square of the row count.
_MAX_SEARCH_ROWS = 2500
_MAX_FIT_ROWS = 12_000
_MAX_ITERATIONS = 100_000
_POLYNOMIAL_DEGREE = 3


class PcaSvmSettings(TabularSettings):
    PAPER: ClassVar[dict[str, Any]] = {"kernel": "poly", "c": 0.6}

    components: int = Field(11, ge=0)
    """The number of principal components. 0 omits PCA."""
    kernel: KernelName | None = None
    """Searched for unless it is given."""
    c: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The SVM's penalty. Searched for unless it is given."""


class _Hyperparameters(NamedTuple):
    kernel: KernelName
    c: float


def fit_pca_svm(fit_input: TabularFitInput) -> TabularFitResult:
    """Select the kernel and C within `fit_input`, fit the SVM, and export it to ONNX."""
    settings: PcaSvmSettings = fit_input.settings
    kernels = [settings.kernel] if settings.kernel else get_args(KernelName)
    c_values = [settings.c] if settings.c else _C_GRID
    candidates = list(starmap(_Hyperparameters, product(kernels, c_values)))
    rng = np.random.default_rng(fit_input.seed)
    sample = fit_input.select_rows(subsample_stratified(fit_input.targets, _MAX_FIT_ROWS, rng))
    projection = PcaProjection(sample.inputs, settings.components)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        accuracies = _search_hyperparameters(fit_input, candidates) if len(candidates) > 1 else {}
        default = _Hyperparameters(kernels[0], settings.c or _DEFAULT_C)
        best = max(accuracies, key=accuracies.__getitem__, default=default)
        svm = _fit_svm(run_module(projection, sample.inputs), sample.targets, best)
    coupling = PairwiseCoupling(svm.classes_, fit_input.class_count)

    def predict(inputs: Array) -> Array:
        margins = svm.decision_function(run_module(projection, inputs))
        return run_module(coupling, margins.reshape(len(inputs), -1))

    notes = [f"The {best.kernel} kernel is used, with C = {best.c:g}."]
    if len(sample.targets) < len(fit_input.targets):
        notes.append(
            f"The SVM learnt from a sample of {len(sample.targets):,} rows; boosted takes them all."
        )
    if len(candidates) > max(len(accuracies), 1):
        notes.append(f"Only {len(accuracies)} of {len(candidates)} kernels and Cs could be tried.")
    network = nn.Sequential(projection, SvmDecisionFunction(svm), coupling)
    search = [
        (str(candidate.kernel), candidate.c, accuracy) for candidate, accuracy in accuracies.items()
    ]
    return TabularFitResult(
        engine="onnx",
        export=lambda: export_row_graph(network, fit_input.inputs.shape[1]),
        predict=predict,
        metadata={"kernel": best.kernel, "c": best.c, "search": search},
        notes=notes,
    )


def _fit_svm(points: Array, targets: Array, hyperparameters: _Hyperparameters) -> SVC:
    return SVC(
        kernel=hyperparameters.kernel,
        C=hyperparameters.c,
        degree=_POLYNOMIAL_DEGREE,
        gamma=1 / (points.shape[1] * (float(points.var()) or 1)),
        # Without a constant, a cubic kernel has no linear or square terms.
        coef0=1.0 if hyperparameters.kernel == "poly" else 0.0,
        max_iter=_MAX_ITERATIONS,
        decision_function_shape="ovo",
    ).fit(points, targets)


def _search_hyperparameters(
    fit_input: TabularFitInput, candidates: list[_Hyperparameters]
) -> dict[_Hyperparameters, float]:
    """Return the inner cross-validated accuracy of the `candidates` that fit in half the time."""
    rng = np.random.default_rng(fit_input.seed)
    sample = fit_input.select_rows(subsample_stratified(fit_input.targets, _MAX_SEARCH_ROWS, rng))
    inputs, targets = sample.inputs, sample.targets
    folds = assign_stratified_group_folds(targets, sample.groups, _INNER_FOLD_COUNT, rng)
    splits = []
    for fold in np.unique(folds):
        is_training = folds != fold
        if len(np.unique(targets[is_training])) > 1:
            projection = PcaProjection(inputs[is_training], fit_input.settings.components)
            splits.append((run_module(projection, inputs), is_training))
    search_deadline = (time.monotonic() + fit_input.deadline) / 2

    def compute_accuracy(candidate: _Hyperparameters) -> float | None:
        if not splits or time.monotonic() > search_deadline:
            return None
        is_correct = []
        for points, is_training in splits:
            svm = _fit_svm(points[is_training], targets[is_training], candidate)
            is_correct.append(svm.predict(points[~is_training]) == targets[~is_training])
        return round(float(np.concatenate(is_correct).mean()), 4)

    results = zip(candidates, ordered_map(compute_accuracy, candidates), strict=True)
    return {candidate: accuracy for candidate, accuracy in results if accuracy is not None}


METHOD = TabularMethod(PcaSvmSettings, fit_pca_svm)
