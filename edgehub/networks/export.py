"""ONNX export of a torch module, with dynamic height and width, float16 storage and an int8 variant."""

import io
import json
import warnings
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import external_data_helper, helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from edgehub._utils.console import log_warning
from edgehub.errors import format_error
from edgehub.networks.int8_variant import INT8_VARIANT_KEY, apply_patch, encode_patch
from edgehub.networks.metadata import DEFAULT_MULTIPLE
from edgehub.networks.probes import ProbeImages, ProbeOutputs, measure_cpu_seconds
from edgehub.networks.quantisation import quantise_model

# The numbers of leading float layers to try. With only one, banding in smooth shading causes false edges.
_FLOAT_LAYER_COUNTS = (2, 3, 5)
_MAX_FLOAT16_ERROR = 0.002  # see `ProbeOutputs.compute_relative_error`
_MAX_INT8_ERROR = 0.08
_MAX_FALSE_EDGE_STRENGTH = 0.1  # half the lowest threshold of a bundled network
_MIN_FLOAT16_TENSOR_BYTES = 1024  # for smaller tensors, the Cast node cancels the saving


class _ExportWrapper(nn.Module):
    """Maps RGB in [0, 1], (1, H, W, 3), to edge probabilities, (1, H, W)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        maps = self.network(rgb.permute(0, 3, 1, 2)).sigmoid()
        # onnxruntime's sigmoid can exceed [0, 1] by a rounding error.
        return (maps.squeeze(1) if int(maps.shape[1]) == 1 else maps.mean(1)).clamp(0, 1)


def export_module(
    module: nn.Module,
    metadata_entries: Mapping[str, str],
    *,
    backbone: Path | None = None,
    multiple: int = DEFAULT_MULTIPLE,
    compress: bool = False,
) -> bytes:
    """Export a module to ONNX.

    Args:
        module: Maps RGB in [0, 1], (N, 3, H, W), to logits.
        metadata_entries: The entries to store in the model's metadata.
        backbone: A safetensors file. The model references its tensors as external data.
        multiple: The input height and width must be a multiple of this.
        compress: Store the weights as float16 and add an int8 variant, each if it is accurate enough.

    Returns:
        The serialised model, with the input `rgb`, (1, H, W, 3), and the output `edges`, (1, H, W).
    """
    model = _trace_module(module, multiple, has_backbone=backbone is not None)
    backbone_offsets = find_tensor_offsets(backbone, model.graph) if backbone else {}
    entries = dict(metadata_entries)
    if compress:
        try:
            probes = ProbeImages(multiple)
            reference = ProbeOutputs(model.SerializeToString(), probes)
            float16_model = _store_as_float16(model, excluded_names=backbone_offsets)
            float16_outputs = ProbeOutputs(float16_model.SerializeToString(), probes)
            if float16_outputs.compute_relative_error(reference) <= _MAX_FLOAT16_ERROR:
                model = float16_model
            if patch := _select_int8_patch(model, probes, reference, quantise_matmul=backbone is not None):
                entries[INT8_VARIANT_KEY] = encode_patch(patch)
        except Exception as error:  # onnxruntime's errors have no common base class
            log_warning(f"the export stays in float32: int8 quantisation failed ({format_error(error)})")
    if backbone:
        reference_external_data(model, backbone, backbone_offsets)
    helper.set_model_props(model, entries)
    return model.SerializeToString()


def _trace_module(module: nn.Module, multiple: int, has_backbone: bool) -> onnx.ModelProto:
    wrapper, buffer = _ExportWrapper(module).eval(), io.BytesIO()
    dynamic_axes = {1: "height", 2: "width"}
    if has_backbone:
        _fold_batch_norms(module)
    # The exporter always enables its log, which prints a failed graph to stdout. Tracing runs after that.
    wrapper.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    # The tracing exporter takes seconds; the default exporter takes almost a minute for dynamic shapes.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            wrapper,
            (torch.zeros(1, 64 + -64 % multiple, 96 + -96 % multiple, 3),),
            buffer,  # type: ignore[arg-type]
            input_names=["rgb"],
            output_names=["edges"],
            dynamic_axes={"rgb": dynamic_axes, "edges": dynamic_axes},
            opset_version=20 if has_backbone else 18,
            do_constant_folding=not has_backbone,  # folding would merge backbone and trained tensors
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _fold_batch_norms(module: nn.Module) -> None:
    """Fold each batch norm into its convolution, in place. Quantisation needs this step."""
    for pair in list(module.modules()):
        if isinstance(pair, nn.Sequential) and [type(layer) for layer in pair] == [nn.Conv2d, nn.BatchNorm2d]:
            pair[0], pair[1] = fuse_conv_bn_eval(*pair), nn.Identity()


def find_tensor_offsets(backbone: Path, graph: onnx.GraphProto) -> dict[str, int]:
    """Return the byte offset in `backbone` of each initialiser that it contains, by name."""
    content = backbone.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:header_end])
    spans = [entry["data_offsets"] for entry in header.values() if "data_offsets" in entry]
    offsets = {content[header_end + start : header_end + end]: header_end + start for start, end in spans}
    return {tensor.name: offset for tensor in graph.initializer if (offset := offsets.get(tensor.raw_data))}


def reference_external_data(model: onnx.ModelProto, backbone: Path, offsets: Mapping[str, int]) -> None:
    """Replace the data of the initialisers in `offsets` with references to `backbone`, in place."""
    for tensor in model.graph.initializer:
        if tensor.name in offsets:
            external_data_helper.set_external_data(
                tensor, backbone.name, offsets[tensor.name], len(tensor.raw_data)
            )
            tensor.ClearField("raw_data")


def _store_as_float16(model: onnx.ModelProto, excluded_names: Container[str]) -> onnx.ModelProto:
    """Return a copy that stores its weights as float16, and still computes in float32."""
    result, float32 = onnx.ModelProto(), onnx.TensorProto.FLOAT
    result.CopyFrom(model)
    for tensor in result.graph.initializer:
        name, is_large = tensor.name, len(tensor.raw_data) >= _MIN_FLOAT16_TENSOR_BYTES
        if is_large and tensor.data_type == float32 and name not in excluded_names:
            with np.errstate(over="ignore"):  # the accuracy check detects an overflow
                values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, f"{name}.half"))
            result.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=float32))
    return result


def _select_int8_patch(
    model: onnx.ModelProto, probes: ProbeImages, reference: ProbeOutputs, quantise_matmul: bool
) -> bytes | None:
    """Return the accurate int8 patch with the fewest float layers, unless it is slower than float32."""
    float_model, rejection = model.SerializeToString(), ""
    for float_layer_count in _FLOAT_LAYER_COUNTS:
        patch = quantise_model(model, probes.calibration, float_layer_count, quantise_matmul)
        if not patch:
            break
        int8_model = apply_patch(patch, float_model)
        outputs = ProbeOutputs(int8_model, probes)
        error = outputs.compute_relative_error(reference)
        # The negated comparisons also reject NaN.
        if not error <= _MAX_INT8_ERROR:
            rejection = f"has a relative error of {error:.0%}"
        elif not outputs.compute_false_edge_strength(reference) <= _MAX_FALSE_EDGE_STRENGTH:
            rejection = "produces false edges on smooth images"
        elif measure_cpu_seconds(int8_model, probes) > measure_cpu_seconds(float_model, probes):
            rejection = "is slower"
            break
        else:
            return patch
    if rejection:
        log_warning(f"the export stays in float32: the int8 variant {rejection}")
    return None
