"""Construction of models from names, model files, run directories and source files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from edgehub._utils.extras import require_extra
from edgehub.errors import DetectorError, EdgehubError, UsageError, format_error, make_unknown_name_error
from edgehub.models.model import Model, Origin
from edgehub.models.source_files import load_class_from_file
from edgehub.options.text import convert_options, get_parameters, parse_options
from edgehub.plugins.registry import SpecRegistry, get_registry

M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class ModelLoader(Generic[M]):
    """Loads the models of one kind from strings of the form `target:key=value,...`.

    Attributes:
        kind: "detector" or "segmenter".
        base_class: The class from which every model of that kind derives.
    """

    kind: str
    base_class: type[M]

    @property
    def specs(self) -> SpecRegistry:
        return getattr(get_registry(), f"{self.kind}s")

    def load(self, text: str | Path, device: str, options: Mapping[str, Any]) -> M:
        """Instantiate the model that `text` names. `options` override those in `text`."""
        validate_device(device)
        target, option_text = self.split_string(str(text))
        try:
            return self._instantiate(target, option_text, device, options)
        except (EdgehubError, OSError):
            raise
        except Exception as error:
            raise DetectorError(f"{target} failed to load: {format_error(error)}") from error

    def split_string(self, text: str) -> tuple[str, str]:
        """Split `text` into its target (a name, a model file or `file.py:Class`) and its options."""
        suffixes = "|".join([r"\.py:\w+", *map(re.escape, self.specs.by_suffix)])
        if match := re.fullmatch(rf"([^=]+(?:{suffixes}))(?::(.*))?", text, re.IGNORECASE):
            return match[1], match[2] or ""
        name, _, options = text.partition(":")
        return name.strip(), options

    def resolve_class(self, target: str) -> tuple[type[M], Mapping[str, Any]]:
        """Return the target's class, and the options that its spec presets."""
        preset: Mapping[str, Any] = {}
        target = self._resolve_run_directory(target)
        if _is_class_target(target):
            model_class = load_class_from_file(*target.rsplit(":", 1))
        elif spec := self.specs.by_suffix.get(Path(target).suffix.lower()):
            model_file = Path(target).expanduser()
            if not model_file.is_file():
                raise UsageError(f"{target}: no such file")
            model_class, preset = spec.resolve(), {**spec.options, "file": model_file.absolute()}
        else:
            spec = self.specs[target]
            require_extra(spec.extra, spec.name, self.specs.get_distribution(target))
            model_class, preset = spec.resolve(), spec.options
        if not (isinstance(model_class, type) and issubclass(model_class, self.base_class)):
            raise DetectorError(f"{target} is not a subclass of edgehub.{self.base_class.__name__}")
        return model_class, preset

    def _instantiate(self, target: str, option_text: str, device: str, options: Mapping[str, Any]) -> M:
        model_class, preset = self.resolve_class(target)
        with _prefix_usage_errors(target):
            overrides = {**parse_options(option_text), **options}
            # Models without a device option run on the CPU, so that `--all --device cuda` works.
            if device != "cpu" and "device" in get_parameters(model_class):
                overrides["device"] = device
            validate_device(overrides.get("device", device))
        keywords = convert_options(target, model_class, {**preset, **overrides})
        with _prefix_usage_errors(target):
            model = model_class(**keywords)

        name = target.rpartition(":")[2] if _is_class_target(target) else Path(target).stem
        converted_overrides = {key: keywords[key] for key in overrides}
        origin = Origin(name, self._resolve_run_directory(target), converted_overrides, self.kind)
        # object.__setattr__ lets a frozen dataclass be a model too.
        object.__setattr__(model, "origin", origin)
        if model.trained_on is None and target in self.specs:
            object.__setattr__(model, "trained_on", self.specs[target].trained_on)
        replaces_weights = any(isinstance(value, Path) for value in converted_overrides.values())
        if model.licence is None and target in self.specs and not replaces_weights:
            object.__setattr__(model, "licence", self.specs[target].licence)
        return model

    def _resolve_run_directory(self, target: str) -> str:
        """Return the run's model string if `target` is a training run's directory, or else `target`."""
        if target in self.specs:
            return target
        for name in ("model.onnx", "model.module"):
            if Path(target, name).is_file():
                return str(Path(target, name))
        # Release 0.3.0 stored a script instead of model.module.
        if Path(target, "detector.py").is_file() and Path(target, "model.safetensors").is_file():
            return f"{Path(target, 'detector.py')}:Trained"
        return target


def validate_device(device: str) -> None:
    if not re.fullmatch(r"cpu|mps|auto|cuda(:\d+)?", str(device)):
        raise make_unknown_name_error("device", str(device), ("cpu", "cuda", "cuda:N", "mps", "auto"))


def reject_options(model: Model, options: Mapping[str, Any]) -> None:
    """Raise a UsageError if there are `options` for a model that is already instantiated."""
    if options:
        raise UsageError(f"{model.name} is already loaded, so it accepts no options, got {options!r}")


@contextmanager
def _prefix_usage_errors(target: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{target}: {error}") from error


def _is_class_target(target: str) -> bool:
    return bool(re.search(r"\.py:\w+$", target))
