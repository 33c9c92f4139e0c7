"""Recognising, from its cross-validation, a table model that learnt nothing."""

import numpy as np

from millsight.core.arrays import Array

_MIN_KAPPA = 0.1
_MIN_Z_SCORE = 2.0


def explain_chance_agreement(targets: Array, predicted: Array, sample_size: float) -> str | None:
    """Return why the predictions are no better than chance, or None if they are better.

    They must have a Cohen's kappa that is both non-trivial and significant. Unlike accuracy,
    kappa is 0 for a model that always predicts the majority class.

    Args:
        targets: (N,) true class indices.
        predicted: (N,) class indices, predicted for held-out rows.
        sample_size: How many of the rows are independent.
    """
    class_count = max(targets.max(), predicted.max()) + 1
    true_fractions = np.bincount(targets, minlength=class_count) / len(targets)
    predicted_fractions = np.bincount(predicted, minlength=class_count) / len(targets)
    products = true_fractions * predicted_fractions
    accuracy = (targets == predicted).mean()
    chance_accuracy = products.sum()
    # Of the accuracy, if predictions are independent of targets (Fleiss, Cohen and Everitt, 1969).
    variance = (
        chance_accuracy + chance_accuracy**2 - products @ (true_fractions + predicted_fractions)
    ) / sample_size
    min_gain = max(_MIN_KAPPA * (1 - chance_accuracy), _MIN_Z_SCORE * np.sqrt(max(variance, 0)))
    if accuracy - chance_accuracy > min_gain:
        return None
    return (
        f"it classifies held-out rows no better than chance (accuracy {accuracy:.2f}; "
        f"guessing gives {chance_accuracy:.2f})"
    )
