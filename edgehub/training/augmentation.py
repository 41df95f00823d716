"""Data augmentation: random affine crops, colour jitter and JPEG compression.

The CPU only extracts the region that a crop covers. Warping and colour jitter run on the training device.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgehub.imaging.conversion import fit_shape, resize, to_uint8
from edgehub.training.recipe import Recipe
from edgehub.training.scenes.jpeg import apply_random_jpeg

_PAPER_GAMMAS = (1.0, 0.303, 0.606)  # from the FDC paper
_MIN_SAMPLING_SCALE = 0.5  # below this scale, bilinear sampling aliases and can skip entire lines
_MIN_VALID_MASK_VALUE = 250  # of 255; an interpolated mask pixel above this is fully labelled


class CropSource(NamedTuple):
    """The region of an example that one crop covers."""

    pixels: np.ndarray  # uint8 (H, W, 4 or 5); see `examples.ExampleLoader`
    transform: np.ndarray  # (2, 3): from crop to region coordinates, both normalised to [-1, 1]
    is_exact: bool = False  # exempt from colour jitter, JPEG compression and the anchor
    line_width: float = 1.0  # the width in the crop of a line that was one pixel wide
    features: Tensor | None = None  # from a frozen encoder


class Batch(NamedTuple):
    """A batch of augmented crops."""

    rgb: Tensor  # (N, 3, H, W) in [0, 1]
    label: Tensor  # (N, 1, H, W)
    valid: Tensor  # (N, 1, H, W): 0 outside the image and where it is unlabelled
    uncompressed_rgb: Tensor  # `rgb` before JPEG compression
    is_exact: Tensor  # (N,): see `CropSource`
    features: Tensor | None


def sample_random_crop(example: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> CropSource:
    """Sample a crop's position, scale, rotation, stretch and flip, and extract the region that it covers."""
    size = np.array(example.shape[1::-1])
    half_side = recipe.crop / 2 / np.exp(rng.uniform(*np.log([recipe.min_scale, recipe.max_scale])))
    max_angle = np.pi if rng.random() < recipe.any_angle else 0.25 * (rng.random() < 0.6)
    angle = rng.uniform(-max_angle, max_angle)
    stretch = np.exp(rng.uniform(-recipe.stretch, recipe.stretch))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    axes = rotation * half_side * (rng.choice([-1, 1]) * stretch, 1 / stretch)
    max_offset = np.maximum(size / 2 - 0.8 * half_side, np.minimum(10, size / 4))
    centre = size / 2 + rng.uniform(-1, 1, 2) * max_offset
    extent = np.abs(axes).sum(1) + 2
    low, high = np.maximum(centre - extent, 0).astype(int), np.minimum(centre + extent, size).astype(int)
    transform = np.column_stack([axes, centre - (low + high) / 2]) * (2 / (high - low))[:, None]
    pixels, scale = example[low[1] : high[1], low[0] : high[0]], recipe.crop / 2 / half_side
    if scale < _MIN_SAMPLING_SCALE:
        shape = fit_shape(pixels.shape[:2], None, scale / _MIN_SAMPLING_SCALE)
        channels = [resize(channel, shape) for channel in cv2.split(pixels)]
        # Downscaling dims the label's lines.
        channels[3] = cv2.convertScaleAbs(channels[3], alpha=_MIN_SAMPLING_SCALE / scale)
        pixels = np.dstack(channels)
    return CropSource(pixels.copy(), transform.astype(np.float32), line_width=max(scale, _MIN_SAMPLING_SCALE))


def create_identity_crop(pixels: np.ndarray, features: Tensor | None = None) -> CropSource:
    """Return a crop without augmentation, for pixels that already have the crop's size."""
    return CropSource(pixels, np.eye(2, 3, dtype=np.float32), is_exact=True, features=features)


