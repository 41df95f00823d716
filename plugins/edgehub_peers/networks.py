"""PiDiNet and LDC for inference. The layers' names and widths come from the checkpoint's tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CLOCKWISE_TAPS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))  # (row, column)


class CheckpointModule(nn.Module):
    """Maps normalised images, (N, 3, H, W) with H and W multiples of 8, to logits, (N, 1, H, W)."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name.replace(".", "/"), tensor)
        self.kernel_radii = {
            name.removesuffix(".weight"): tensor.shape[-1] // 2
            for name, tensor in tensors.items()
            if tensor.ndim == 4
        }

    def get_tensors(self, layer: str, names: tuple[str, ...] = ("weight", "bias")) -> list[Any]:
        """Return a layer's tensors, with None for any that it lacks."""
        return [getattr(self, f"{layer}.{name}".replace(".", "/"), None) for name in names]

    def convolve(self, x: Tensor, layer: str, stride: int = 1, dilation: int = 1, **options: int) -> Tensor:
        """Apply a convolution, whose default padding preserves the size."""
        options.setdefault("padding", dilation * self.kernel_radii[layer])
        weight, bias = self.get_tensors(layer)
        return functional.conv2d(x, weight, bias, stride, dilation=dilation, **options)


class PiDiNet(CheckpointModule):
    """Su et al., "Pixel Difference Networks for Efficient Edge Detection", 2021, configured as [CARV]x4."""

    _STAGES = tuple(
        tuple(f"block{stage}_{block}" for block in range(1, block_count + 1))
        for stage, block_count in enumerate((3, 4, 4, 4), 1)
    )
    _DILATIONS = (5, 7, 9, 11)

    def __init__(self, checkpoint: Mapping[str, Any]) -> None:
        tensors = {name.removeprefix("module."): tensor for name, tensor in checkpoint["state_dict"].items()}
        depthwise_layers = [f"{block}.conv1" for stage in self._STAGES for block in stage]
        for index, layer in enumerate(["init_block", *depthwise_layers]):
            tensors[f"{layer}.weight"] = convert_difference_kernel(
                tensors[f"{layer}.weight"], "CARV"[index % 4]
            )
        super().__init__(tensors)
        self.group_counts = {layer: len(tensors[f"{layer}.weight"]) for layer in depthwise_layers}

    def forward(self, image: Tensor) -> Tensor:
        x, side_maps = self.convolve(image, "init_block"), []
        for stage, blocks in enumerate(self._STAGES):
            if stage:
                x = functional.max_pool2d(x, 2)
            for block in blocks:
                x = self._apply_residual_block(x, block)
            side_map = self._compute_side_map(x, stage)
            side_maps.append(functional.interpolate(side_map, image.shape[2:], mode="bilinear"))
        return self.convolve(torch.cat(side_maps, 1), "classifier")

    def _apply_residual_block(self, x: Tensor, block: str) -> Tensor:
        depthwise, shortcut = f"{block}.conv1", f"{block}.shortcut"
        differences = self.convolve(x, depthwise, groups=self.group_counts[depthwise]).relu()
        identity = self.convolve(x, shortcut) if shortcut in self.kernel_radii else x
        return identity + self.convolve(differences, f"{block}.conv2")

    def _compute_side_map(self, features: Tensor, stage: int) -> Tensor:
        """Apply the compact dilation module (CDCM) and the spatial attention module (CSAM)."""
        reduced = self.convolve(features.relu(), f"dilations.{stage}.conv1")
        first, *others = (
            self.convolve(reduced, f"dilations.{stage}.conv2_{branch}", dilation=dilation)
            for branch, dilation in enumerate(self._DILATIONS, 1)
        )
        context = sum(others, first)
        attention = self.convolve(context.relu(), f"attentions.{stage}.conv1")
        attention = self.convolve(attention, f"attentions.{stage}.conv2").sigmoid()
        return self.convolve(context * attention, f"conv_reduces.{stage}.conv")


