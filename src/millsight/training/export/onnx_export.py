"""Exporting an image network to ONNX, and verifying the graph."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.export import Dim

from millsight.core.arrays import Pixels
from millsight.core.errors import MillsightError
from millsight.nn.onnx_export import export_onnx
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.training.export.torch_session import TorchSession

IMAGE_INPUT_NAME = "tiles"
_SIDE_STEP = 32


class ExportResult(NamedTuple):
    graph: bytes
    network: OpenVinoSession
    precision: Literal["int8", "float32"]
    metric_by_precision: dict[str, float]
    """The validation metric at each precision."""


def export_float_graph(
    module: nn.Module, tiles: Sequence[Pixels], output_names: Sequence[str]
) -> tuple[bytes, OpenVinoSession]:
    """Return `module` as a graph with `output_names`, and a session that matches `module`.

    They are compared on the last of `tiles`, at another batch size and shape than were traced.
    """
    graph = export_image_graph(module, tiles[-1].shape[2], output_names)
    session = OpenVinoSession(graph)
    verify_same_outputs(session, TorchSession(module), np.stack([tiles[-1][:, :64]] * 3))
    return graph, session


def export_image_graph(
    module: nn.Module, channel_count: int, output_names: Sequence[str], width_step: int = _SIDE_STEP
) -> bytes:
    """Return `module` as a graph that takes uint8 tiles (N, H, W, `channel_count`) of any size.

    H is a multiple of 32, and W of `width_step`. `output_names` has one name for each output.
    """
    # The tracer cannot prove that feature maps of different strides match without these factors.
    height, width = _SIDE_STEP * Dim("rows", min=2), width_step * Dim("columns", min=2)
    example = torch.zeros(2, 4 * _SIDE_STEP, 5 * width_step, channel_count, dtype=torch.uint8)
    dynamic_axes = {0: Dim.DYNAMIC, 1: height, 2: width}
    return export_onnx(module, example, IMAGE_INPUT_NAME, output_names, dynamic_axes)


def verify_same_outputs(
    exported: InferenceSession, reference: InferenceSession, tiles: Pixels
) -> None:
    """Raise `MillsightError` unless `exported` and `reference` agree on `tiles` (N, H, W, C)."""
    for index, (actual, expected) in enumerate(zip(exported(tiles), reference(tiles), strict=True)):
        # Where a graph ranks boxes, rounding may swap a few that are nearly tied.
        if actual.shape != expected.shape or np.isclose(actual, expected, 0.01, 0.02).mean() < 0.98:
            raise MillsightError(
                f"output {index} of the exported graph differs from the trained model's"
            )
