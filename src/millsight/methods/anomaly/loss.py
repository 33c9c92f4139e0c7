"""A loss on every cell, with most weight on the peaks that decide an image's verdict."""

from torch import Tensor
from torch.nn.functional import softplus

_MASKED_LOGIT = 1e4


def compute_anomaly_loss(
    logits: Tensor, defective: Tensor, clean: Tensor, is_exact: Tensor
) -> Tensor:
    """Return the mean loss of a batch.

    Args:
        logits: The anomaly maps (N, h, w).
        defective: Boolean (N, h, w), set on defects.
        clean: Boolean (N, h, w), set on cells that are known to be clean.
        is_exact: Boolean (N): whether all of `defective` is a defect, or only part of it.
    """
    logits, defective, clean = logits.flatten(1), defective.flatten(1), clean.flatten(1)
    has_defect = defective.any(1)
    # A defect may hide among the clean images, and a synthetic defect may not show. The logarithms
    # bound what either can teach.
    peak_defect_loss = (
        softplus(-logits.masked_fill(~defective, -_MASKED_LOGIT).amax(1)).log1p() * has_defect
    )
    peak_clean_loss = (
        softplus(logits.masked_fill(~clean, -_MASKED_LOGIT).topk(3).values).log1p().mean(1)
    )
    defect_loss = (softplus(-logits) * defective).sum(1) / defective.sum(1).clamp(min=1) * is_exact
    clean_loss = (softplus(logits) * clean).sum(1) / clean.sum(1).clamp(min=1)
    return (peak_defect_loss + 2 * peak_clean_loss + 0.5 * defect_loss + 2 * clean_loss).mean()
