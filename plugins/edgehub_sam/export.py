"""Regenerate the bundled graphs: `python -m edgehub_sam.export`. It needs torch and transformers."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from torch import Tensor, nn

from edgehub import Download
from edgehub.networks.backbones import DINOV2_SMALL
from edgehub.networks.export import find_tensor_offsets, reference_external_data
from edgehub.networks.int8_variant import INT8_VARIANT_KEY, encode_patch
from edgehub.networks.quantisation import quantise_matrix_products
from edgehub.networks.tensors import read_tensors
from edgehub_sam import CHECKPOINT
from edgehub_sam.modules import DinoFeatures, SamDecoder, SamEncoder
from edgehub_sam.networks import DINO_SIDE, FEATURE_NAMES, GRAPH_DIRECTORY, SAM_SIDE


class _MultiHeadAttention(torch.autograd.Function):
    """Exports as onnxruntime's fused operator. Inputs and output are (N, length, heads * channels)."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, head_count: int) -> Tensor:
        return query.clone()  # tracing needs only the shape

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, head_count: int) -> Any:
        output = graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=head_count)
        return output.setType(query.type())


def load_sam(attention: str = "sdpa") -> Any:
    """Return the pinned checkpoint as a `transformers.Sam2Model`, whose default configuration it matches."""
    config = transformers.Sam2Config(attn_implementation=attention)
    return _load_checkpoint(transformers.Sam2Model, config, CHECKPOINT)


def load_dino() -> Any:
    """Return the pinned checkpoint as a `transformers.Dinov2Model`."""
    config = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=518, attn_implementation="eager"
    )
    return _load_checkpoint(transformers.Dinov2Model, config, DINOV2_SMALL)


def export_graphs(output_directory: Path = GRAPH_DIRECTORY) -> None:
    """Write the encoder, the decoder and DINOv2 to `output_directory`."""
    transformers.AttentionInterface.register("onnx", _trace_attention)
    sam = load_sam("onnx")
    rgb = torch.zeros(1, SAM_SIDE, SAM_SIDE, 3)
    _export_graph(SamEncoder(sam), {"rgb": rgb}, FEATURE_NAMES, CHECKPOINT, output_directory / "encoder.onnx")
    inputs = dict(zip(FEATURE_NAMES, SamEncoder(sam)(rgb), strict=True))
    inputs |= {"points": torch.zeros(1, 2, 2), "labels": torch.tensor([[2, 3]])}
    _export_graph(SamDecoder(sam), inputs, ("logits", "ious"), CHECKPOINT, output_directory / "decoder.onnx")
    inputs = {"rgb": torch.zeros(1, DINO_SIDE, DINO_SIDE, 3)}
    outputs = "attention", "tokens"
    _export_graph(DinoFeatures(load_dino()), inputs, outputs, DINOV2_SMALL, output_directory / "dino.onnx")


def _load_checkpoint(model_class: Any, config: Any, checkpoint: Download) -> Any:
    model = model_class.from_pretrained(None, config=config, state_dict=read_tensors(checkpoint.fetch())[0])
    return model.eval().requires_grad_(False)


def _trace_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **keywords: Any
) -> tuple[Tensor, None]:
    projections = (tensor.transpose(1, 2).flatten(2) for tensor in (query, key, value))
    return _MultiHeadAttention.apply(*projections, int(query.shape[1])), None


def _export_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: tuple[str, ...],
    checkpoint: Download,
    path: Path,
) -> None:
    """Write a graph whose weights are external data in `checkpoint`, with its int8 variant."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {1: "point_count"} for name in ("points", "labels") if name in inputs},
            opset_version=20,
            do_constant_folding=False,  # folded weights would no longer match the checkpoint's bytes
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    patch = quantise_matrix_products(model, {name: tensor.numpy() for name, tensor in inputs.items()})
    reference_external_data(model, checkpoint.path, find_tensor_offsets(checkpoint.path, model.graph))
    onnx.helper.set_model_props(model, {INT8_VARIANT_KEY: encode_patch(patch)})
    path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    export_graphs()
