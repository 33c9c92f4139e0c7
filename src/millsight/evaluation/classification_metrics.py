"""Classification metrics from class indices, for images and table rows alike."""

from collections.abc import Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.evaluation.bootstrap import compute_confidence_interval, generate_bootstrap_weights
from millsight.evaluation.metrics import (
    LabelClassMetrics,
    LabelMetrics,
    Metric,
    compute_ratio,
    round_metric,
)

NO_PREDICTION = -1
_CALIBRATION_BIN_COUNT = 10


def compute_confusion_matrix(
    targets: Array, predicted: Array, class_count: int, weights: Array | None = None
) -> Array:
    """Return `class_count` x (`class_count` + 1) counts; the last column is `NO_PREDICTION`.

    Args:
        targets: The true class index of each item, which selects the row.
        predicted: The predicted class index of each item, which selects the column.
        class_count: The number of classes.
        weights: How often each item counts; once by default.
    """
    column_count = class_count + 1
    cells = targets * column_count + predicted % column_count
    counts = np.bincount(cells, weights, class_count * column_count)
    return counts.reshape(class_count, column_count)


def compute_accuracy_and_macro_f1(confusion: Array) -> tuple[float, float]:
    """Return both metrics of a `confusion` matrix. F1 is averaged over the classes with items."""
    correct_counts = confusion.diagonal()
    target_counts = confusion.sum(axis=1)
    predicted_counts = confusion.sum(axis=0)[:-1]
    is_present = target_counts > 0
    f1 = 2 * correct_counts[is_present] / (target_counts + predicted_counts)[is_present]
    return correct_counts.sum() / target_counts.sum(), f1.mean()


def compute_label_metrics(
    targets: Array,
    predicted: Array,
    class_names: Sequence[str],
    groups: Sequence[str] | Array,
    bootstrap_count: int,
) -> tuple[LabelMetrics, dict[str, Array]]:
    """Return the metrics, and by title the main ones under each bootstrap resample.

    Args:
        targets: The true index into `class_names` of each item.
        predicted: The predicted index of each item. `NO_PREDICTION` counts as an error.
        class_names: The name of each class.
        groups: The group of each item, which the bootstrap keeps together.
        bootstrap_count: The number of resamples.
    """
    class_count = len(class_names)
    resampled_confusions = (
        compute_confusion_matrix(targets, predicted, class_count, weights)
        for batch in generate_bootstrap_weights(groups, bootstrap_count)
        for weights in batch
    )
    accuracy, macro_f1 = np.transpose([*map(compute_accuracy_and_macro_f1, resampled_confusions)])
    confusion = compute_confusion_matrix(targets, predicted, class_count)
    metrics: LabelMetrics = {
        "accuracy": round_metric(accuracy[0]),
        "accuracy_interval": compute_confidence_interval(accuracy),
        "macro_f1": round_metric(macro_f1[0]),
        "macro_f1_interval": compute_confidence_interval(macro_f1),
        "classes": {
            name: _compute_class_metrics(confusion, index) for index, name in enumerate(class_names)
        },
        "confusion": {"labels": [*class_names, "(review)"], "counts": confusion.tolist()},
    }
    return metrics, {"accuracy": accuracy, "macro F1": macro_f1}


def _compute_class_metrics(confusion: Array, class_index: int) -> LabelClassMetrics:
    correct_count = confusion[class_index, class_index]
    target_count = confusion[class_index].sum()
    predicted_count = confusion[:, class_index].sum()
    return {
        "count": int(target_count),
        "precision": compute_ratio(correct_count, predicted_count),
        "recall": compute_ratio(correct_count, target_count),
        "f1": compute_ratio(2 * correct_count, target_count + predicted_count),
    }


def compute_calibration_error(confidence: Array, correct: Array) -> Metric:
    """Return the expected calibration error of `confidence` (0 to 1) and the boolean `correct`."""
    bins = (confidence * _CALIBRATION_BIN_COUNT).astype(int).clip(max=_CALIBRATION_BIN_COUNT - 1)
    gaps = np.bincount(bins, confidence - correct)
    return compute_ratio(abs(gaps).sum(), len(correct))
