"""The model metadata that the trainer stores in weights, checkpoints and ONNX files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from edgehub._utils.filesystem import get_file_version
from edgehub.errors import InputError, check_version
from edgehub.networks.description import Network

FORMAT_VERSION = 2  # version 1 had no "margin" or "multiple", and always used the defaults
METADATA_KEY = "edgehub"
WEIGHTS_HASH_KEY = "edgehub-weights"
"""The ONNX metadata key of the SHA-256 of the weights. Only exports of the fused output have it."""
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
DEFAULT_MARGIN = 8
DEFAULT_MULTIPLE = 16


@dataclass(frozen=True)
class ModelMetadata:
    """The properties of a trained network.

    Args:
        family: The name of the `Family` that the weights belong to, or "module" for a custom module.
        network_options: The options from which the family builds the architecture.
        trained_on: Entries such as "bsds500:train+val".
        threshold: The detector's default threshold.
        max_side: The detector's default maximum image side, in pixels.
        recipe: The training recipe by stored key, with the provenance of the run.
        margin: The reflection padding on each side, in pixels.
        multiple: The input height and width must be a multiple of this.
    """

    family: str
    network_options: dict[str, Any] = field(default_factory=dict)
    trained_on: tuple[str, ...] = ()
    threshold: float = 0.5
    max_side: int | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    margin: int = DEFAULT_MARGIN
    multiple: int = DEFAULT_MULTIPLE

    def to_entries(self) -> dict[str, str]:
        """Return the metadata entries to store in a safetensors or ONNX file."""
        stored = {
            "format": FORMAT_VERSION,
            "family": self.family,
            "network": self.network_options,
            "trained_on": self.trained_on,
            "threshold": self.threshold,
            "max_side": self.max_side,
            "recipe": self.recipe,
            "margin": self.margin,
            "multiple": self.multiple,
        }
        return {METADATA_KEY: json.dumps(stored)}

    def to_network(self, onnx_file: Path | None) -> Network:
        """Return the description of this network, whose export is `onnx_file`."""
        return Network(
            file=onnx_file,
            preprocess="unit",
            margin=self.margin,
            multiple=self.multiple,
            max_side=self.max_side,
            threshold=self.threshold,
            trained_on=self.trained_on,
        )


def parse_metadata(entries: Mapping[str, str], path: Path, family: str | None = None) -> ModelMetadata:
    """Parse the metadata entries of the file at `path`.

    Raises:
        InputError: If the file belongs to another family than `family`, or has a newer format.
    """
    stored = json.loads(entries.get(METADATA_KEY, "{}"))
    if family and stored.get("family") != family:
        raise InputError(f"{path} does not contain weights that edgehub's trainer wrote for {family}")
    check_version(path, "format", stored["format"], FORMAT_VERSION)
    return ModelMetadata(
        family=stored["family"],
        network_options=stored.get("network", {}),
        trained_on=tuple(stored["trained_on"]),
        threshold=stored.get("threshold", 0.5),
        max_side=stored.get("max_side"),
        recipe=stored.get("recipe", {}),
        margin=stored.get("margin", DEFAULT_MARGIN),
        multiple=stored.get("multiple", DEFAULT_MULTIPLE),
    )


def read_metadata(path: Path, family: str) -> ModelMetadata:
    """Read the metadata from the header of a safetensors file, without importing an array library."""
    return parse_metadata(_read_header_entries(path.absolute(), get_file_version(path)), path, family)


@lru_cache(32)
def _read_header_entries(path: Path, file_version: object) -> dict[str, str]:
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        try:
            return json.loads(file.read(min(header_size, path.stat().st_size))).get("__metadata__", {})
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} is not a valid safetensors file") from error