def build_batch(sources: list[CropSource], recipe: Recipe, seed: int, device: torch.device) -> Batch:
    """Warp the sources to crops on `device`, and apply the photometric augmentations."""
    transforms = torch.from_numpy(np.stack([source.transform for source in sources])).to(device)
    batch_shape = [len(sources), 4, recipe.crop, recipe.crop]
    grids = functional.affine_grid(transforms, batch_shape, align_corners=False)
    crops, valid = [], grids.abs().amax(-1) <= 1
    for source, grid, crop_valid in zip(sources, grids, valid, strict=True):
        pixels = torch.from_numpy(source.pixels).to(device, non_blocking=True).permute(2, 0, 1)[None].float()
        crop = functional.grid_sample(pixels, grid[None], padding_mode="reflection", align_corners=False)
        crops.append(crop[:, :4] / 255)
        crop_valid &= (crop[0, 4:] > _MIN_VALID_MASK_VALUE).all(0)
    rgb, label = torch.cat(crops).split([3, 1], 1)
    is_exact = torch.tensor([source.is_exact for source in sources], device=device)
    jittered = _jitter_colours(rgb.clamp(1e-4, 1), recipe, torch.Generator(device).manual_seed(seed))
    uncompressed = rgb.where(is_exact.view(-1, 1, 1, 1), jittered).clamp(0, 1)
    if recipe.sliding:  # label alignment accumulates a line's full width in one pixel
        label = label / label.new_tensor([source.line_width for source in sources]).view(-1, 1, 1, 1)
    features = [source.features.to(device).float() for source in sources if source.features is not None]
    return Batch(
        rgb=_compress_crops(uncompressed, sources, recipe.jpeg, np.random.default_rng(seed)),
        label=label,
        valid=valid[:, None].float(),
        uncompressed_rgb=uncompressed,
        is_exact=is_exact,
        features=torch.stack(features) if features else None,
    )


def _compress_crops(
    rgb: Tensor, sources: list[CropSource], probability: float, rng: np.random.Generator
) -> Tensor:
    compressed = rgb.clone()
    for crop, source in zip(compressed, sources, strict=True):
        if not source.is_exact and rng.random() < probability:
            pixels = apply_random_jpeg(rng, to_uint8(crop.permute(1, 2, 0).contiguous().cpu().numpy()))
            crop.copy_(torch.from_numpy(pixels).permute(2, 0, 1) / 255)
    return compressed


def _jitter_colours(rgb: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """Randomise the gamma, saturation, contrast, brightness, white balance, colour cast and noise."""

    def sample_uniform(low: float, high: float, channel_count: int = 1) -> Tensor:
        return rgb.new_empty(len(rgb), channel_count, 1, 1).uniform_(low, high, generator=generator)

    def sample_bernoulli(probability: float) -> Tensor:
        return sample_uniform(0, 1) < probability

    if recipe.colour == "gamma":
        return rgb ** rgb.new_tensor(_PAPER_GAMMAS)[sample_uniform(0, 2.999).long()]
    rgb = rgb ** sample_uniform(-0.5, 0.4).exp()
    grey = rgb.mean(1, keepdim=True)
    saturation = sample_uniform(0.6, 1.4) * sample_bernoulli(0.9)
    rgb = grey.lerp(rgb, saturation)
    contrast, brightness = sample_uniform(0.7, 1.3), sample_uniform(0.8, 1.2)
    white_balance = sample_uniform(0.9, 1.1, 3)
    rgb = grey.mean((2, 3), keepdim=True).lerp(rgb, contrast) * (brightness * white_balance)

    has_cast, tint = sample_bernoulli(recipe.cast), sample_uniform(0.1, 1, 3)
    channel_gains = torch.where(has_cast, tint / tint.amax(1, keepdim=True), 1)
    cast_colour = sample_uniform(0, 1, 3) ** 2
    rgb = torch.where(has_cast & sample_bernoulli(0.5), rgb.roll(1, 1), rgb)  # rotates the channels
    rgb = cast_colour.lerp(rgb, channel_gains)
    noise = torch.empty_like(rgb).normal_(generator=generator)
    return rgb + noise * (sample_uniform(0, 0.05) * sample_bernoulli(0.2))
