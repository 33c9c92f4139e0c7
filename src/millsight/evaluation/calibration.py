"""Calibrating class probabilities by temperature scaling."""

import numpy as np

from millsight.core.arrays import Array


def fit_inverse_temperature(probabilities: Array, class_indices: Array) -> float:
    """Return the exponent, from 0.3 to 3, that minimises the log loss of `probabilities`.

    `probabilities` is items x classes, and `class_indices` holds each item's true class. Platt's
    soft targets keep the result finite when no prediction is wrong.
    """
    count, class_count = probabilities.shape
    smoothing = 1 / (count + 2)
    targets = np.eye(class_count)[class_indices] * (1 - smoothing) + smoothing / class_count
    powers = np.geomspace(0.3, 3, 47)
    scaled = probabilities.astype(float).clip(1e-6)[None] ** powers[:, None, None]
    losses = -(targets * np.log(scaled / scaled.sum(axis=2, keepdims=True))).sum(axis=(1, 2))
    return float(powers[losses.argmin()])
