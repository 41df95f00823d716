"""Small ONNX models and training runs for the tests."""

from pathlib import Path

import numpy as np
import pytest

CHANNEL_WEIGHTS = np.float32([0.9, -0.5, 0.2])
SHORT_RECIPE = "batch=4,crop=48,checks=1,warmup=2"


def write_channel_mixer(path="net.onnx", shape=(1, 3, "h", "w"), factor=1.0):
    """Write a model whose outputs are "sum", a weighted sum of the channels, and "fused", its sigmoid."""
    onnx = pytest.importorskip("onnx")
    helper, float32, axis = onnx.helper, onnx.TensorProto.FLOAT, shape.index(3)
    weights = (factor * CHANNEL_WEIGHTS).astype(np.float32).reshape([3] + [1] * (3 - axis))
    nodes = [
        helper.make_node("Mul", ["x", "w"], ["products"]),
        helper.make_node("ReduceSum", ["products"], ["sum"], axes=[axis]),
        helper.make_node("Sigmoid", ["sum"], ["fused"]),
    ]
    inputs = [helper.make_tensor_value_info("x", float32, shape)]
    outputs = [helper.make_tensor_value_info(name, float32, None) for name in ("sum", "fused")]
    graph = helper.make_graph(nodes, "mixer", inputs, outputs, [onnx.numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8), path)
    return path


def read_run_tensors(run_directory, name="model"):
    from edgehub.networks.tensors import read_tensors

    return read_tensors(Path(run_directory, f"{name}.safetensors"))[0]
