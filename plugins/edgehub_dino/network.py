"""A frozen DINOv2 with low-rank adaptation (LoRA), and a U-Net decoder that restores full resolution.

The attribute names of the modules are the keys of stored weights: do not rename them.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgehub.training.layers import build_conv_bn

_EMBEDDING_SIZE = 384
_LAYER_COUNT = 12
_HEAD_COUNT = 6
_PATCH_SIDE = 14  # pixels
_LORA_RANK = 16
_PRETRAINED_GRID_SIDE = 37  # patches per side of the position embeddings
_FEATURE_STRIDE = 8  # the image is upscaled so that a patch covers this many original pixels
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_QUERY, _KEY, _VALUE = (f"attention.attention.{name}" for name in ("query", "key", "value"))
_ADAPTED_LAYERS = [
    f"encoder.layer.{layer}.{name}"
    for layer in range(_LAYER_COUNT)
    for name in (_QUERY, _KEY, _VALUE, "attention.output.dense", "mlp.fc1", "mlp.fc2")
]


def _build_stage(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        build_conv_bn(in_channels, out_channels, stride=stride),
        nn.ReLU(),
        build_conv_bn(out_channels, out_channels),
        nn.ReLU(),
    )


def _normalise_rgb(rgb: Tensor) -> Tensor:
    return (rgb - rgb.new_tensor(_IMAGENET_MEAN).view(3, 1, 1)) / rgb.new_tensor(_IMAGENET_STD).view(3, 1, 1)


def _resize_bicubic(maps: Tensor, grid_shape: list[int]) -> Tensor:
    """Resize the position embeddings by one matrix per axis, which is much faster than ONNX's Resize."""
    identity = torch.eye(_PRETRAINED_GRID_SIDE, device=maps.device)[None, None]
    rows, columns = (
        functional.interpolate(identity, [length, _PRETRAINED_GRID_SIDE], mode="bicubic")[0, 0]
        for length in grid_shape
    )
    return rows @ maps @ columns.T


def _compute_attention(*projections: Tensor) -> Tensor:
    query, key, value = (tensor.unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2) for tensor in projections)
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class _FusedAttention(torch.autograd.Function):
    """Exports as one operator, which runtimes compute blockwise without storing the attention matrix."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return _compute_attention(query, key, value)

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any) -> Any:
        attended = graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=_HEAD_COUNT)
        return attended.setType(query.type())


class _FrozenTensors(nn.Module):
    """Named tensors that follow the module's device, but are neither trained nor saved."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name.replace(".", "/"), tensor, persistent=False)

    def make_persistent(self) -> None:
        """Add the tensors to the state dict, so that the exporter does not slice and copy them."""
        for name, tensor in list(self.named_buffers()):
            self.register_buffer(name, tensor)

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name.replace(".", "/"))


