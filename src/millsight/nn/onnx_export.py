"""From a PyTorch module to an ONNX graph."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset18
from onnxscript.optimizer import optimize_ir
from torch import Tensor, nn
from torch.export import Dim


def export_onnx(
    module: nn.Module,
    example: Tensor,
    input_name: str,
    output_names: Sequence[str],
    dynamic_axes: Mapping[int, Dim],
) -> bytes:
    """Return `module` as a serialised ONNX graph with one input.

    Args:
        module: The module to trace, in evaluation mode and on the CPU.
        example: An input to trace it with.
        input_name: The name of the graph's input.
        output_names: One name for each tensor that `module` returns, in order.
        dynamic_axes: The input's axes of variable length.
    """
    model = trace_module(module, example, dynamic_axes)
    _read_shapes_after_batch_norms(model.graph)
    optimize_ir(model)
    values = [*model.graph.inputs, *model.graph.outputs]
    for value, name in zip(values, [input_name, *output_names], strict=True):
        value.name = name
    # The metadata holds stack traces, and thus this computer's paths.
    ClearMetadataAndDocStringPass()(model)
    return bytes(onnx_ir.to_proto(model).SerializeToString())


def trace_module(
    module: nn.Module, example: Tensor, dynamic_axes: Mapping[int, Dim]
) -> onnx_ir.Model:
    """Return the unoptimised graph of `module`, whose initializers are named as its weights are.

    `example` and `dynamic_axes` are as for `export_onnx`.
    """
    translations: dict[Any, Any] = {}
    if hasattr(torch.ops.torchvision, "roi_pool"):
        translations[torch.ops.torchvision.roi_pool.default] = _translate_roi_pool
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            torch.export.export(module, (example,), dynamic_shapes=(dict(dynamic_axes),)),
            opset_version=opset18.version,
            custom_translation_table=translations,
            optimize=False,
            verbose=False,
        )
    assert program
    return program.model


def _read_shapes_after_batch_norms(graph: onnx_ir.Graph) -> None:
    """A batch norm is folded into its convolution only if no other node reads that output."""
    for node in graph:
        if node.op_type == "BatchNormalization" and (source := node.inputs[0]):
            for reader in source.consumers():
                if reader.op_type == "Shape":
                    reader.replace_input_with(0, node.outputs[0])
    graph.sort()


def _translate_roi_pool(features: Any, rois: Any, scale: float, height: int, width: int) -> Any:
    """ONNX Script's own translation has the signature of the function, and not of the operator."""
    pooled = opset18.MaxRoiPool(features, rois, pooled_shape=[height, width], spatial_scale=scale)
    # The operator's second output, the indices of the maxima, serves only the backward pass.
    return pooled, opset18.Cast(pooled, to=onnx_ir.DataType.INT32)
