"""Three convolutions along a row's measurements, and two dense layers."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_DENSE_WIDTH = 200


class Conv1dNetwork(nn.Module):
    def __init__(self, input_count: int, channels: int, class_count: int) -> None:
        super().__init__()
        widths = pairwise((1, channels, channels, channels))
        self.convolutions = nn.ModuleList(nn.Conv1d(*pair, 3, padding=1) for pair in widths)
        self.dense = nn.Linear(channels * input_count, _DENSE_WIDTH)
        self.output = nn.Linear(_DENSE_WIDTH, class_count)
        self.level_count = 1

    @torch.no_grad()
    def enable_fusion(self) -> None:
        """The earlier levels start with no weight, so the network starts as it was."""
        previous, self.level_count = self.dense, len(self.convolutions)
        self.dense = nn.Linear(self.level_count * previous.in_features, _DENSE_WIDTH)
        self.dense.weight.zero_()[:, -previous.in_features :] = previous.weight
        self.dense.bias.copy_(previous.bias)

    def forward(self, rows: Tensor) -> Tensor:
        levels = [rows[:, None]]
        for convolution in self.convolutions:
            levels.append(convolution(levels[-1]).tanh())
        return self.output(self.dense(torch.cat(levels[-self.level_count :], 1).flatten(1)).tanh())
