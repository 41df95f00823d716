"""The class-weighted cross-entropy loss with deep supervision, and the adapter for custom losses."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from edgehub.errors import UsageError
from edgehub.training.augmentation import Batch
from edgehub.training.recipe import Recipe

LossFunction = Callable[..., Tensor]


def stack_logits(output: Any, size: torch.Size) -> Tensor:
    """Convert a module's output to float32 (N, C, H, W), with the fused output in channel 0.

    Args:
        output: A tensor with the fused output first, or a list of tensors with the fused output last,
            which is the convention of HED and its successors.
        size: The height and width to which the outputs are resized.
    """
    tensors = [*output[-1:], *output[:-1]] if isinstance(output, list | tuple) else [output]
    if not tensors or not all(isinstance(tensor, Tensor) and tensor.ndim in (3, 4) for tensor in tensors):
        raise UsageError("a network must return logits, as a tensor (N, 1, H, W) or as a list of them")
    maps = [
        _resize_maps(tensor.float() if tensor.ndim == 4 else tensor.float()[:, None], size)
        for tensor in tensors
    ]
    return maps[0] if len(maps) == 1 else torch.cat(maps, 1)


def _resize_maps(maps: Tensor, size: torch.Size) -> Tensor:
    return maps if maps.shape[2:] == size else functional.interpolate(maps, size, mode="bilinear")


def compute_edge_loss(logits: Tensor, batch: Batch, recipe: Recipe) -> Tensor:
    """Compute the class-weighted binary cross-entropy against soft labels, summed over the outputs."""
    edge, background = batch.label * batch.valid, (1 - batch.label) * batch.valid
    pixel_count = batch.valid.sum().clamp(min=1)
    if recipe.positive_weight == "balanced":
        edge, background = edge * (background.sum() / pixel_count), background * (edge.sum() / pixel_count)
    else:
        edge = edge * recipe.positive_weight
    output_weights = logits.new_tensor(recipe.output_weights[: logits.shape[1]])
    logits = logits[:, : len(output_weights)]
    # This uses softplus(-x) = softplus(x) - x.
    losses = (edge + background) * functional.softplus(logits) - edge * logits
    return losses.sum((0, 2, 3)) @ output_weights / pixel_count


def compute_custom_loss(loss: LossFunction, output: Any, batch: Batch) -> Tensor:
    """Apply a custom loss to the module's raw output, with no gradient for unlabelled pixels."""

    def detach_unlabelled(maps: Tensor) -> Tensor:
        is_labelled = functional.interpolate(batch.valid, maps.shape[-2:]) > 0
        return maps.float().where(is_labelled if maps.ndim == 4 else is_labelled[:, 0], maps.detach())

    label, valid = batch.label, batch.valid
    if isinstance(output, Tensor):
        output = detach_unlabelled(output)
        if output.ndim == 3:
            label, valid = label[:, 0], valid[:, 0]
    else:
        output = [detach_unlabelled(maps) for maps in output]
    accepts_valid = "valid" in inspect.signature(getattr(loss, "forward", loss)).parameters
    value = loss(output, label, valid=valid) if accepts_valid else loss(output, label)
    if not isinstance(value, Tensor) or value.numel() != 1:
        actual = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise UsageError(f"loss must return a scalar tensor, got {actual}")
    return value.reshape(())
