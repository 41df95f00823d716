"""The `Family` of a user-defined torch module."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from edgehub._utils.console import log_warning
from edgehub.detection.detector import Detector
from edgehub.errors import EdgehubError, UsageError, format_error
from edgehub.models.source_files import load_class_from_file
from edgehub.networks.compilation import remove_compilation
from edgehub.networks.description import Network
from edgehub.networks.detector import NetworkDetector
from edgehub.networks.family import FUSED_OUTPUT, Family, OutputIndices
from edgehub.networks.metadata import ONNX_FILE, WEIGHTS_FILE, ModelMetadata
from edgehub.networks.weights import Weights
from edgehub.options.text import convert_options
from edgehub.training.losses import stack_logits
from edgehub.training.module_reference import MODULE_REFERENCE_FILE, encode_module_reference

_MAX_EXPORT_ERROR = 0.05  # exceeds the rounding error of any runtime
_MAX_INTERPOLATION_OVERSHOOT = 0.25  # bicubic interpolation of probabilities leaves [0, 1] by less than this
_SQUASHING_NODES = ("Sigmoid", "Hardsigmoid", "Softmax")  # prefixes of the names of autograd nodes
_UNBOUNDED_NODES = ("torch::autograd::AccumulateGrad", "Log")  # a parameter; log or logit


class _FusedOutputWrapper(nn.Module):
    """Adapts any supported module to return only the fused output's logits, (N, 1, H, W)."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = remove_compilation(module)  # inference would recompile it for each image size

    def forward(self, rgb: Tensor) -> Tensor:
        return stack_logits(self.module(rgb.contiguous()), rgb.shape[2:])[:, :1]

    def to(self, device: torch.device, **_: Any) -> Self:  # type: ignore[override]
        """Ignore `memory_format`, because a module that calls `view` may require contiguous tensors."""
        return super().to(device)


@dataclass(frozen=True)
class _InMemoryModuleFactory:
    """Factories of the same module are equal, so they share a cached session."""

    module: nn.Module

    def __call__(self) -> nn.Module:
        return _FusedOutputWrapper(self.module)


def describe_module(module: nn.Module, metadata: ModelMetadata) -> Network:
    """Return the `Network` that runs an in-memory module with torch."""
    return replace(metadata.to_network(None), torch_module=_InMemoryModuleFactory(module))


@dataclass(frozen=True, kw_only=True)
class CustomModuleFamily(Family):
    """The family of one user-defined module.

    Args:
        factory: The module's class, or a function that returns the module.
        source: The absolute "file.py:Class" reference, if the class was loaded from a file.
    """

    factory: Callable[..., Any]
    source: str | None = None
    name: str = "module"
    recipe_directory: Path = Path(__file__).parent / "recipes"
    default_recipe: str = "module"
    finetune_recipe: str = "module"
    multiple: int = 1
    supports_channels_last: bool = False
    inference_file_names: tuple[str, ...] = (ONNX_FILE, MODULE_REFERENCE_FILE)

    @classmethod
    def from_source(cls, source: str) -> Self:
        """Return the family of the class "file.py:Class". This executes the file."""
        file, class_name = source.rsplit(":", 1)
        absolute_source = f"{Path(file).expanduser().resolve()}:{class_name}"
        return cls(factory=load_class_from_file(file, class_name), source=absolute_source)

    def resolve_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return convert_options("network", self.factory, options)

    def build_module(self, options: Mapping[str, Any], outputs: OutputIndices = FUSED_OUTPUT) -> nn.Module:
        if not isinstance(module := self.factory(**options), nn.Module):
            raise UsageError(f"expected a torch module, got {module!r}")
        return module

    def validate_module(self, module: nn.Module, metadata: ModelMetadata) -> None:
        """Run the module at two input sizes, so that it fails now rather than at the first validation."""
        module = remove_compilation(module)
        name, crop = type(module).__name__, metadata.recipe["crop"]
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not parameters:
            raise UsageError(f"{name} has no parameters to train")
        for height in (crop, crop + metadata.multiple):
            rgb = torch.full((1, 3, height, crop), 0.5, device=parameters[0].device)
            try:
                output = module.eval()(rgb)
            except RuntimeError as error:
                raise UsageError(
                    f"{name} fails on RGB of shape {tuple(rgb.shape)}: {format_error(error)}. If it requires "
                    f"a larger multiple than {metadata.multiple}, set that recipe key, as in multiple=32"
                ) from error
            stack_logits(output, rgb.shape[2:])
            fused = output if isinstance(output, Tensor) else output[-1]
            if _is_probability(fused):
                raise UsageError(
                    f"{name} ends in a sigmoid or a softmax; remove it, because the module must return logits"
                )

    def optimise_for_export(self, module: nn.Module) -> nn.Module:
        return _FusedOutputWrapper(module)

    def create_inference_files(self, weights: Weights) -> dict[str, bytes]:
        module, metadata = self.load_module(weights)
        module = remove_compilation(module)
        try:
            _check_export(module.cpu(), metadata)
            return {ONNX_FILE: self.export_onnx(weights)}
        except (RuntimeError, EdgehubError) as error:
            log_warning(
                f"{type(module).__name__} will run in torch, because its export failed: {format_error(error)}"
            )
        return {MODULE_REFERENCE_FILE: encode_module_reference(self.source)} if self.source else {}

    def get_run_detector(self, run_directory: Path) -> str | Detector:
        # Under torchrun, only the main process is certain to see the run's files.
        if (run_directory / ONNX_FILE).exists() or not (run_directory / WEIGHTS_FILE).exists():
            return str(run_directory / ONNX_FILE)
        if self.source:
            return str(run_directory / MODULE_REFERENCE_FILE)
        return NetworkDetector(describe_module(*self.load_module(Weights(source=run_directory))))


def _is_probability(output: Tensor) -> bool:
    """Return whether `output` lies in [0, 1], and every path to it from a parameter contains a sigmoid.

    Any parameter-free operation may follow the sigmoid, such as resizing, cropping or averaging. An attention
    gate does not qualify, because the gated features bypass its sigmoid.
    """
    if not output.grad_fn or (output - 0.5).abs().max() > 0.5 + _MAX_INTERPOLATION_OVERSHOOT:
        return False
    pending, visited = [output.grad_fn], set()
    while pending:
        node = pending.pop()
        if node.name().startswith(_UNBOUNDED_NODES):
            return False
        if node not in visited and not node.name().startswith(_SQUASHING_NODES):
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions if parent]
    return True


def _check_export(module: nn.Module, metadata: ModelMetadata) -> None:
    """Compare the export with the module at two sizes: tracing can silently hard-code the input size."""
    from edgehub.networks.export import export_module

    model = export_module(_FusedOutputWrapper(module), metadata.to_entries(), multiple=metadata.multiple)
    with tempfile.TemporaryDirectory() as directory:
        onnx_file = Path(directory, ONNX_FILE)
        onnx_file.write_bytes(model)
        onnx_detector = NetworkDetector(metadata.to_network(onnx_file))
        torch_detector = NetworkDetector(describe_module(module, metadata))
        for shape in ((150, 70, 3), (40, 200, 3)):
            image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            error = np.abs(onnx_detector(image) - torch_detector(image)).max()
            if error > _MAX_EXPORT_ERROR:
                raise RuntimeError(f"its output differs from the module's by {error:.2f}")
