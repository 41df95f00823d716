"""Label alignment (the recipe key `sliding`), which trains a network to predict edges one pixel wide.

Annotators misplace an edge by a pixel or two, so plain cross-entropy rewards a wide line. Here, each step
first moves every annotated pixel across its line, to where the edge most probably is. This is
expectation-maximisation, with the true edge position as the latent variable; compare Yu et al.,
"Simultaneous Edge Alignment and Learning", 2018.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgehub.training.augmentation import Batch
from edgehub.training.recipe import Recipe

# Guided by its unshifted prediction, a strided network snaps its lines to even rows; guided by one fixed
# shift, it produces checkerboards. The guide is therefore mostly the prediction under a random shift.
_SHIFTS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, -1), (-1, 1))
_UNSHIFTED_WEIGHT = 0.2
_SOFTMAX_TEMPERATURE = 0.6
_GRADIENT_FLOOR = 0.02  # an image gradient below this does not constrain the edge position
_BORDER_WIDTH = 4  # pixels; `roll` wraps around, so the crop's border is excluded from the loss


def predict_shifted(
    predict_logits: Callable[[Tensor], Tensor], rgb: Tensor, rng: np.random.Generator
) -> Tensor:
    """Shift the images by one pixel in a random direction, predict their logits, and shift those back."""
    dy, dx = _SHIFTS[rng.integers(len(_SHIFTS))]
    return predict_logits(rgb.roll((dy, dx), (2, 3))).roll((-dy, -dx), (2, 3))


def align_batch_labels(batch: Batch, logits: Tensor, shifted_logits: Tensor, recipe: Recipe) -> Batch:
    """Return the batch with its labels aligned to the two predictions and to the image gradient."""
    smoothed = (functional.avg_pool2d(batch.uncompressed_rgb, 3, 1, 1) + batch.uncompressed_rgb) / 2
    gradient = torch.hypot(*_compute_central_differences(smoothed)).square().mean(1, keepdim=True).sqrt()
    log_odds = shifted_logits.lerp(logits, _UNSHIFTED_WEIGHT)
    log_odds = log_odds + recipe.sliding_gradient * (gradient + _GRADIENT_FLOOR).log()
    interior = batch.valid[..., _BORDER_WIDTH:-_BORDER_WIDTH, _BORDER_WIDTH:-_BORDER_WIDTH]
    return batch._replace(
        label=align_label(batch.label, log_odds, recipe.sliding),
        valid=functional.pad(interior, [_BORDER_WIDTH] * 4),
    )


def align_label(label: Tensor, log_odds: Tensor, sigma: float) -> Tensor:
    """Move the label's mass towards high `log_odds`: horizontally on steep lines, and otherwise vertically.

    Args:
        label: Soft labels, (N, 1, H, W).
        log_odds: The evidence for an edge at each pixel, with the same shape.
        sigma: The standard deviation of the annotation error, in pixels. The search radius is twice this.
    """
    radius = max(1, round(2 * sigma))
    offsets = range(-radius, radius + 1)
    x_energy, y_energy = (
        _apply_box_filter(_apply_box_filter(derivative.square()))
        for derivative in _compute_central_differences(_apply_box_filter(label))
    )
    aligned = torch.zeros_like(label)
    for axis, mass in ((3, label * (x_energy >= y_energy)), (2, label * (x_energy < y_energy))):
        scores = torch.stack(
            [log_odds.roll(-offset, axis) - offset**2 / (2 * sigma**2) for offset in offsets]
        )
        for offset, posterior in zip(offsets, (scores / _SOFTMAX_TEMPERATURE).softmax(0), strict=True):
            aligned += (mass * posterior).roll(offset, axis)
    return aligned.clamp(max=1)


def _compute_central_differences(maps: Tensor) -> tuple[Tensor, Tensor]:
    return maps.roll(1, 3) - maps.roll(-1, 3), maps.roll(1, 2) - maps.roll(-1, 2)


def _apply_box_filter(maps: Tensor) -> Tensor:
    for axis in (2, 3):
        maps = (maps + maps.roll(1, axis) + maps.roll(-1, axis)) / 3
    return maps
