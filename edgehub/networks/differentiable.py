"""Differentiable torch equivalents of the padding and resizing around a detector's inference."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgehub.detection.detector import Detector, resolve_max_side
from edgehub.imaging.conversion import fit_shape, resize


def pad_by_reflection(maps: Tensor, margin: int, multiple: int = 1) -> Tensor:
    """Pad (N, C, H, W) maps as `add_margin` does. Unlike in torch's `pad`, the margin may exceed a side."""
    for axis in (2, 3):
        length = maps.shape[axis]
        period = max(2 * length - 2, 1)
        end = length + margin + -(length + 2 * margin) % multiple
        indices = torch.arange(-margin, end, device=maps.device) % period
        maps = maps.index_select(axis, torch.minimum(indices, period - indices))
    return maps


def resize_maps(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize (N, C, H, W) maps as `resize` does: by area averaging down, and bilinearly up."""
    height, width = maps.shape[2:]
    if (height, width) == shape:
        return maps
    if shape[0] * shape[1] >= height * width:
        return functional.interpolate(maps, shape, mode="bilinear")
    # torch's area mode does not weight partly covered pixels, so each axis uses OpenCV's weight matrix.
    rows, columns = (
        torch.from_numpy(resize(np.eye(length, dtype=np.float32), (new_length, length))).to(maps)
        for length, new_length in zip((height, width), shape, strict=True)
    )
    return rows @ maps @ columns.T


class ResampledDetector(nn.Module):
    """A detector's `create_module`, with the downscaling and the scale averaging of calling the detector.

    Args:
        detector: The detector.
        max_side: Downscale larger images to this side length; 0 disables it. Default: the detector's.
    """

    def __init__(self, detector: Detector, max_side: int | None = None) -> None:
        super().__init__()
        self.operator = detector.create_module()
        self.max_side, self.scales = resolve_max_side(detector, max_side), detector.scales

    def forward(self, rgb: Tensor) -> Tensor:
        shape = fit_shape(rgb.shape[2:], self.max_side)
        downscaled = resize_maps(rgb, shape)
        maps = [
            resize_maps(self.operator(resize_maps(downscaled, fit_shape(shape, None, scale))), shape)
            for scale in self.scales
        ]
        return resize_maps(torch.stack(maps).mean(0), rgb.shape[2:])


class PaddedNetwork(nn.Module):
    """Maps RGB in [0, 1] of any size to edge probabilities, as `NetworkDetector` does.

    Args:
        network: Maps RGB in [0, 1], (N, 3, H, W), to logits, (N, C, H, W). The C maps are averaged.
        margin: The reflection padding on each side, in pixels.
        multiple: The height and width are padded to a multiple of this.
    """

    def __init__(self, network: nn.Module, margin: int, multiple: int) -> None:
        super().__init__()
        self.network, self.margin, self.multiple = network, margin, multiple

    def forward(self, rgb: Tensor) -> Tensor:
        padded = pad_by_reflection(rgb, self.margin, self.multiple)
        edges = resize_maps(self.network(padded).sigmoid().mean(1, keepdim=True), padded.shape[2:])
        return edges.narrow(2, self.margin, rgb.shape[2]).narrow(3, self.margin, rgb.shape[3])


class GeometricMean(nn.Module):
    """Returns `first(rgb) ** weight * second(rgb) ** (1 - weight)`."""

    def __init__(self, first: nn.Module, second: nn.Module, weight: float) -> None:
        super().__init__()
        self.first, self.second, self.weight = first, second, weight

    def forward(self, rgb: Tensor) -> Tensor:
        # A fractional power has an infinite derivative at 0, which a sigmoid reaches by underflow.
        first, second = (
            edges.clamp(min=torch.finfo(edges.dtype).tiny) for edges in (self.first(rgb), self.second(rgb))
        )
        return first**self.weight * second ** (1 - self.weight)
