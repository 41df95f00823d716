"""The Sobel detector in torch, for `edgehub.nn`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgehub.networks.differentiable import pad_by_reflection

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in OpenCV


class SobelModule(nn.Module):
    """Maps RGB in [0, 1], (N, 3, H, W), to the largest gradient magnitude of any channel, (N, 1, H, W).

    Args:
        blur_kernel: The one-dimensional Gaussian kernel.
        step_response: The Sobel response to a blurred unit step.
        is_grey: Use only the luminance.
    """

    blur_kernel: Tensor
    derivative_kernels: Tensor

    def __init__(self, blur_kernel: np.ndarray, step_response: float, is_grey: bool) -> None:
        super().__init__()
        self.is_grey = is_grey
        horizontal = np.outer((1, 2, 1), (-1, 0, 1)) / step_response
        kernels = {
            "blur_kernel": blur_kernel.reshape(1, 1, 1, -1),
            "derivative_kernels": np.stack([horizontal, horizontal.T])[:, None],
        }
        for name, kernel in kernels.items():
            self.register_buffer(name, torch.tensor(kernel, dtype=torch.float32), persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        if self.is_grey:
            rgb = (rgb * rgb.new_tensor(_LUMA_WEIGHTS).view(3, 1, 1)).sum(1, keepdim=True)
        radius = self.blur_kernel.numel() // 2
        channels = pad_by_reflection(rgb.flatten(0, 1)[:, None], radius + 1)
        if radius:
            channels = functional.conv2d(functional.conv2d(channels, self.blur_kernel), self.blur_kernel.mT)
        squares = functional.conv2d(channels, self.derivative_kernels).square().sum(1)
        max_squares = squares.unflatten(0, rgb.shape[:2]).amax(1, keepdim=True)
        # The lower bound avoids the square root's infinite derivative in flat regions.
        return max_squares.clamp(torch.finfo(max_squares.dtype).tiny, 1).sqrt()