class DinoEdges(nn.Module):
    """Maps RGB in [0, 1], (N, 3, H, W) with H and W multiples of 8, to logits, (N, 1, H, W)."""

    def __init__(self, backbone: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.frozen = _FrozenTensors(backbone)
        shapes = [backbone[f"{name}.weight"].shape for name in _ADAPTED_LAYERS]
        self.down = nn.ParameterList(
            torch.randn(_LORA_RANK, in_channels) * in_channels**-0.5 for _, in_channels in shapes
        )
        self.up = nn.ParameterList(torch.zeros(out_channels, _LORA_RANK) for out_channels, _ in shapes)
        self.mix = nn.Sequential(
            build_conv_bn(4 * _EMBEDDING_SIZE, 160, 1), nn.ReLU(), _build_stage(160, 160)
        )
        self.detail = nn.ModuleList([_build_stage(3, 16), _build_stage(16, 32, 2), _build_stage(32, 64, 2)])
        self.decode = nn.ModuleList(
            [_build_stage(160 + 64, 96), _build_stage(96 + 32, 48), _build_stage(48 + 16, 16)]
        )
        self.out = nn.Conv2d(16, 1, 1)

    def forward(self, rgb: Tensor, features: Tensor | None = None) -> Tensor:
        """Return the logits. `features` is the precomputed result of `encode(rgb)`, if available."""
        x = self.mix(self.encode(rgb) if features is None else features)
        skip, skips = _normalise_rgb(rgb), []
        for stage in self.detail:
            skip = stage(skip)
            skips.append(skip)
        for stage, skip in zip(self.decode, reversed(skips), strict=True):
            upsampled = functional.interpolate(x, scale_factor=2, mode="bilinear").to(skip.dtype)
            x = stage(torch.cat([upsampled, skip], 1))
        return self.out(x)

    def encode(self, rgb: Tensor) -> Tensor:
        """Return the concatenated patch tokens of every third layer, as a feature map."""
        grid_shape = [length // _FEATURE_STRIDE for length in rgb.shape[2:]]
        tokens, layer_outputs = self._embed_patches(_normalise_rgb(rgb), grid_shape), []
        for layer in range(_LAYER_COUNT):
            tokens = self._apply_transformer_layer(tokens, f"encoder.layer.{layer}")
            if layer % 3 == 2:
                layer_outputs.append(self._apply_layer_norm(tokens[:, 1:], "layernorm"))
        return (
            torch.cat(layer_outputs, 2)
            .reshape(-1, *grid_shape, len(layer_outputs) * _EMBEDDING_SIZE)
            .permute(0, 3, 1, 2)
        )

    def _embed_patches(self, normalised: Tensor, grid_shape: list[int]) -> Tensor:
        upscaled = functional.interpolate(
            normalised, [_PATCH_SIDE * length for length in grid_shape], mode="bilinear"
        )
        patches = functional.conv2d(
            upscaled, *self._get_weight_and_bias("embeddings.patch_embeddings.projection"), _PATCH_SIDE
        )
        positions = self.frozen["embeddings.position_embeddings"]
        position_grid = (
            positions[:, 1:]
            .reshape(1, _PRETRAINED_GRID_SIDE, _PRETRAINED_GRID_SIDE, _EMBEDDING_SIZE)
            .permute(0, 3, 1, 2)
        )
        patches = patches + _resize_bicubic(position_grid, grid_shape)
        class_token = self.frozen["embeddings.cls_token"] + positions[:, :1]
        return torch.cat(
            [class_token.expand(patches.shape[0], 1, _EMBEDDING_SIZE), patches.flatten(2).transpose(1, 2)], 1
        )

    def _apply_transformer_layer(self, tokens: Tensor, name: str) -> Tensor:
        normalised = self._apply_layer_norm(tokens, f"{name}.norm1")
        projections = (
            self._apply_adapted_linear(normalised, f"{name}.{suffix}") for suffix in (_QUERY, _KEY, _VALUE)
        )
        attended = (_FusedAttention.apply if torch.onnx.is_in_onnx_export() else _compute_attention)(
            *projections
        )
        update = self._apply_adapted_linear(attended, f"{name}.attention.output.dense")
        tokens = tokens + update * self.frozen[f"{name}.layer_scale1.lambda1"]
        hidden = functional.gelu(
            self._apply_adapted_linear(self._apply_layer_norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        )
        return (
            tokens
            + self._apply_adapted_linear(hidden, f"{name}.mlp.fc2")
            * self.frozen[f"{name}.layer_scale2.lambda1"]
        )

    def _get_weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self.frozen[f"{name}.weight"], self.frozen[f"{name}.bias"]

    def _apply_layer_norm(self, tokens: Tensor, name: str) -> Tensor:
        return functional.layer_norm(tokens, [_EMBEDDING_SIZE], *self._get_weight_and_bias(name), eps=1e-6)

    def _apply_adapted_linear(self, tokens: Tensor, name: str) -> Tensor:
        (weight, bias), index = self._get_weight_and_bias(name), _ADAPTED_LAYERS.index(name)
        return functional.linear(tokens, weight + self.up[index] @ self.down[index], bias)
