"""Post-training static int8 quantisation of an ONNX graph, in the QDQ format, with min-max calibration.

onnxruntime's quantiser would store a second copy of every weight. Here, graph nodes quantise the float
weights instead, and the runtime constant-folds those nodes when it loads the graph.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from edgehub.networks.onnx_runtime import ModelInput, evaluate_model

# Without VNNI, x86 sums two uint8-by-int8 products in 16 bits, and 2 * 255 * 64 just fits.
_MAX_QUANTISED_WEIGHT = 64
_MAX_QUANTISED_BIAS = 2**30  # leaves headroom in int32 for the sum of products
_LAYER_OPERATORS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}
_RANGE_PRESERVING_OPERATORS = {"MaxPool", "Reshape", "Transpose", "Gather"}
# These are quantised if their input is, which avoids two conversions.
_PROPAGATING_OPERATORS = _RANGE_PRESERVING_OPERATORS | {"Relu", "Sigmoid", "Add", "Mul"}


def quantise_model(
    model: ModelProto, images: Sequence[np.ndarray], float_layer_count: int, quantise_matmul: bool
) -> bytes | None:
    """Quantise a model to int8.

    Args:
        model: The float32 model.
        images: Calibration inputs, whose activation ranges are representative of real inputs.
        float_layer_count: The number of leading layers that stay in float32, to preserve faint edges.
            The last layer always stays in float32.
        quantise_matmul: Also apply dynamic quantisation to products with constant matrices. The output
            then depends on the whole image, so use it only for networks that are never tiled.

    Returns:
        A patch for `int8_variant.apply_patch`, or None if no node can be quantised.
    """
    nodes = list(model.graph.node)
    input_dependent = _find_dependent_tensors(nodes, [model.graph.input[0].name])
    static_nodes = _select_static_nodes(nodes, input_dependent, float_layer_count)
    if not static_nodes:
        return None
    matmul_nodes = [
        node
        for node in nodes
        if quantise_matmul and node.op_type == "MatMul" and _has_constant_weights(node, input_dependent)
    ]
    layers = [node for node in static_nodes + matmul_nodes if node.op_type in _LAYER_OPERATORS]
    weight_names = {name for node in layers for name in node.input[1:]}
    activation_names = {name for node in static_nodes for name in (*node.input, *node.output)} - weight_names
    constants = next(_evaluate_tensors(model, weight_names, images[:1]))
    builder = _QdqGraphBuilder(constants, _compute_ranges(_evaluate_tensors(model, activation_names, images)))
    consumer_types = defaultdict(list)
    for node in nodes:
        for name in node.input:
            consumer_types[name].append(node.op_type)
    for node in nodes:
        if node in static_nodes:
            builder.add_quantised_node(node, precedes_relu=consumer_types[node.output[0]] == ["Relu"])
        elif node in matmul_nodes and constants[node.input[1]].ndim == 2:
            builder.add_dynamic_matmul(node)
        else:
            builder.add_float_node(node)
    return builder.serialise_patch()


def quantise_matrix_products(model: ModelProto, inputs: Mapping[str, np.ndarray]) -> bytes:
    """Return a patch that only quantises products with constant matrices, dynamically.

    It needs no calibration: `inputs` are any valid values of the model's inputs, by name.
    """
    input_dependent = _find_dependent_tensors(model.graph.node, inputs)
    weight_names = {
        node.input[1]
        for node in model.graph.node
        if node.op_type == "MatMul" and _has_constant_weights(node, input_dependent)
    }
    constants = next(_evaluate_tensors(model, weight_names, [inputs]))
    builder = _QdqGraphBuilder(constants, {})
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[0] in input_dependent and node.input[1] in weight_names:
            builder.add_dynamic_matmul(node)
        else:
            builder.add_float_node(node)
    return builder.serialise_patch()


def _find_dependent_tensors(nodes: Iterable[NodeProto], names: Iterable[str]) -> set[str]:
    """Return `names` and the names of all tensors that are computed from them."""
    dependent = set(names)
    for node in nodes:
        if dependent.intersection(node.input):
            dependent.update(node.output)
    return dependent


def _has_constant_weights(node: NodeProto, input_dependent: set[str]) -> bool:
    return node.input[0] in input_dependent and input_dependent.isdisjoint(node.input[1:])


def _select_static_nodes(
    nodes: list[NodeProto], input_dependent: set[str], float_layer_count: int
) -> list[NodeProto]:
    """Return the convolutions between the float layers and the last layer, and their propagating nodes."""
    layers = [n for n in nodes if n.op_type in _LAYER_OPERATORS and n.output[0] in input_dependent]
    after_float_layers = input_dependent
    for _ in range(float_layer_count):
        layer_outputs = [layer.output[0] for layer in layers if layer.input[0] in after_float_layers]
        after_float_layers = _find_dependent_tensors(nodes, layer_outputs)
    before_last_layer = {name for layer in layers for name in layer.input}
    for node in reversed(nodes):
        if before_last_layer.intersection(node.output):
            before_last_layer.update(node.input)
    selected_nodes, quantised_names = [], set[str]()
    for node in nodes:
        is_inner_convolution = (
            node.op_type == "Conv"
            and node.input[0] in after_float_layers
            and _has_constant_weights(node, input_dependent)
        )
        propagates = node.op_type in _PROPAGATING_OPERATORS and quantised_names.intersection(node.input)
        if (is_inner_convolution or propagates) and node.output[0] in before_last_layer:
            selected_nodes.append(node)
            quantised_names.add(node.output[0])
    return selected_nodes


def _evaluate_tensors(
    model: ModelProto, names: set[str], images: Sequence[ModelInput]
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the values of the named tensors for each image."""
    instrumented, sorted_names = ModelProto(), sorted(names)
    instrumented.CopyFrom(model)
    instrumented.graph.ClearField("output")
    instrumented.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted_names))
    for values in evaluate_model(instrumented.SerializeToString(), images):
        yield dict(zip(sorted_names, values, strict=True))