def convert_difference_kernel(weight: Tensor, convolution_type: str) -> Tensor:
    """Return the plain kernel that is equivalent to a pixel difference convolution.

    Args:
        weight: The 3x3 weights of the pixel pairs.
        convolution_type: Each pair is a pixel and the centre (C), a pixel and its anticlockwise neighbour
            (A), or a pixel of the 5x5 ring and that of the 3x3 ring (R). V is a plain convolution.
    """
    kernel = weight.clone()
    if convolution_type == "C":
        kernel[..., 1, 1] -= weight.sum((2, 3))
    elif convolution_type == "A":
        rows, columns = torch.tensor(_CLOCKWISE_TAPS).T
        kernel[..., rows, columns] -= weight[..., rows, columns].roll(1, -1)
        kernel[..., 1, 1] = 0
    elif convolution_type == "R":
        # The checkpoint's first weight is unused, and the other eight are the ring in row-major order.
        flat = weight.flatten(2)
        ring = torch.cat([flat[..., 1:5], torch.zeros_like(flat[..., :1]), flat[..., 5:]], 2).view_as(weight)
        kernel = functional.pad(-ring, (1, 1, 1, 1))
        kernel[..., ::2, ::2] += ring
    return kernel


class LDC(CheckpointModule):
    """Soria et al., "LDC: Lightweight Dense CNN for Edge Detection", 2022, with four blocks."""

    _UPSAMPLING_COUNTS = (1, 1, 2, 3)  # the 2x upsamplings of each block's output
    _FUSION_GROUP_COUNT = 4

    def forward(self, image: Tensor) -> Tensor:
        side_maps = torch.cat(
            [
                self._upsample_features(features, block, step_count)
                for block, (features, step_count) in enumerate(
                    zip(self._extract_features(image), self._UPSAMPLING_COUNTS, strict=True), 1
                )
            ],
            1,
        )
        # Context-aware fusion (CoFusion) weights the side maps at each pixel.
        hidden = self.convolve(side_maps, "block_cat.conv1")
        scale, shift = self.get_tensors("block_cat.norm_layer1")
        hidden = functional.group_norm(hidden, self._FUSION_GROUP_COUNT, scale, shift).relu()
        return (side_maps * self.convolve(hidden, "block_cat.conv3").softmax(1)).sum(1, keepdim=True)

    def _extract_features(self, image: Tensor) -> list[Tensor]:
        first = self._apply_convolution_pair(image, "block_1", stride=2).relu()
        second = self._apply_convolution_pair(first, "block_2")
        pooled_second = functional.max_pool2d(second, 3, 2, 1)
        third_input = pooled_second + self._project_features(first, "side_1", stride=2)
        third_skip = self._project_features(pooled_second, "pre_dense_3")
        third = self._apply_dense_block(third_input, third_skip, "dblock_3", layer_count=2)
        pooled_third = functional.max_pool2d(third, 3, 2, 1)
        fourth_input = pooled_third + self._project_features(third_input, "side_2", stride=2)
        fourth_skip = pooled_third + self._project_features(pooled_second, "pre_dense_2", stride=2)
        fourth_skip = self._project_features(fourth_skip, "pre_dense_4")
        fourth = self._apply_dense_block(fourth_input, fourth_skip, "dblock_4", layer_count=3)
        return [first, second, third, fourth]

    def _normalise_features(self, x: Tensor, layer: str) -> Tensor:
        return functional.batch_norm(
            x, *self.get_tensors(layer, ("running_mean", "running_var", "weight", "bias"))
        )

    def _project_features(self, x: Tensor, block: str, stride: int = 1) -> Tensor:
        return self._normalise_features(self.convolve(x, f"{block}.conv", stride), f"{block}.bn")

    def _apply_convolution_pair(
        self, x: Tensor, block: str, stride: int = 1, norm: str = "bn", paddings: tuple[int, int] = (1, 1)
    ) -> Tensor:
        x = self.convolve(x, f"{block}.conv1", stride, padding=paddings[0])
        x = self._normalise_features(x, f"{block}.{norm}1").relu()
        x = self.convolve(x, f"{block}.conv2", padding=paddings[1])
        return self._normalise_features(x, f"{block}.{norm}2")

    def _apply_dense_block(self, x: Tensor, skip: Tensor, block: str, layer_count: int) -> Tensor:
        for index in range(1, layer_count + 1):
            x = self._apply_convolution_pair(x.relu(), f"{block}.denselayer{index}", 1, "norm", (2, 0))
            x = (x + skip) / 2
        return x

    def _upsample_features(self, x: Tensor, block: int, step_count: int) -> Tensor:
        for step in range(step_count):
            pointwise, transposed = (f"up_block_{block}.features.{3 * step + offset}" for offset in (0, 2))
            weight, bias = self.get_tensors(transposed)
            padding = self.kernel_radii[transposed] - 1
            x = functional.conv_transpose2d(self.convolve(x, pointwise).relu(), weight, bias, 2, padding)
        return x
