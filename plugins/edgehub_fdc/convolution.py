"""Fusion difference convolution: one 3x3 weight, shared by a plain term and a difference term."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Tap = tuple[int, int]  # the (y, x) offset from the kernel's centre

_CENTRE = (0, 0)
_CLOCKWISE_TAPS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))


def _get_difference_coefficients(convolution_type: str, tap: Tap) -> dict[Tap, float]:
    """Return the linear combination of pixels that the weight at `tap` multiplies in the difference term."""
    y, x = tap
    match convolution_type:
        case "D" if tap == _CENTRE:
            return {_CENTRE: 1}
        case _ if tap == _CENTRE:
            return {}
        case "C":
            return {tap: 1, _CENTRE: -1}
        case "A":
            return {tap: 1, _CLOCKWISE_TAPS[(_CLOCKWISE_TAPS.index(tap) + 1) % 8]: -1}
        case "R":
            return {(2 * y, 2 * x): 1, tap: -1}
        case _ if y and x:  # D, at a corner
            return {tap: 1, _CENTRE: -0.5}
        case _:  # D, at a side
            index = _CLOCKWISE_TAPS.index(tap)
            return {tap: 1, _CLOCKWISE_TAPS[index - 1]: -0.5, _CLOCKWISE_TAPS[(index + 1) % 8]: -0.5}


class FusionDifferenceConv2d(nn.Module):
    """A fusion difference convolution without bias.

    Args:
        convolution_type: C (central), A (angular), R (radial), D (diagonal) or V (no difference term).
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        theta: The weights of the plain term and of the difference term.
        stride: As for `nn.Conv2d`.
        dilation: As for `nn.Conv2d`.
    """

    basis: Tensor

    def __init__(
        self,
        convolution_type: str,
        in_channels: int,
        out_channels: int,
        theta: tuple[float, float],
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.weight = nn.Conv2d(in_channels, out_channels, 3).weight
        self.radius, self.stride, self.dilation = 2 if convolution_type == "R" else 1, stride, dilation
        # Both terms are linear in the weight, so each of its taps has one basis kernel.
        basis = torch.zeros(3, 3, 2 * self.radius + 1, 2 * self.radius + 1)
        for y, x in (_CENTRE, *_CLOCKWISE_TAPS):
            kernel = basis[y + 1, x + 1]
            kernel[y + self.radius, x + self.radius] = 1 if convolution_type == "V" else theta[0]
            for (row, column), coefficient in (
                {} if convolution_type == "V" else _get_difference_coefficients(convolution_type, (y, x))
            ).items():
                kernel[row + self.radius, column + self.radius] += theta[1] * coefficient
        self.register_buffer("basis", basis, persistent=False)

    def compute_kernel(self) -> Tensor:
        """Return the equivalent plain kernel."""
        return torch.tensordot(self.weight, self.basis)

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(
            x, self.compute_kernel(), None, self.stride, self.radius * self.dilation, self.dilation
        )
