"""FDC-Xception in torch, from which the ONNX files are exported.

The attribute names of the modules are the keys of stored weights: do not rename them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgehub.training.layers import build_conv_bn
from edgehub_fdc.architecture import CHANNEL_COUNTS, EXIT_DILATIONS, Architecture
from edgehub_fdc.convolution import FusionDifferenceConv2d

_UPSAMPLING_COUNTS = (0, 0, 0, 1, 2, 3)  # the 2x upsamplings from each side's features to half resolution
_BOTTLENECK_CHANNELS = 8


def _build_fdc_bn(
    architecture: Architecture, layer_index: int, in_channels: int, out_channels: int, dilation: int = 1
) -> nn.Sequential:
    theta, stride = (architecture.theta1, architecture.theta2), 2 if layer_index == 0 else 1
    convolution = FusionDifferenceConv2d(
        architecture.convolution_types[layer_index], in_channels, out_channels, theta, stride, dilation
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    """Two FDC layers with a skip connection, and the compact spatial attention module (CSAM)."""

    def __init__(
        self, architecture: Architecture, layer_index: int, in_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        self.first = _build_fdc_bn(architecture, layer_index, in_channels, out_channels)
        self.second = _build_fdc_bn(architecture, layer_index + 1, out_channels, out_channels)
        self.skip = build_conv_bn(in_channels, out_channels, 1)
        self.csam = None
        if architecture.csam:
            self.csam = nn.Sequential(
                nn.Conv2d(out_channels, _BOTTLENECK_CHANNELS, 1),
                nn.Conv2d(_BOTTLENECK_CHANNELS, 1, 3, padding=1),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = (self.second(self.first(x).relu()) + self.skip(x)).relu()
        return x if self.csam is None else x * self.csam(x).sigmoid()


class Concatenate(nn.Module):
    """Concatenation as a module, so that `fold_module` can replace it."""

    def forward(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat(tensors, 1)


class Unpool(nn.Module):
    """Upsamples by 2, inserting zeros between the values."""

    def forward(self, x: Tensor) -> Tensor:
        channel_count = x.shape[1]
        kernel = x.new_tensor([[1, 0], [0, 0]]).expand(channel_count, 1, 2, 2)
        return functional.conv_transpose2d(x, kernel, stride=2, groups=channel_count)


def _build_upsampler(upsampler: str, in_channels: int, out_channels: int) -> nn.Module:
    if upsampler == "deconv":
        return nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1)
    if upsampler == "unpool":
        return nn.Sequential(Unpool(), nn.Conv2d(in_channels, out_channels, 3, padding=1))
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 1), nn.Upsample(scale_factor=2, mode="bilinear")
    )


def _build_upsampling_blocks(
    upsampler: str, in_channels: int, hidden_channels: int, out_channels: int, block_count: int = 1
) -> list[nn.Sequential]:
    """Return the paper's upsampling blocks, or for "none" a 1x1 convolution and a single resize."""
    if upsampler == "none" and block_count:
        resize = nn.Upsample(scale_factor=2**block_count, mode="bilinear")
        return [nn.Sequential(nn.Conv2d(in_channels, out_channels, 1), resize)]
    return [
        nn.Sequential(
            nn.Conv2d(out_channels if index else in_channels, hidden_channels, 1),
            nn.ReLU(),
            _build_upsampler(upsampler, hidden_channels, out_channels),
        )
        for index in range(block_count)
    ]


class FDCXception(nn.Module):
    """Maps RGB in [0, 1], (N, 3, H, W) with H and W multiples of 16, to logits, (N, C, H, W).

    In training mode, the channels are the fused output and the six side outputs. In evaluation mode, they
    are those in `output_indices`, where 0 is the fused output.
    """

    def __init__(self, architecture: Architecture, output_indices: tuple[int, ...] = (0,)) -> None:
        super().__init__()
        self.output_indices = output_indices
        widths, upsampler = CHANNEL_COUNTS[architecture.width], architecture.upsampler
        self.stem = nn.ModuleList(
            [
                _build_fdc_bn(architecture, 0, 3, widths[0]),
                _build_fdc_bn(architecture, 1, widths[0], widths[1]),
            ]
        )
        self.blocks = nn.ModuleList(
            ResidualBlock(architecture, 2 * index, widths[index], widths[index + 1]) for index in (1, 2, 3)
        )
        first, second, third = (
            _build_fdc_bn(architecture, 8 + index, widths[5] if index else widths[4], widths[5], dilation)
            for index, dilation in enumerate(EXIT_DILATIONS)
        )
        self.exit = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third)
        self.exit_skip = build_conv_bn(widths[4], widths[5], 1)

        sides = list(zip(widths, _UPSAMPLING_COUNTS, strict=True))
        self.lifts = nn.ModuleList(
            nn.Sequential(*_build_upsampling_blocks(upsampler, width, widths[0], widths[0], block_count))
            for width, block_count in sides
        )
        self.side_widths = [widths[0] if block_count else width for width, block_count in sides]
        self.heads = nn.ModuleList(
            _build_upsampling_blocks(upsampler, width, _BOTTLENECK_CHANNELS, 1)[0]
            for width in self.side_widths
        )
        self.join: nn.Module = Concatenate()
        self.fuse = nn.Sequential(
            build_conv_bn(sum(self.side_widths), 2 * widths[0], 1),
            nn.ReLU(),
            build_conv_bn(2 * widths[0], widths[0]),
            nn.ReLU(),
            _build_upsampler(upsampler, widths[0], 1),
        )

    def forward(self, rgb: Tensor) -> Tensor:
        sides = [
            upsample(features)
            for upsample, features in zip(self.lifts, self._extract_features(rgb), strict=True)
        ]
        maps = [
            self.heads[side - 1](sides[side - 1]) if side else self.fuse(self.join(sides))
            for side in (range(len(sides) + 1) if self.training else self.output_indices)
        ]
        return maps[0] if len(maps) == 1 else torch.cat(maps, 1)

    def _extract_features(self, rgb: Tensor) -> list[Tensor]:
        features = [self.stem[0](4 * rgb - 2).relu()]
        x = self.stem[1](features[0]).relu()
        features.append(x)
        for block in self.blocks:
            features.append(block(x))
            x = functional.max_pool2d(features[-1], 2)
        return [*features, (self.exit(x) + self.exit_skip(x)).relu()]
