"""Post-training quantisation to INT8, with NNCF."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from millsight.core.arrays import Pixels
from millsight.core.telemetry import block_telemetry
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.training.export.onnx_export import IMAGE_INPUT_NAME, ExportResult, export_float_graph

logger = logging.getLogger(__name__)

# Rounding between the steps of Mish, of attention or of a fuzzy blend loses much and saves nothing.
_FLOAT_OPERATORS = ["Mul", "Div", "Sub", "MatMul", "Softplus", "Tanh", "AveragePool"]
_MAX_INT8_LOSS = 0.01
# Rounding does most harm in the first layers, so a second try leaves this fraction of them alone.
_FLOAT_FRACTIONS = 0.0, 0.1
_LARGE_GRAPH_BYTES = 30_000_000
_CALIBRATION_PIXELS = 3_000_000
_MIN_CALIBRATION_TILES, _MAX_CALIBRATION_TILES = 32, 128
# NNCF's 7-bit grid: a filter's largest weight lies this many steps from zero.
_WEIGHT_STEPS = 63.5


def export_quantized_graph(
    module: nn.Module,
    tiles: Sequence[Pixels],
    output_names: Sequence[str],
    compute_metric: Callable[[InferenceSession], float],
) -> ExportResult:
    """Return a verified graph, in INT8 unless that lowers the metric by more than 0.01.

    Args:
        module: The trained network, on the CPU.
        tiles: Training tiles (H, W, C) in random order, for verification and calibration.
        output_names: One name for each output of `module`.
        compute_metric: Scores a graph on validation data. Higher is better.
    """
    graph, session = export_float_graph(module, tiles, output_names)
    count = _MIN_CALIBRATION_TILES
    if len(graph) <= _LARGE_GRAPH_BYTES:
        count = int(np.clip(_CALIBRATION_PIXELS // tiles[0].size, count, _MAX_CALIBRATION_TILES))
    calibration_tiles = [np.ascontiguousarray(tile) for tile in tiles[:count]]
    metrics = {"float32": round(compute_metric(session), 4)}
    for float_fraction in _FLOAT_FRACTIONS:
        int8_graph = quantize_graph(graph, calibration_tiles, float_fraction)
        int8_session = OpenVinoSession(int8_graph)
        metrics["int8"] = round(compute_metric(int8_session), 4)
        logger.info("Quantised with float_fraction=%g: %s", float_fraction, metrics)
        if metrics["float32"] - metrics["int8"] <= _MAX_INT8_LOSS:
            return ExportResult(int8_graph, int8_session, "int8", metrics)
    return ExportResult(graph, session, "float32", metrics)


@torch.no_grad()
def round_frozen_filters(module: nn.Module) -> None:
    """Round the frozen filters of `module` as `quantize_graph` will, so that later layers adapt.

    Rounding the first few filters is otherwise most of what INT8 costs in accuracy.
    """
    for weight in module.parameters():
        if weight.ndim == 4 and not weight.requires_grad:
            unit = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / _WEIGHT_STEPS
            weight.copy_((weight / unit).round().clamp(-_WEIGHT_STEPS, _WEIGHT_STEPS) * unit)


def quantize_graph(graph: bytes, tiles: Sequence[Pixels], float_fraction: float = 0.0) -> bytes:
    """Return `graph` in INT8, with activation ranges measured on `tiles` (H, W, C).

    The first `float_fraction` of the convolutions stay in float32.
    """
    block_telemetry()
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF probes for CUDA.
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    model = onnx.load_from_string(graph)
    advanced = nncf.AdvancedQuantizationParameters(
        # Weights use 7 bits: without VNNI, a CPU's 8-bit products overflow and change the answers.
        overflow_fix=nncf.OverflowFix.ENABLE,
        # Bias correction moves the scores further from the float ones.
        disable_bias_correction=True,
        # The default clips rare extremes, and rare extremes are what defects are.
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
    )
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        quantized = nncf.quantize(
            model,
            nncf.Dataset([{IMAGE_INPUT_NAME: tile[None]} for tile in tiles]),
            subset_size=len(tiles),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(
                names=_find_float_nodes(model, float_fraction),
                types=_FLOAT_OPERATORS,
                validate=False,
            ),
            advanced_parameters=advanced,
        )
    _make_activations_unsigned(quantized)
    return bytes(quantized.SerializeToString())


def _find_float_nodes(model: onnx.ModelProto, float_fraction: float) -> list[str]:
    """The nodes before the first rounded convolution, and those from the output layers on.

    Box coordinates need more than 8 bits.
    """
    nodes = list(model.graph.node)
    convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    after_a_convolution: set[str] = set()
    for node in nodes[convolutions[round(float_fraction * len(convolutions))] :]:
        if node.op_type == "Conv" or after_a_convolution.intersection(node.input):
            after_a_convolution.update(node.output)
    before_a_convolution: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Conv" or before_a_convolution.intersection(node.output):
            before_a_convolution.update(node.input)
    between = after_a_convolution & before_a_convolution
    return [node.name for node in nodes if not between.intersection(node.output)]


def _make_activations_unsigned(model: onnx.ModelProto) -> None:
    """The same steps, counted from 0. OpenVINO gets signed ones wrong after a join or a slice."""
    zero_points = {node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for tensor in model.graph.initializer:
        if tensor.name in zero_points and tensor.data_type == onnx.TensorProto.INT8:
            shifted = (numpy_helper.to_array(tensor).astype(int) + 128).astype(np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(shifted, tensor.name))
