"""The training loop: optimisation steps, checkpoints and validation."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgehub._utils.console import log_info, progress
from edgehub.errors import EdgehubError
from edgehub.io.outputs import Outputs
from edgehub.networks.metadata import ModelMetadata
from edgehub.training.checkpoint import (
    CHECKPOINT_FILE,
    History,
    read_checkpoint,
    restore_checkpoint,
    save_checkpoint,
)
from edgehub.training.distributed import ProcessGroup, run_forward, seed_generators
from edgehub.training.monitor import report_validation
from edgehub.training.objective import Objective
from edgehub.training.recipe import Recipe

CHECKPOINT_INTERVAL_SECONDS = 10
_PROGRESS_TICK_COUNT = 1000


@dataclass(kw_only=True)
class TrainingLoop:
    """Trains `module` in place with AdamW. On construction, it restores the run's checkpoint, if any."""

    module: nn.Module
    recipe: Recipe
    objective: Objective
    metadata: ModelMetadata
    processes: ProcessGroup
    run_directory: Path
    outputs: Outputs
    memory_format: torch.memory_format

    def __post_init__(self) -> None:
        device = self.processes.device
        self.module.to(device, memory_format=self.memory_format)  # type: ignore[call-overload]
        self.optimiser = _create_optimiser(self.module, self.recipe)
        self.checkpoint_path, self.history = self.run_directory / CHECKPOINT_FILE, History()
        local_checkpoint = read_checkpoint(self.checkpoint_path) if self.processes.is_main else None
        if checkpoint := self.processes.broadcast_object(local_checkpoint):
            self.history = restore_checkpoint(
                self.checkpoint_path, checkpoint, self.metadata, self.module, self.optimiser
            )
            log_info(f"resuming at step {self.history.step_count}")
        self.parallel_module = self.module
        if self.processes.world_size > 1:
            # A loss may ignore some outputs, whose parameters then receive no gradient.
            self.parallel_module = nn.parallel.DistributedDataParallel(
                self.module, find_unused_parameters=True
            )

    @property
    def completed_fraction(self) -> float:
        """The fraction of the run's steps or minutes that has been completed."""
        if self.recipe.minutes is None:
            return self.history.step_count / self.recipe.steps
        return self.history.elapsed_seconds / (60 * self.recipe.minutes)

    def run(self) -> History:
        """Train until the recipe's steps or minutes are completed, and return the history."""
        self._save_checkpoint()
        batches = self.objective.iter_batches(self.history.step_count)
        last_checkpoint_seconds = self.history.elapsed_seconds
        self.start_time = time.monotonic() - self.history.elapsed_seconds
        ticks = range(1, _PROGRESS_TICK_COUNT + 1)
        for tick in progress(ticks, "training", counted=False) if self.processes.is_main else ticks:
            while self.completed_fraction < tick / _PROGRESS_TICK_COUNT:
                validation_count = int(self.completed_fraction * self.recipe.checks)
                self._run_step(next(batches))
                if self.history.elapsed_seconds - last_checkpoint_seconds > CHECKPOINT_INTERVAL_SECONDS:
                    last_checkpoint_seconds = self.history.elapsed_seconds
                    self._save_checkpoint()
                is_validation_due = int(self.completed_fraction * self.recipe.checks) > validation_count
                if is_validation_due and self.completed_fraction < 1:
                    self._run_validation()
        self._save_checkpoint()
        self._run_validation()
        return self.history

    def _run_step(self, batch: Any) -> None:
        step = self.history.step_count
        rng = np.random.default_rng([self.recipe.seed, step, self.processes.rank, 1])
        seed_generators(int(rng.integers(2**62)), self.processes.device)  # for dropout
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.compute_learning_rate(step, self.completed_fraction)
        loss = self.objective.compute_loss(self.module, self._run_forward, batch, rng)
        self.optimiser.zero_grad()
        loss.backward()
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(self.module.parameters(), self.recipe.clip)
        self.optimiser.step()
        # Average the loss and the elapsed time over the processes, so that all stop at the same step.
        statistics = torch.stack([loss.detach(), loss.new_tensor(time.monotonic() - self.start_time)])
        mean_loss, self.history.elapsed_seconds = self.processes.reduce_mean(statistics)
        self._raise_unless_finite(math.isfinite(mean_loss))
        self.history.losses.append(round(mean_loss, 6))

    def _run_forward(self, *inputs: Tensor) -> Any:
        for layer in self.module.train().modules():
            if self.recipe.frozen_norms and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return run_forward(self.parallel_module, inputs, self.memory_format)

    def _raise_unless_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise EdgehubError(
                f"training diverged to NaN by step {self.history.step_count + 1}, with rate="
                f"{self.recipe.rate:g}; {self.checkpoint_path} contains the last finite state. "
                "Rerun it with a lower value of the recipe key rate"
            )

    def _save_checkpoint(self) -> None:
        self._raise_unless_finite(
            all(tensor.isfinite().all() for tensor in self.module.state_dict().values())
        )
        if self.processes.is_main:
            save_checkpoint(self.checkpoint_path, self.metadata, self.history, self.module, self.optimiser)

    def _run_validation(self) -> None:
        if self.processes.is_main and self.recipe.checks:
            validation = self.objective.validate(self.module, self.metadata)
            for name, png in report_validation(validation, self.history).items():
                self.outputs.write(self.run_directory / name, png)


def _create_optimiser(module: nn.Module, recipe: Recipe) -> torch.optim.AdamW:
    """Return AdamW, without weight decay on biases and normalisation parameters."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups = [
        {"params": [tensor for tensor in parameters if tensor.ndim > 1], "weight_decay": recipe.decay},
        {"params": [tensor for tensor in parameters if tensor.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.rate, (0.9, recipe.beta2), foreach=True)
