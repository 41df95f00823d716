"""The interface between the training loop and the task that a network learns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from edgehub.networks.metadata import ModelMetadata
from edgehub.training.distributed import ProcessGroup
from edgehub.training.examples import TrainingData
from edgehub.training.job import TrainingJob

ForwardFunction = Callable[..., Any]
"""Runs the module in training mode on its input tensors, with the run's precision and memory format."""
PREVIEW_SAMPLE_COUNT = 4


class Validation(NamedTuple):
    """The result of scoring the held-out images."""

    scores: dict[str, float]
    """The scores by their key in `history.json`, with "threshold". Empty if no image is held out."""
    summary: str
    """The scores as text, for the log."""
    previews: list[list[tuple[str, np.ndarray]]]
    """A row of captioned images for each previewed sample."""


class Objective(ABC):
    """Supplies a run's batches, its loss and its validation. `Family.objective` names the subclass."""

    def __init__(self, job: TrainingJob, data: TrainingData, processes: ProcessGroup) -> None:
        self.job, self.recipe, self.data, self.processes = job, job.recipe, data, processes
        self.local_batch_size = math.ceil(job.recipe.batch / processes.world_size)
        self.trained_on: tuple[str, ...] = ()
        """The training data of the networks that provide the labels, if any do."""

    def create_rng(self, step: int) -> np.random.Generator:
        """Return the generator of a step's batch, so that a resumed run equals an uninterrupted one."""
        return np.random.default_rng([self.recipe.seed, step, self.processes.rank])

    def prepare_examples(self, module: nn.Module) -> None:  # noqa: B027
        """Precompute whatever the batches need, once the module has been validated."""

    @abstractmethod
    def iter_batches(self, first_step: int) -> Iterator[Any]:
        """Yield this process's batch for each step, without end."""

    @abstractmethod
    def compute_loss(
        self, module: nn.Module, forward: ForwardFunction, batch: Any, rng: np.random.Generator
    ) -> Tensor:
        """Return the scalar loss of a batch. Only `forward` may produce outputs that need gradients."""

    @abstractmethod
    def validate(self, module: nn.Module, metadata: ModelMetadata) -> Validation:
        """Score the held-out images."""
