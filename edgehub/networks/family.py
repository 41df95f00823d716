"""Network families: trainable architectures, and how their weights are loaded, exported and run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehub._utils.downloads import Download
from edgehub._utils.extras import require_extra
from edgehub._utils.filesystem import get_cache_directory, get_file_version, sha256, write_file
from edgehub.errors import InputError, make_unknown_name_error
from edgehub.networks.description import Network
from edgehub.networks.metadata import (
    DEFAULT_MULTIPLE,
    METADATA_KEY,
    ONNX_FILE,
    WEIGHTS_HASH_KEY,
    ModelMetadata,
    parse_metadata,
)
from edgehub.networks.weights import Weights, fetch_source

OutputIndices = tuple[int, ...]
"""The outputs to average: 0 is the fused output, and the others are side outputs."""
FUSED_OUTPUT: OutputIndices = (0,)


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """An architecture that edgehub can train, export and run.

    Subclass it and implement `build_module`. Import torch inside the methods, so that inference works
    without torch.

    Args:
        name: The name that model metadata stores.
        recipe_directory: The directory of the family's TOML recipes.
        default_recipe: The default recipe for training from scratch.
        finetune_recipe: The default recipe for training from existing weights.
        pretrained: The named weights, which may be bundled or downloaded.
        max_pixels: The maximum input size, for architectures that cannot be tiled.
        multiple: The input height and width must be a multiple of this, regardless of the recipe.
        supports_channels_last: Whether the module can train in that memory format, which is faster.
        inference_file_names: The names of all files that `create_inference_files` may return.
        objective: The `module:attribute` of the `training.objective.Objective` that the network learns.
    """

    name: str
    recipe_directory: Path
    default_recipe: str
    finetune_recipe: str
    pretrained: tuple[Weights, ...] = ()
    max_pixels: int | None = None
    multiple: int = DEFAULT_MULTIPLE
    supports_channels_last: bool = True
    inference_file_names: tuple[str, ...] = (ONNX_FILE,)
    objective: str = "edgehub.training.edge_objective:EdgeObjective"

    @abstractmethod
    def build_module(self, options: Mapping[str, Any], outputs: OutputIndices = FUSED_OUTPUT) -> Any:
        """Return an untrained torch module that maps RGB in [0, 1], (N, 3, H, W), to logits."""

    def resolve_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Validate the network options, and return them with their defaults."""
        for key in options:
            raise make_unknown_name_error("network option", key, ())
        return {}

    def validate_module(self, module: Any, metadata: ModelMetadata) -> None:  # noqa: B027
        """Raise a UsageError if the module cannot be trained."""

    def get_receptive_radius(self, options: Mapping[str, Any]) -> int | None:
        """Return the receptive field's radius in pixels, or None if it is unbounded."""
        return None

    def get_backbone(self, options: Mapping[str, Any]) -> Download | None:
        """Return the safetensors file of this variant's frozen tensors, which the trained weights omit."""
        return None

    def optimise_for_export(self, module: Any) -> Any:
        """Return an equivalent module that is faster at inference."""
        return module

    def find_weights(self, name_or_path: str | Path) -> Weights:
        """Return pretrained weights by name, or the weights at a path.

        A `Path` is never interpreted as a name. The path of a pretrained file yields its record.

        Raises:
            UsageError: If a string is neither a registered name nor an existing path.
        """
        for weights in self.pretrained:
            if name_or_path in (weights.name, weights.source):
                return weights
            if name_or_path == weights.export:
                return replace(weights, source=Path(name_or_path))
        if isinstance(name_or_path, str) and not Path(name_or_path).exists():
            names = sorted(weights.name for weights in self.pretrained)
            raise make_unknown_name_error("weights", name_or_path, [*names, "a run directory"])
        return Weights(source=Path(name_or_path))

    def load_module(
        self, weights: Weights, outputs: OutputIndices = FUSED_OUTPUT, *, for_export: bool = False
    ) -> tuple[Any, ModelMetadata]:
        """Return the torch module with these weights, in evaluation mode, and its metadata."""
        from edgehub.networks.tensors import load_state_dict, read_tensors
        from edgehub.networks.torch_runtime import prepend_normalisation

        path, metadata = weights.fetch_file(), weights.read_metadata(self.name)
        module = self.build_module(metadata.network_options, outputs)
        load_state_dict(module, read_tensors(path)[0], path)
        module.eval()
        if for_export:
            module = self.optimise_for_export(module)
        return prepend_normalisation(module, weights.preprocess), metadata

    def export_onnx(self, weights: Weights, outputs: OutputIndices = FUSED_OUTPUT) -> bytes:
        """Return the serialised ONNX model. Only the fused output gets float16 storage and int8."""
        require_extra("torch", "exporting this network")
        from edgehub.networks.export import export_module

        module, metadata = self.load_module(weights, outputs, for_export=True)
        entries = metadata.to_entries()
        if outputs == FUSED_OUTPUT:
            entries[WEIGHTS_HASH_KEY] = sha256(weights.fetch_file())
        backbone = self.get_backbone(metadata.network_options)
        return export_module(
            module,
            entries,
            backbone=backbone.fetch() if backbone else None,
            multiple=metadata.multiple,
            compress=outputs == FUSED_OUTPUT,
        )

    def create_inference_files(self, weights: Weights) -> dict[str, bytes]:
        """Return the files that a finished run stores beside its weights, by name."""
        if self.get_backbone(weights.read_metadata(self.name).network_options):
            return {}  # the export only works in the backbone's directory
        return {ONNX_FILE: self.export_onnx(weights)}

    def get_run_detector(self, run_directory: Path) -> Any:
        """Return the argument of `edgehub.load` that runs a finished run."""
        return f"{self.name}:weights={run_directory}"

    def describe_network(
        self, weights: Weights, outputs: OutputIndices = FUSED_OUTPUT, device: str = "cpu"
    ) -> Network:
        """Return the `Network` that runs these weights, exporting them first if `device` is a CPU."""
        from edgehub.networks.runtime_selection import is_gpu_device

        path = weights.fetch_file().absolute()
        if path.suffix == ".onnx":
            if outputs != FUSED_OUTPUT:
                raise InputError(f"{weights.source} has only one output; pass the run directory instead")
            metadata = parse_metadata(_read_onnx_entries(path), path, self.name)
            network = metadata.to_network(path)
        else:
            metadata = weights.read_metadata(self.name)
            onnx_file = None if is_gpu_device(device) else self._resolve_export(weights, metadata, outputs)
            factory = _ModuleFactory(self, replace(weights, source=path), get_file_version(path), outputs)
            network = replace(metadata.to_network(onnx_file), torch_module=factory)
        return replace(
            network,
            reach=self.get_receptive_radius(metadata.network_options),
            external_data=self.get_backbone(metadata.network_options),
            max_pixels=self.max_pixels,
            licence=weights.licence,
        )

    def _resolve_export(self, weights: Weights, metadata: ModelMetadata, outputs: OutputIndices) -> Path:
        """Return the declared export, a matching export beside the weights, or a cached new export."""
        if outputs == FUSED_OUTPUT and weights.export:
            return fetch_source(weights.export).absolute()
        path = weights.fetch_file().absolute()
        weights_hash, sibling = sha256(path), path.with_suffix(".onnx")
        if outputs == FUSED_OUTPUT and sibling.is_file() and not self.get_backbone(metadata.network_options):
            try:
                entries = _read_onnx_entries(sibling)
            except InputError:
                entries = {}
            if entries.get(WEIGHTS_HASH_KEY) == weights_hash:
                return sibling
            # Release 0.1.0 stored no hash, but wrote the same metadata to both files of a run.
            is_run = isinstance(weights.source, Path) and weights.source.is_dir()
            if is_run and entries.keys() == {METADATA_KEY} and parse_metadata(entries, sibling) == metadata:
                return sibling
        cached = get_cache_directory() / "onnx" / f"{weights_hash[:32]}-{'-'.join(map(str, outputs))}.onnx"
        if not cached.exists():
            write_file(cached, self.export_onnx(weights, outputs))
        return cached


@dataclass(frozen=True)
class _ModuleFactory:
    """Loads a module. Factories of the same file and outputs are equal, so they share a cached session."""

    family: Family
    weights: Weights
    file_version: object
    outputs: OutputIndices

    def __call__(self) -> Any:
        return self.family.load_module(self.weights, self.outputs)[0]


def _read_onnx_entries(path: Path) -> dict[str, str]:
    from edgehub.networks.onnx_runtime import read_metadata_entries

    return read_metadata_entries(path)
