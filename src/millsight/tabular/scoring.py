"""From encoded rows to probabilities, and from those to classes."""

import numpy as np

from millsight.core.arrays import Array
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.tabular.trees import TreeEnsemble

UNDECIDED = -1
_GRAPH_BATCH_SIZE = 512


class RowScorer:
    """Runs an exported table model. Several threads may share one."""

    def __init__(self, engine: str, content: bytes, inverse_temperature: float = 1) -> None:
        """Load `content` for `engine`, "trees" or "onnx". `inverse_temperature` calibrates it."""
        self._engine = TreeEnsemble(content) if engine == "trees" else OpenVinoSession(content)
        self._inverse_temperature = inverse_temperature

    def __call__(self, inputs: Array) -> Array:
        """Return the probabilities (N, classes) of the encoded rows `inputs` (N, inputs)."""
        if isinstance(self._engine, TreeEnsemble):
            return apply_temperature(self._engine(inputs), self._inverse_temperature)
        rows = np.ascontiguousarray(inputs, np.float32)
        starts = range(0, len(rows), _GRAPH_BATCH_SIZE)
        weights = [self._engine(rows[start : start + _GRAPH_BATCH_SIZE])[0] for start in starts]
        return apply_temperature(np.concatenate(weights), self._inverse_temperature)


def apply_temperature(weights: Array, inverse_temperature: float) -> Array:
    """Return `weights` (N, classes) raised to `inverse_temperature`, each row summing to 1."""
    scaled = weights.astype(float).clip(1e-30) ** inverse_temperature
    return scaled / scaled.sum(axis=1, keepdims=True)


def select_classes(
    probabilities: Array, is_harmless: Array, min_score: float | None = None
) -> Array:
    """Return each row's class index, or `UNDECIDED`.

    Args:
        probabilities: (N, classes).
        is_harmless: (classes,). Such a class must be likelier than all harmful ones together.
        min_score: The probability from which a harmful class is selected. By default, it must
            be the likeliest class.
    """
    likeliest = probabilities.argmax(axis=1)
    harmful_probabilities = np.where(is_harmless, -1, probabilities)
    if min_score is None:
        is_defect = ~is_harmless[likeliest]
    else:
        is_defect = harmful_probabilities.max(axis=1) >= min_score
    is_ok = is_harmless[likeliest] & (probabilities @ ~is_harmless < 0.5)
    harmless_classes = np.where(is_ok, likeliest, UNDECIDED)
    return np.where(is_defect, harmful_probabilities.argmax(axis=1), harmless_classes)
