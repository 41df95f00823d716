"""Structural re-parameterisation: rewrites a trained network as equivalent, faster plain convolutions."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from edgehub_fdc.convolution import FusionDifferenceConv2d
from edgehub_fdc.network import FDCXception


def fold_module(module: Any) -> nn.Module:
    """Fold a module that is in evaluation mode, in place. The result supports only a batch size of 1."""
    for name, child in module.named_children():
        setattr(module, name, fold_module(child))
    match module:
        case FusionDifferenceConv2d():
            return _build_convolution(module.compute_kernel(), None, module.stride, module.dilation)
        case nn.Sequential() if len(module) == 2 and isinstance(module[1], nn.BatchNorm2d):
            fused = fuse_conv_bn_eval(cast(nn.Conv2d, module[0]).eval(), module[1])
            return _SparseRadialConvolution(fused) if fused.kernel_size == (5, 5) else fused
        case nn.ConvTranspose2d() if module.out_channels > 1:
            return _SubpixelConvolution(module)
        case nn.Conv2d(out_channels=1, kernel_size=(3, 3)):
            # A single output channel would leave most SIMD lanes unused, so convolve depthwise and then sum.
            depthwise = _build_convolution(module.weight.transpose(0, 1), None, groups=module.in_channels)
            channel_sum = _build_convolution(torch.ones(1, module.in_channels, 1, 1), module.bias)
            return nn.Sequential(depthwise, channel_sum)
        case FDCXception():
            module.join = _SplitPointwiseConvolution(module.fuse[0], module.side_widths)
            module.fuse[0] = nn.Identity()
    return module


def _build_convolution(
    weight: Tensor, bias: Tensor | None, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2d:
    out_channels, group_channels, kernel_size, _ = weight.shape
    padding = kernel_size // 2 * dilation
    convolution = nn.Conv2d(
        groups * group_channels, out_channels, kernel_size, stride, padding, dilation, groups
    )
    convolution.weight = nn.Parameter(weight.detach().contiguous())
    convolution.bias = None if bias is None else nn.Parameter(bias.detach())
    return convolution


class _SparseRadialConvolution(nn.Module):
    """A radial 5x5 kernel, which uses 17 of its 25 taps, as the sum of a plain and a dilated 3x3 kernel."""

    def __init__(self, radial: nn.Conv2d) -> None:
        super().__init__()
        stride, dilation = radial.stride[0], radial.dilation[0]
        outer_weight = radial.weight[..., ::2, ::2].detach().clone()
        outer_weight[..., 1, 1] = 0
        self.inner = _build_convolution(radial.weight[..., 1:4, 1:4], radial.bias, stride, dilation)
        self.outer = _build_convolution(outer_weight, None, stride, 2 * dilation)

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x) + self.outer(x)


class _SubpixelConvolution(nn.Module):
    """A stride-2 transposed convolution as one convolution for its four phases, which uses all cores."""

    def __init__(self, transposed: nn.ConvTranspose2d) -> None:
        super().__init__()
        in_channels, self.out_channels = transposed.weight.shape[:2]
        weight = transposed.weight.reshape(in_channels, self.out_channels, 2, 2, 2, 2)
        phase_weights = weight.flip(2, 4).permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
        bias = None if transposed.bias is None else transposed.bias.repeat(4)
        self.phases = _build_convolution(phase_weights, bias)

    def forward(self, x: Tensor) -> Tensor:
        phases = self.phases(x).permute(0, 2, 3, 1)
        # Interleave the phases with a single gather: a pixel shuffle, cropped by one pixel.
        rows, columns = (torch.arange(2 * length) + 1 for length in x.shape[2:])
        row_offsets = (rows // 2 * (4 * phases.shape[2]) + rows % 2 * 2)[:, None]
        indices = row_offsets + (columns // 2 * 4 + columns % 2)
        return functional.embedding(indices[None], phases.reshape(-1, self.out_channels)).permute(0, 3, 1, 2)


class _SplitPointwiseConvolution(nn.Module):
    """A 1x1 convolution of concatenated feature maps, as a sum that avoids the concatenation's copy."""

    def __init__(self, convolution: Any, channel_counts: list[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            _build_convolution(weight, None if index else convolution.bias)
            for index, weight in enumerate(torch.split(convolution.weight, channel_counts, 1))
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        first, *rest = (branch(features) for branch, features in zip(self.branches, maps, strict=True))
        return sum(rest, first)