def _compute_ranges(samples: Iterable[dict[str, np.ndarray]]) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum of each float tensor, extended to include 0."""
    ranges: dict[str, tuple[float, float]] = {}
    for tensors in samples:
        for name, tensor in tensors.items():
            if tensor.dtype == np.float32:
                low, high = ranges.get(name, (0, 0))
                ranges[name] = tensor.min(initial=low), tensor.max(initial=high)
    return ranges


def _compute_weight_scales(weights: np.ndarray) -> np.ndarray:
    """Return the symmetric scale of each output channel, which is the first axis."""
    return np.maximum(abs(weights).reshape(len(weights), -1).max(1), 1e-12) / _MAX_QUANTISED_WEIGHT


class _QdqGraphBuilder:
    """Surrounds nodes with QuantizeLinear and DequantizeLinear pairs, which the runtime fuses into them."""

    def __init__(self, constants: dict[str, np.ndarray], ranges: dict[str, tuple[float, float]]) -> None:
        self.constants, self.ranges = constants, ranges
        self.nodes: list[NodeProto] = []
        self.tensors: list[Any] = []
        self.dequantised_names: dict[str, str] = {}  # the output of each tensor's QDQ pair
        self.int8_only_names: set[str] = set()

    def serialise_patch(self) -> bytes:
        return ModelProto(graph={"node": self.nodes, "initializer": self.tensors}).SerializeToString()

    def add_float_node(self, node: NodeProto) -> None:
        inputs = [self.dequantised_names[n] if n in self.int8_only_names else n for n in node.input]
        self._copy_node(node, inputs)

    def add_quantised_node(self, node: NodeProto, precedes_relu: bool) -> None:
        if node.op_type == "Conv":
            inputs = [self._quantise_activation(node.input[0]), *self._quantise_parameters(*node.input)]
        else:
            inputs = [self._quantise_activation(name) for name in node.input]
        self._copy_node(node, inputs)
        output = node.output[0]
        if node.op_type in _RANGE_PRESERVING_OPERATORS and node.input[0] in self.ranges:
            self.ranges[output] = self.ranges[node.input[0]]
        if precedes_relu:
            del self.ranges[output]  # quantising to the ReLU's range applies the ReLU
        elif output in self.ranges:
            self._quantise_activation(output)
            self.int8_only_names.add(output)

    def add_dynamic_matmul(self, node: NodeProto) -> None:
        activation, matrix = node.input
        scale, zero_point = self._add_weight_scales(_compute_weight_scales(self.constants[matrix].T))
        # A per-axis QuantizeLinear is equivalent, but along the last axis it adds a second of load time.
        unit_scale, unit_zero_point = self._add_tensor(np.float32(1)), self._add_tensor(np.int8(0))
        scaled = self._add_node("Div", matrix, scale)
        weights = self._add_node("QuantizeLinear", scaled, unit_scale, unit_zero_point)
        inputs = [activation, weights, scale, zero_point]
        self.nodes.append(
            helper.make_node("DynamicQuantizeMatMul", inputs, node.output, domain="com.microsoft")
        )

    def _quantise_activation(self, name: str) -> str:
        if name in self.ranges and name not in self.dequantised_names:
            scale = self._compute_activation_scale(name)
            zero_point = np.uint8(round(-self.ranges[name][0] / scale))
            self.dequantised_names[name] = self._add_qdq_pair(
                name, self._add_tensor(scale), self._add_tensor(zero_point)
            )
        return self.dequantised_names.get(name, name)

    def _compute_activation_scale(self, name: str) -> np.float32:
        low, high = self.ranges[name]
        return np.float32((high - low) / 255 or 1)

    def _quantise_parameters(self, activation: str, weight: str, bias: str = "") -> Iterator[str]:
        biases = self.constants.get(bias, np.float32(0))
        input_scale = self._compute_activation_scale(activation)
        weight_scales = np.maximum(
            _compute_weight_scales(self.constants[weight]), np.abs(biases) / input_scale / _MAX_QUANTISED_BIAS
        )
        yield self._add_qdq_pair(weight, *self._add_weight_scales(weight_scales), axis=0)
        if bias:
            bias_scales = weight_scales * input_scale
            quantised_bias = self._add_tensor(np.rint(biases / bias_scales).astype(np.int32))
            yield self._add_node("DequantizeLinear", quantised_bias, self._add_tensor(bias_scales), axis=0)

    def _add_qdq_pair(self, name: str, scale: str, zero_point: str, **attributes: int) -> str:
        quantised = self._add_node("QuantizeLinear", name, scale, zero_point, **attributes)
        return self._add_node("DequantizeLinear", quantised, scale, zero_point, **attributes)

    def _add_weight_scales(self, scales: np.ndarray) -> tuple[str, str]:
        """Add the scales and their zero points, and return both names."""
        return self._add_tensor(scales), self._add_tensor(np.zeros(len(scales), np.int8))

    def _copy_node(self, node: NodeProto, inputs: list[str]) -> None:
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.input[:] = inputs
        self.nodes.append(copy)

    def _add_node(self, operator_type: str, *inputs: str, **attributes: int) -> str:
        output = f"int8/node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator_type, inputs, [output], **attributes))
        return output

    def _add_tensor(self, values: Any) -> str:
        name = f"int8/{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values), name))
        return name
