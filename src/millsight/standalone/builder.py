"""Composing an ONNX graph with Python's syntax."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

_OPSET_VERSION, _ML_OPSET_VERSION, _IR_VERSION = 18, 3, 8
ML_DOMAIN = "ai.onnx.ml"


def _define_operator(operator: str) -> Callable[["Value", Any], "Value"]:
    return lambda left, right: left.graph.add_node(operator, left, right)


class Value:
    """A tensor of a graph. Arithmetic, comparisons and logical operators add nodes."""

    def __init__(self, graph: "GraphBuilder", name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __sub__ = _define_operator("Add"), _define_operator("Sub")
    __mul__, __truediv__ = _define_operator("Mul"), _define_operator("Div")
    __pow__, __matmul__ = _define_operator("Pow"), _define_operator("MatMul")
    __ge__, __gt__ = _define_operator("GreaterOrEqual"), _define_operator("Greater")
    __and__, __or__ = _define_operator("And"), _define_operator("Or")

    def take(self, indices: Any, axis: int = 0) -> "Value":
        """Select `indices` along `axis`. A single integer removes the axis."""
        return self.graph.Gather(self, indices, axis=axis)

    def add_axes(self, *axes: int) -> "Value":
        """Insert axes of length 1, which have the indices `axes` in the result."""
        return self.graph.Unsqueeze(self, list(axes))

    def cast(self, dtype: type[np.generic]) -> "Value":
        """Convert to the element type `dtype`."""
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def get_size(self, *axes: int) -> "Value":
        """Return the lengths of `axes`, as float32."""
        return self.graph.Shape(self).take(list(axes)).cast(np.float32)

    def compute_max(self) -> "Value":
        """Return the greatest element, or 0 if that is more or there is none, as a scalar."""
        elements = self.graph.Concat(self.graph.Reshape(self, [-1]), [0.0], axis=0)
        return self.graph.ReduceMax(elements, keepdims=0)

    def compute_any(self) -> "Value":
        """Return whether any element is true, as a scalar."""
        return self.cast(np.float32).compute_max() > 0.0


class GraphBuilder:
    """`graph.Relu(x)` adds a node. Python's floats become float32, and its integers int64."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="millsight")

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.add_node, operator)

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Return the only output of `operator` with `inputs` and `attributes`."""
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[Value]:
        """Return the `output_count` outputs of `operator` with `inputs` and `attributes`."""
        prefix = f"{operator}_{len(self._graph.node)}"
        output_names = [f"{prefix}_{index}" for index in range(output_count)]
        input_names = list(map(self._get_input_name, inputs))
        self._graph.node.append(helper.make_node(operator, input_names, output_names, **attributes))
        return [Value(self, name) for name in output_names]

    def _get_input_name(self, operand: Any) -> str:
        if operand is None:  # An optional input is omitted.
            return ""
        if isinstance(operand, Value):
            return operand.name
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray):
            array = array.astype(np.float32)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_network(self, content: bytes, batch: Value) -> list[Value]:
        """Inline the serialised ONNX model `content`, and return its outputs for `batch`."""
        prefix = f"network_{len(self._graph.node)}/"
        model = onnx.load_from_string(content)
        del model.graph.value_info[:]  # After quantisation, its element types can be out of date.
        model = version_converter.convert_version(model, _OPSET_VERSION)
        network = compose.add_prefix_graph(model.graph, prefix)
        self._graph.node.append(helper.make_node("Identity", [batch.name], [network.input[0].name]))
        self._graph.node.extend(network.node)
        self._graph.initializer.extend(network.initializer)
        return [Value(self, output.name) for output in network.output]

    def add_input(
        self, name: str, dtype: type[np.generic], shape: Sequence[int | str], description: str
    ) -> Value:
        """Declare the input `name`, with its `dtype`, `shape` and `description`."""
        self._graph.input.append(_describe_tensor(name, dtype, shape, description))
        return Value(self, name)

    def add_output(
        self,
        name: str,
        value: Value,
        dtype: type[np.generic],
        shape: Sequence[int | str],
        description: str,
    ) -> None:
        """Declare `value` as the output `name`, with its `dtype`, `shape` and `description`."""
        self._graph.node.append(helper.make_node("Identity", [value.cast(dtype).name], [name]))
        self._graph.output.append(_describe_tensor(name, dtype, shape, description))

    def build_model(self) -> onnx.ModelProto:
        """Return the graph as a model."""
        opsets = [helper.make_opsetid("", _OPSET_VERSION)]
        if any(node.domain == ML_DOMAIN for node in self._graph.node):
            opsets.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET_VERSION))
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _describe_tensor(
    name: str, dtype: type[np.generic], shape: Sequence[int | str], description: str
) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape, description)
