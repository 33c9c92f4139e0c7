"""Activation functions on NumPy arrays."""

import numpy as np

from millsight.core.arrays import Array


def compute_sigmoid(logits: Array) -> Array:
    """Return the probability for each of `logits`. The tanh form cannot overflow."""
    return np.asarray(0.5 * (1 + np.tanh(logits / 2)))
