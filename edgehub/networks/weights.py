"""The record of a set of trained weights, which is separate from the architecture that uses them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from edgehub._utils.downloads import Download
from edgehub._utils.licences import Licence
from edgehub.errors import InputError
from edgehub.networks.description import Preprocess
from edgehub.networks.metadata import WEIGHTS_FILE, ModelMetadata, read_metadata


@dataclass(frozen=True, kw_only=True)
class Weights:
    """The source, preprocessing and licence of a set of weights.

    Args:
        source: A safetensors file, an exported ONNX file or a run directory; or a file's `Download`.
        name: The name under which a `Family` registers pretrained weights. Empty for a user's weights.
        export: The result of `Family.export_onnx` for the fused output. Without it, the weights are
            exported on first use, which requires torch.
        preprocess: The input normalisation that the weights expect, if the architecture does not
            apply it. `Family.load_module` prepends it to the module.
        metadata: The model metadata, for a safetensors file that edgehub's trainer did not write.
        summary: One line for `edgehub list`.
        licence: The licence of the weights.
    """

    source: Path | Download
    name: str = ""
    export: Path | Download | None = None
    preprocess: str | Preprocess = "unit"
    metadata: ModelMetadata | None = field(default=None, hash=False)
    summary: str = ""
    licence: str | Licence = ""

    @classmethod
    def from_directory(cls, directory: Path, name: str, **fields: Any) -> Self:
        """Return the record of the bundled files `name`.safetensors and `name`.onnx in `directory`."""
        return cls(
            name=name, source=directory / f"{name}.safetensors", export=directory / f"{name}.onnx", **fields
        )

    def fetch_file(self) -> Path:
        """Return the local weights file, downloading it if necessary.

        Raises:
            InputError: If the file does not exist, or the directory contains no finished run.
        """
        path = fetch_source(self.source)
        if path.is_dir():
            if not (path / WEIGHTS_FILE).is_file():
                raise InputError(f"{path} contains no finished training run")
            return path / WEIGHTS_FILE
        if not path.is_file():
            raise InputError(f"{path} does not exist")
        return path

    def read_metadata(self, family: str) -> ModelMetadata:
        """Return the declared metadata, or else that of the safetensors file, which must match `family`."""
        return self.metadata or read_metadata(self.fetch_file(), family)


def fetch_source(source: Path | Download) -> Path:
    """Return the local path of `source`, downloading it if necessary."""
    return source.fetch() if isinstance(source, Download) else source
