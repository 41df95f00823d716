"""A disk cache of a frozen encoder's features, for training only the decoder."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from edgehub._utils.console import progress
from edgehub._utils.filesystem import write_file
from edgehub.errors import UsageError
from edgehub.networks.margins import pad_to_shape
from edgehub.networks.tensors import serialise_tensors
from edgehub.training.augmentation import CropSource, create_identity_crop
from edgehub.training.distributed import ProcessGroup, create_autocast
from edgehub.training.examples import ExampleLoader
from edgehub.training.recipe import Recipe


class FeatureCache:
    """The features of each full image and of its horizontal flip.

    Features cannot be warped or colour-jittered, so cropping and flipping are the only augmentations.
    """

    def __init__(self, recipe: Recipe, directory: Path) -> None:
        self.recipe, self.directory = recipe, directory

    @torch.no_grad()
    def encode_examples(self, module: Any, loaders: Sequence[ExampleLoader], processes: ProcessGroup) -> None:
        """Compute and store the features that are not yet cached."""
        if not hasattr(module, "encode"):
            raise UsageError("frozen_encoder requires a network with encode(rgb) and forward(rgb, features)")
        module.to(processes.device).eval()
        for load_example in progress(processes.get_local_shard(list(loaders)), "encoding"):
            example = load_example()
            for pixels in (self._pad_example(example), self._pad_example(example[:, ::-1])):
                if not (path := self._get_path(pixels)).exists():
                    rgb = torch.from_numpy(pixels[None, ..., :3]).to(processes.device).permute(0, 3, 1, 2)
                    with create_autocast(processes.device):
                        features = module.encode(rgb / 255)[0].permute(1, 2, 0)
                    write_file(path, serialise_tensors({"features": features.bfloat16()}, {}))
        processes.wait_at_barrier()

    def sample_crop(self, example: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> CropSource:
        """Return a random crop that is aligned to the feature grid, with its features."""
        pixels = self._pad_example(example[:, :: rng.choice([-1, 1])])
        with safe_open(self._get_path(pixels), "pt") as file:
            features = file.get_slice("features")
            stride = len(pixels) // features.get_shape()[0]
            side = recipe.crop // stride
            # Sample beyond the image and then clip, so that its borders are not undersampled.
            top, left = (
                int(np.clip(rng.integers(-side // 2, length - side // 2), 0, length - side))
                for length in features.get_shape()[:2]
            )
            crop_features = features[top : top + side, left : left + side].permute(2, 0, 1)
        crop = pixels[top * stride :, left * stride :][: recipe.crop, : recipe.crop]
        return create_identity_crop(crop.copy(), crop_features)

    def _pad_example(self, example: np.ndarray) -> np.ndarray:
        """Pad the example as the detector will, and to at least the crop size."""
        margin, multiple = self.recipe.margin, self.recipe.multiple
        height, width = (max(length + 2 * margin, self.recipe.crop) for length in example.shape[:2])
        return pad_to_shape(example, margin, (height + -height % multiple, width + -width % multiple))

    def _get_path(self, pixels: np.ndarray) -> Path:
        return self.directory / f"{hashlib.sha256(pixels.data).hexdigest()[:32]}.safetensors"
