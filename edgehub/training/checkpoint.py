"""The training history, and the checkpoints from which an interrupted run resumes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn
from torch.optim import Optimizer

from edgehub._utils.filesystem import write_file
from edgehub.errors import InputError, UsageError
from edgehub.networks.compilation import get_eager_name
from edgehub.networks.metadata import ModelMetadata, parse_metadata
from edgehub.networks.tensors import load_state_dict, read_tensors, serialise_tensors

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.json"
_HISTORY_FORMAT_VERSION = 1
_HISTORY_KEY = "history"  # in a checkpoint's metadata
# Recipe keys that may change on resuming, so that a run can be shortened or recovered from a NaN.
# The options in "network" are compared individually.
_CHANGEABLE_KEYS = ("steps", "minutes", "rate", "checks", "network", "threshold")

Checkpoint = tuple[dict[str, Tensor], dict[str, str]]
"""The tensors and the metadata entries of a checkpoint file."""


@dataclass
class History:
    """The progress of a run.

    Args:
        losses: The loss of each completed step.
        validations: The "step", "ods" and best "threshold" of each validation on the held-out images. If
            the annotations are masks or label images, also "object_f1" and "count_error".
        elapsed_seconds: The training time.
    """

    losses: list[float] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)
    elapsed_seconds: float = 0.0

    @property
    def step_count(self) -> int:
        return len(self.losses)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(losses=stored["losses"], validations=stored["checks"], elapsed_seconds=stored["seconds"])

    def to_dict(self) -> dict[str, Any]:
        return {"losses": self.losses, "checks": self.validations, "seconds": self.elapsed_seconds}

    def to_json(self) -> str:
        """Return the content of `HISTORY_FILE`."""
        return json.dumps({"format": _HISTORY_FORMAT_VERSION} | self.to_dict())


def clone_state_dict(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the state dict. safetensors rejects tied tensors, which share memory."""
    return {get_eager_name(name): tensor.clone() for name, tensor in module.state_dict().items()}


def save_checkpoint(
    path: Path, metadata: ModelMetadata, history: History, module: nn.Module, optimiser: Optimizer
) -> None:
    """Write the weights, the optimiser state and the history to one safetensors file."""
    tensors = {f"network/{name}": tensor for name, tensor in clone_state_dict(module).items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    entries = metadata.to_entries() | {_HISTORY_KEY: json.dumps(history.to_dict())}
    write_file(path, serialise_tensors(tensors, entries))


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Return the checkpoint at `path`, or None if there is none."""
    return read_tensors(path) if path.exists() else None


def restore_checkpoint(
    path: Path, checkpoint: Checkpoint, metadata: ModelMetadata, module: nn.Module, optimiser: Optimizer
) -> History:
    """Load a checkpoint that was read from `path` into the module and the optimiser, and return its history.

    Raises:
        InputError: If the file is not a checkpoint of this family.
        UsageError: If its settings differ from those in `metadata`.
    """
    tensors, entries = checkpoint
    if _HISTORY_KEY not in entries:
        raise InputError(f"{path} is not a checkpoint")
    _check_same_run(path, parse_metadata(entries, path, metadata.family), metadata)
    state_dict: dict[str, Tensor] = {}
    optimiser_state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        match key.split("/"):
            case ["network", *name]:
                state_dict["/".join(name)] = tensor
            case ["optimiser", index, name]:
                optimiser_state.setdefault(int(index), {})[name] = tensor
    load_state_dict(module, state_dict, path)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": optimiser_state})
    return History.from_dict(json.loads(entries[_HISTORY_KEY]))


def _check_same_run(path: Path, stored: ModelMetadata, requested: ModelMetadata) -> None:
    requested_settings = requested.recipe | requested.network_options
    differences = [
        f"{key} was {value}"
        for key, value in (stored.recipe | stored.network_options).items()
        if key not in _CHANGEABLE_KEYS and requested_settings.get(key, value) != value
    ]
    if differences:
        raise UsageError(
            f"{path.parent} contains another unfinished run ({'; '.join(differences)}): use a new directory"
        )
