"""Output layers that several networks end in."""

import torch
from torch import Tensor, nn

from millsight.nn.blocks import promote_bfloat16


class ClassificationHead(nn.Module):
    """A linear layer with an output for each class, and optionally a last one for background.

    The two are separate, so that a new training can reuse the rows of known classes.
    """

    def __init__(self, features: int, class_count: int, background: bool) -> None:
        super().__init__()
        self.per_class = nn.Linear(features, class_count)
        self.background = nn.Linear(features, 1) if background else None

    def concatenate_parameter(self, name: str) -> Tensor:
        """Return the parameter `name`, "weight" or "bias", of all outputs."""
        layers = filter(None, (self.per_class, self.background))
        return torch.cat([layer.get_parameter(name) for layer in layers])

    def forward(self, features: Tensor) -> Tensor:
        weight, bias = map(self.concatenate_parameter, ("weight", "bias"))
        return promote_bfloat16(nn.functional.linear(features, weight, bias))
