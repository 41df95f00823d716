"""Building blocks for plugin commands: the shared typer options, and a factory of `train` commands."""

from edgehub.cli.options import Annotations, DataDir, Force, Range
from edgehub.cli.train import (
    DatasetName,
    Device,
    Minutes,
    RecipeName,
    RecipeOverrides,
    RunDirectory,
    Split,
    Steps,
    training_command,
)

__all__ = [
    "Annotations", "DataDir", "DatasetName", "Device", "Force", "Minutes", "Range", "RecipeName",
    "RecipeOverrides", "RunDirectory", "Split", "Steps", "training_command",
]  # fmt: skip
