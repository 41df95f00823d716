"""Loads a torch module that is named as `file.py:Class`, so that `bench` can score it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgehub.detection.adapters import ModuleDetector
from edgehub.detection.loading import DETECTOR_LOADER
from edgehub.errors import DetectorError, EdgehubError, UsageError, check_range, format_error
from edgehub.models.model import Origin
from edgehub.models.source_files import load_class_from_file
from edgehub.options.text import convert_options, get_parameters, parse_options


class ModuleFileDetector(ModuleDetector):
    """Runs a torch module whose class is defined in a source file.

    Args:
        file: The source file.
        module_class: The class, from `load_class_from_file`.
        module_options: The keyword arguments of the class.
        device: The device to which the module is moved.
        weights: A safetensors file of its state dict. By default, the module keeps its own parameters.
        preprocess: The name of the normalisation that the module expects.
        logits: Whether the module lacks a final sigmoid.
        multiple: The image is padded to a multiple of this many pixels.
    """

    def __init__(
        self,
        file: Path,
        module_class: type,
        module_options: dict[str, Any],
        device: str,
        /,
        weights: Path | None = None,
        preprocess: str = "unit",
        logits: bool = False,
        multiple: int = 1,
    ) -> None:
        from edgehub.networks.tensors import load_state_dict, read_tensors  # these import torch
        from edgehub.networks.torch_runtime import prepend_normalisation, resolve_device

        check_range("multiple", multiple, 1)
        if weights and not weights.is_file():
            raise UsageError(f"{weights}: no such file")
        module = module_class(**module_options)
        if weights:
            load_state_dict(module, read_tensors(weights)[0], weights)
        super().__init__(prepend_normalisation(module, preprocess).to(resolve_device(device)))
        self._files = [file, weights.absolute()] if weights else [file]
        self._has_logits, self._multiple = logits, multiple
        options = weights and weights.absolute(), preprocess, logits, multiple
        self._pickled_arguments = file, module_class.__name__, module_options, device, options

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the arguments, as no other process can import the module's class."""
        return _load_on_worker, self._pickled_arguments, {"origin": self.origin}

    def get_weight_files(self) -> Sequence[Path]:
        return self._files

    def detect(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        padding = (0, -height % self._multiple), (0, -width % self._multiple), (0, 0)
        return super().detect(np.pad(image, padding, "reflect"))[:height, :width]

    def _convert_output(self, output: Any, shape: tuple[int, ...]) -> np.ndarray:
        if self._has_logits:
            output = (output[-1] if isinstance(output, list | tuple) else output).sigmoid()
        return super()._convert_output(output, shape)


def load_module_file(text: str, device: str) -> ModuleFileDetector | None:
    """Load `file.py:Class:key=value,...`, or return None if `text` does not name a torch module.

    An option goes to the class, unless `ModuleFileDetector` has one of that name and the class does not.

    Raises:
        UsageError: If the file, the class or an option does not exist.
        DetectorError: If the file's code raises an exception.
    """
    target, option_text = DETECTOR_LOADER.split_string(text)
    file, _, class_name = target.rpartition(":")
    if not file.endswith(".py"):
        return None
    try:
        module_class, torch = load_class_from_file(file, class_name), sys.modules.get("torch")
        if not (torch and isinstance(module_class, type) and issubclass(module_class, torch.nn.Module)):
            return None
        options = parse_options(option_text)
        adapter_keys = get_parameters(ModuleFileDetector).keys() - get_parameters(module_class).keys()
        adapter_texts = {key: options.pop(key) for key in list(options) if key in adapter_keys}
        adapter_options = convert_options(target, ModuleFileDetector, adapter_texts)
        module_options = convert_options(target, module_class, options)
        path = Path(file).expanduser().absolute()
        detector = ModuleFileDetector(path, module_class, module_options, device, **adapter_options)
    except EdgehubError:
        raise
    except Exception as error:
        raise DetectorError(f"{target} failed to load: {format_error(error)}") from error
    detector.origin = Origin(class_name, None, module_options | adapter_options)
    return detector


def _load_on_worker(
    file: Path, class_name: str, module_options: dict[str, Any], device: str, options: tuple
) -> ModuleFileDetector:
    module_class = load_class_from_file(str(file), class_name)
    return ModuleFileDetector(file, module_class, module_options, device, *options)
