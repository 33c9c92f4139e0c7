"""The fuzzy classifier's loss."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_fuzzy_loss(memberships: Tensor, class_indices: Tensor, weight: float) -> Tensor:
    """Return the cross-entropy of the normalised memberships, plus `weight` x (1 - target's)^2.

    `memberships` (N, K) is not clamped at 0, and `class_indices` is (N). A triangle has no gradient
    outside its support, so softplus replaces the clamp.
    """
    rounded = softplus(memberships, beta=10) + 1e-6
    target_index = torch.arange(len(class_indices), device=class_indices.device), class_indices
    entropy = rounded.sum(1).log() - rounded[target_index].log()
    return (entropy + weight * (1 - memberships[target_index]).square()).mean()
