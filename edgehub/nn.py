"""Detectors as differentiable torch modules, and a loss on edges. This requires the `torch` extra."""

# ruff: noqa: E402

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from edgehub._utils.extras import require_extra

require_extra("torch", "edgehub.nn")

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgehub.detection.detector import Detector
from edgehub.detection.loading import DEFAULT_DETECTOR, load
from edgehub.errors import InputError, check_range
from edgehub.networks.differentiable import ResampledDetector
from edgehub.networks.torch_runtime import resolve_device

__all__ = ["EdgeLoss", "EdgeModule", "load_module"]


class EdgeModule(nn.Module):
    """A frozen detector that is differentiable with respect to its input. `load_module` returns one.

    It moves to the device of each input, and stays in evaluation mode when a parent module is trained.

    Args:
        detector: A detector that implements `create_module`.
        max_side: Downscale larger images to this side length; 0 disables it. Default: the detector's.

    Attributes:
        threshold: The detector's default threshold.
    """

    _reference: Tensor

    def __init__(self, detector: Detector, max_side: int | None = None) -> None:
        super().__init__()
        check_range("max_side", max_side or 0, 0)
        with torch.inference_mode(False):  # inference tensors cannot take part in a later backward pass
            self.detector = ResampledDetector(detector, max_side).requires_grad_(False)
            # This empty tensor tracks the module's device and dtype.
            self.register_buffer("_reference", torch.empty(0, dtype=torch.float32), persistent=False)
        self.threshold = detector.threshold
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Ignore `mode`, because training would update the batch normalisation statistics."""
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """Compute the edge maps of a batch.

        Args:
            images: Floating-point RGB in [0, 1], (B, 3, H, W); or greyscale, (B, 1, H, W).

        Returns:
            The edge maps in [0, 1], (B, 1, H, W), with the device and dtype of `images`.

        Raises:
            InputError: `images` has another shape, or an integer dtype.
        """
        _validate_batch(images)
        if self._reference.device != images.device:
            with torch.inference_mode(False):
                self.to(images.device)
        return self.detector(images.to(self._reference.dtype).expand(-1, 3, -1, -1)).to(images.dtype)


def load_module(
    detector: str | Path | Detector = DEFAULT_DETECTOR,
    /,
    *,
    device: str | torch.device = "cpu",
    max_side: int | None = None,
    **options: Any,
) -> EdgeModule:
    """Load a network or Sobel as a differentiable torch module.

    Args:
        detector: A detector's name, optionally with options, or a `Detector`.
        device: The initial device. The module follows its inputs to any other.
        max_side: Downscale larger images to this side length; 0 disables it. Default: the detector's.
        **options: The detector's options, as `edgehub info` lists them.

    Returns:
        A module from RGB in [0, 1], (B, 3, H, W), to edge maps in [0, 1], (B, 1, H, W).

    Raises:
        UsageError: The name or an option is invalid, or the detector is not differentiable.
        UnavailableError: A download or the device is missing.

    Examples:
        >>> edgehub.nn.load_module("fdc-open")(torch.rand(2, 3, 48, 64)).shape
        torch.Size([2, 1, 48, 64])
    """
    resolved_device = resolve_device(str(device))
    with torch.inference_mode(False):
        return EdgeModule(load(detector, **options), max_side).to(resolved_device)


class EdgeLoss(nn.Module):
    """The distance between the edge maps of two batches of images.

    Args:
        detector: As for `load_module`.
        criterion: A function of the two edge maps. The default is their mean absolute difference.
        **options: The keyword arguments of `load_module`.

    Examples:
        >>> images = torch.rand(2, 3, 48, 64)
        >>> edgehub.nn.EdgeLoss("sobel")(images, images)
        tensor(0.)
    """

    def __init__(
        self,
        detector: str | Path | Detector = DEFAULT_DETECTOR,
        /,
        *,
        criterion: Callable[[Tensor, Tensor], Tensor] = functional.l1_loss,
        **options: Any,
    ) -> None:
        super().__init__()
        self.edge_module, self.criterion = load_module(detector, **options), criterion

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the loss of two batches of images, which is differentiable with respect to both.

        Raises:
            InputError: The shapes differ, or `EdgeModule` rejects a batch.
        """
        if prediction.shape != target.shape:
            raise InputError(
                f"prediction has shape {tuple(prediction.shape)}, but target has {tuple(target.shape)}"
            )
        return self.criterion(self.edge_module(prediction), self.edge_module(target))


def _validate_batch(images: object) -> None:
    if not isinstance(images, Tensor):
        raise InputError(f"images must be a tensor, got {type(images).__name__}")
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"images must have shape (B, 3, H, W) or (B, 1, H, W), got {tuple(images.shape)}")
    if not images.is_floating_point():
        raise InputError(f"images must be floating-point values in [0, 1], got {images.dtype}")
