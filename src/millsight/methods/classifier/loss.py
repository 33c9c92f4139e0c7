"""The classifier's loss."""

from torch import Tensor
from torch.nn.functional import cross_entropy

_LABEL_SMOOTHING = 0.05


def compute_smoothed_cross_entropy(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Return the mean loss of `logits` (N, classes) against `class_indices` (N)."""
    return cross_entropy(logits, class_indices, label_smoothing=_LABEL_SMOOTHING)
