"""PyTorch modules over rows: their common first layer, and their export."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from millsight.core.arrays import Array
from millsight.nn.onnx_export import export_onnx
from millsight.tabular.method import compute_column_medians

# Beyond this, one outlier would dominate all other inputs.
_MAX_Z_SCORE = 8.0


class RowStandardizer(nn.Module):
    """Imputes empty cells with the median, then scales to mean 0 and variance 1."""

    medians: Tensor
    means: Tensor
    deviations: Tensor

    def __init__(self, inputs: Array) -> None:
        """Fit to the training rows `inputs` (N, D), in which NaN is an empty cell."""
        super().__init__()
        medians = compute_column_medians(inputs)
        filled = np.where(np.isnan(inputs), medians, inputs)
        deviations = np.where(np.ptp(filled, axis=0) > 0, filled.std(axis=0), 1)
        self.register_buffer("medians", to_float_tensor(medians))
        self.register_buffer("means", to_float_tensor(filled.mean(axis=0)))
        self.register_buffer("deviations", to_float_tensor(deviations))

    def forward(self, rows: Tensor) -> Tensor:
        filled = torch.where(rows.isnan(), self.medians, rows)
        return ((filled - self.means) / self.deviations).clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def to_float_tensor(values: Array) -> Tensor:
    """Return a contiguous float32 copy of `values`."""
    return torch.from_numpy(np.array(values, np.float32, order="C"))


def run_module(module: nn.Module, inputs: Array) -> Array:
    """Return the output of `module` for `inputs` (N, D), without gradients."""
    with torch.inference_mode():
        return module(to_float_tensor(inputs)).numpy()


def export_row_graph(module: nn.Module, input_count: int) -> bytes:
    """Return `module` as an ONNX graph whose input is (N, `input_count`)."""
    return export_onnx(module, torch.zeros(2, input_count), "rows", ["weights"], {0: Dim("count")})
