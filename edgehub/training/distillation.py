"""Knowledge distillation: labels from a teacher's edge maps, or from a frozen copy of the network.

The frozen copy is an anchor, which limits catastrophic forgetting during fine-tuning.
"""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgehub._utils.console import progress
from edgehub._utils.filesystem import write_file
from edgehub.datasets.base import Sample
from edgehub.detection.detector import Detector, run_multiscale
from edgehub.errors import UsageError
from edgehub.imaging.conversion import convert_image, fit_shape, resize
from edgehub.io.encoders import encode_image
from edgehub.io.images import read_image
from edgehub.networks.metadata import ModelMetadata
from edgehub.training.augmentation import Batch
from edgehub.training.distributed import ProcessGroup, create_autocast
from edgehub.training.losses import stack_logits
from edgehub.training.recipe import Recipe

_SCALES = (0.75, 1.0, 1.4)


class Teacher:
    """A detector whose multiscale edge maps are the training labels."""

    def __init__(self, detector: Detector, cache_directory: Path) -> None:
        self.detector, self.cache_directory = detector, cache_directory

    def label_samples(self, samples: list[Sample], processes: ProcessGroup) -> None:
        """Compute and store the labels that are not yet cached."""
        for sample in progress(processes.get_local_shard(samples), "labelling"):
            image = self._read_image(sample)
            if not (path := self._get_label_path(image)).exists():
                write_file(path, encode_image(run_multiscale(self.detector, image, scales=_SCALES), "png"))
        processes.wait_at_barrier()

    def load_example(self, sample: Sample) -> np.ndarray:
        """Return a labelled sample's RGB and label, uint8 (H, W, 4)."""
        image = self._read_image(sample)
        return np.dstack([image, read_image(self._get_label_path(image))])

    def _read_image(self, sample: Sample) -> np.ndarray:
        """Read the image at the teacher's `max_side`; upscaling the edge map would widen its lines."""
        image = convert_image(sample.read_image(), "rgb8")
        return resize(image, fit_shape(image.shape, self.detector.max_side))

    def _get_label_path(self, image: np.ndarray) -> Path:
        digest = hashlib.sha256(f"{self.detector.label!a}{image.shape}".encode() + image.tobytes())
        return self.cache_directory / f"{digest.hexdigest()[:32]}.png"


@dataclass(frozen=True)
class Anchor:
    """A frozen network, whose prediction for each uncompressed photo crop is blended into its label."""

    module: nn.Module
    metadata: ModelMetadata
    recipe: Recipe

    def __post_init__(self) -> None:
        if self.positive_weight == "balanced":
            raise UsageError("anchor requires weights trained with a numeric positive_weight, not 'balanced'")

    @property
    def positive_weight(self) -> float:
        """The edge class weight with which the frozen network was trained."""
        return self.metadata.recipe.get("positive_weight", self.recipe.positive_weight)

    @torch.no_grad()
    def blend_labels(self, batch: Batch, memory_format: torch.memory_format) -> Batch:
        """Blend the predictions into the labels in place, with the weight `recipe.anchor`."""
        is_photo = ~batch.is_exact
        if is_photo.any():
            rgb = batch.uncompressed_rgb
            with create_autocast(rgb.device):
                output = self.module(rgb[is_photo].contiguous(memory_format=memory_format))
            # Class weighting multiplied the network's odds; remove that factor to get probabilities.
            logits = stack_logits(output, rgb.shape[2:])[:, :1] - math.log(self.positive_weight)
            batch.label[is_photo] = batch.label[is_photo].lerp(logits.sigmoid(), self.recipe.anchor)
        return batch
