"""The settings of one training run."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from edgehub._utils.filesystem import PathLike
from edgehub.datasets.api import load_dataset
from edgehub.datasets.base import Dataset
from edgehub.errors import UsageError, format_parameter
from edgehub.networks.description import Preprocess, resolve_preprocess
from edgehub.networks.family import Family
from edgehub.networks.weights import Weights
from edgehub.training.distillation import Anchor
from edgehub.training.distributed import select_memory_format
from edgehub.training.examples import TrainingData
from edgehub.training.losses import LossFunction
from edgehub.training.recipe import Recipe

LABEL_CACHE_DIRECTORY = ".edgehub-teacher-labels"
FEATURE_CACHE_DIRECTORY = ".edgehub-features"


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The settings of a run. `edgehub.train` documents those that are not described here.

    Args:
        dataset_options: The keyword arguments of `load_dataset`.
        initial_weights: The weights to fine-tune; None trains from scratch.
        mask_directory: The `ValidityMasks` of the dataset's images.
        export: Whether to write the family's inference files after training.
    """

    family: Family
    run_directory: Path
    recipe: Recipe
    dataset: PathLike | Dataset | None = None
    dataset_options: Mapping[str, Any] = field(default_factory=dict)
    split: str | None = None
    initial_weights: Weights | None = None
    teacher: str | None = None
    photo_directory: Path | None = None
    mask_directory: Path | None = None
    loss: LossFunction | None = None
    device: str = "auto"
    force: bool = False
    export: bool = True

    def __post_init__(self) -> None:
        dataset, teacher, photos = map(format_parameter, ("dataset", "teacher", "photos"))
        start = format_parameter("start", flag="--from")
        if self.photo_directory and not self.teacher:
            raise UsageError(f"{format_parameter('photos', str(self.photo_directory))} requires {teacher}")
        if not (self.dataset or self.photo_directory or self.recipe.generated == 1):
            raise UsageError(
                f"no training data: pass {dataset}, or {teacher} and {photos}, "
                f"or {format_parameter('recipe', 'fdc-open')}"
            )
        if self.mask_directory and (self.teacher or not self.dataset):
            raise UsageError(
                f"{format_parameter('labelled', str(self.mask_directory))} requires {dataset}, "
                f"and cannot be combined with {teacher}"
            )
        if self.recipe.anchor and not (self.initial_weights or self.recipe.anchor_weights):
            raise UsageError(
                f"anchor={self.recipe.anchor} requires {start}, or the recipe key anchor_weights"
            )
        if self.recipe.multiple % self.family.multiple:
            raise UsageError(
                f"{self.family.name} requires a multiple of {self.family.multiple}, "
                f"got multiple={self.recipe.multiple}"
            )
        if (weights := self.initial_weights) and resolve_preprocess(weights.preprocess) != Preprocess():
            raise UsageError(
                f"{start} requires weights for RGB in [0, 1], got preprocess={weights.preprocess!r}"
            )

    def load_anchor(self) -> Anchor | None:
        """Return the recipe's anchor network, or None if it uses none."""
        name = self.recipe.anchor_weights
        if not self.recipe.anchor:
            return None
        weights = self.family.find_weights(name) if name else self.initial_weights
        assert weights
        module, metadata = self.family.load_module(weights)
        # The family of an in-memory module returns the instance that is being trained.
        return Anchor(copy.deepcopy(module), metadata, self.recipe)

    def select_memory_format(self, device: torch.device) -> torch.memory_format:
        return select_memory_format(device, self.family.supports_channels_last)

    def load_training_data(self) -> TrainingData:
        """List the training and validation images, without labelling them."""
        return TrainingData(
            self.recipe,
            load_dataset(self.dataset, **self.dataset_options) if self.dataset else None,
            self.split,
            self.photo_directory,
            self.dataset_options.get("range"),
            self.mask_directory,
        )
