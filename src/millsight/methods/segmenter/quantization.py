"""The compact segmenter as an INT8 graph that reads a frame's bytes directly.

A general quantiser first converts every pixel to a float, which costs a quarter of the network's
time. This network is plain enough to quantise by rule: every filter, and the output of every ReLU.
"""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from millsight.core.arrays import Array
from millsight.methods.segmenter.compact_network import CompactSegmenter
from millsight.runtime.graph_outputs import SegmenterOutput
from millsight.runtime.manifest import STRIDE
from millsight.runtime.steps.segmentation import PATCH_SIZE
from millsight.training.export.onnx_export import export_image_graph

# Without VNNI, a CPU's sums of products with 8-bit weights overflow.
_MAX_WEIGHT_STEP = 63
_MAX_ACTIVATION_STEP = 255


def _quantize_filters(weight: Array) -> tuple[Array, Array]:
    """Return integer filters, and the scale of each."""
    scales = np.abs(weight).max(axis=(1, 2, 3)).clip(min=1e-12) / np.float32(_MAX_WEIGHT_STEP)
    return (weight / scales[:, None, None, None]).round().astype(np.int8), scales


def _round_keeping_sums(weight: Array) -> Array:
    """Round filters to their grid, keeping each one's sum: its response to flat metal."""
    steps, scales = _quantize_filters(weight)
    steps, exact = steps.reshape(len(weight), -1), weight.reshape(len(weight), -1) / scales[:, None]
    for filter_steps, errors in zip(steps, exact - steps, strict=True):
        direction = 1 if errors.sum() > 0 else -1
        adjustable = np.flatnonzero(np.abs(filter_steps) < _MAX_WEIGHT_STEP)
        furthest = adjustable[np.argsort(-direction * errors[adjustable])]
        filter_steps[furthest[: round(abs(float(errors.sum())))]] += direction
    return np.asarray((steps * scales[:, None]).reshape(weight.shape))


@torch.no_grad()
def _calibrate_network(network: CompactSegmenter, batches: Sequence[Array]) -> list[float]:
    """Round the filters of `network` in place. Return each ReLU's highest output, in call order."""
    blocks = [
        module
        for module in network.modules()
        if isinstance(module, nn.Sequential) and isinstance(module[0], nn.Conv2d)
    ]
    input_means: dict[nn.Module, list[Tensor]] = {block: [] for block in blocks}
    maxima: list[float] = []

    def record_statistics(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.ReLU):
            maxima.append(float(output.max()))
        elif module in input_means:
            input_means[module].append(inputs[0].mean((0, 2, 3)))

    hooks = [module.register_forward_hook(record_statistics) for module in network.modules()]
    for batch in batches:
        network(torch.from_numpy(batch))
    for hook in hooks:
        hook.remove()
    for block in blocks:
        weight = block[0].get_parameter("weight")
        rounded = torch.from_numpy(_round_keeping_sums(weight.detach().numpy()))
        # Rounding shifts each filter's mean response, and the batch norm takes that out again.
        shift = (rounded - weight).sum((2, 3)) @ torch.stack(input_means[block]).mean(0)
        block[1].get_buffer("running_mean").add_(shift)
        weight.copy_(rounded)
    return np.reshape(maxima, (len(batches), -1)).max(axis=0).tolist()


def export_packed_graph(network: nn.Module, batch: Array) -> bytes:
    """Return `network` as a float graph for packed frames like those of `batch`."""
    return export_image_graph(
        network, batch.shape[3], SegmenterOutput._fields, STRIDE // PATCH_SIZE
    )


def export_int8_graph(network: CompactSegmenter, batches: Sequence[Array]) -> bytes:
    """Return `network` as a quantised ONNX graph, with ranges measured on the packed `batches`."""
    network = network.copy_for_export()
    maxima = iter(_calibrate_network(network, batches))
    model = onnx.load_from_string(export_packed_graph(network, batches[0]))
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []

    def add_node(operator: str, source: str, target: str, scale: Array, zero_point: Array) -> None:
        names = f"{target}.scale", f"{target}.zero_point"
        constants.update(zip(names, (scale, zero_point), strict=True))
        axis = 0 if scale.ndim else None
        nodes.append(helper.make_node(operator, [source, *names], [target], axis=axis))

    zero = np.array(0, np.uint8)
    for node in graph.node:
        target = node.output[0]
        if node.op_type == "Cast" and node.input[0] == graph.input[0].name:
            add_node("DequantizeLinear", node.input[0], target, np.array(1, np.float32), zero)
        elif node.op_type == "Relu":  # Saturating to an unsigned byte is the activation too.
            scale = np.array(max(next(maxima), 1e-3) / _MAX_ACTIVATION_STEP, np.float32)
            add_node("QuantizeLinear", node.input[0], f"{target}.steps", scale, zero)
            add_node("DequantizeLinear", f"{target}.steps", target, scale, zero)
        else:
            if node.op_type == "Conv":
                name = node.input[1]
                constants[f"{name}.steps"], scales = _quantize_filters(constants.pop(name))
                zeros = np.zeros(len(scales), np.int8)
                add_node("DequantizeLinear", f"{name}.steps", name, scales, zeros)
            nodes.append(copy.deepcopy(node))
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in constants.items()
    )
    return bytes(model.SerializeToString())
