"""Adapters that wrap plain functions and torch modules as detectors."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from PIL import Image

from edgehub._utils.console import log_warning
from edgehub.detection.detector import Detector
from edgehub.errors import DetectorError, InputError
from edgehub.imaging.conversion import resize, to_array, to_float
from edgehub.models.model import Execution, Origin
from edgehub.scoring.external_maps import (
    MapStatistics,
    infer_max_values,
    normalise_edge_map,
    validate_edge_map,
)

# Diffusion pipelines round sides to a multiple of 64, which changes the aspect ratio by less than this.
_MAX_ASPECT_RATIO_CHANGE = 1.2


def wrap_callable(model: Callable[..., Any]) -> Detector:
    torch = sys.modules.get("torch")
    return ModuleDetector(model) if torch and isinstance(model, torch.nn.Module) else FunctionDetector(model)


class FunctionDetector(Detector):
    """Wraps a function from an RGB uint8 (H, W, 3) array to an array, a tensor or a PIL image."""

    takes: Literal["rgb8", "rgb-any"] = "rgb8"

    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model
        self.origin = Origin(getattr(model, "__name__", type(model).__name__).strip("<>"), None)
        # Until calibration, each integer map is normalised by the smallest maximum that contains it.
        self._max_values: dict[np.dtype, int] = {}
        self._last_statistics: MapStatistics | None = None
        self._has_warned_of_resize = False

    def detect(self, image: np.ndarray) -> np.ndarray:
        return self._convert_output(self.model(image), image.shape[:2])

    def _get_fingerprint_root(self) -> object:
        return self.model

    def calibrate_max_value(
        self, run: Callable[[np.ndarray], Any], image_readers: Mapping[str, Callable[[], Any]]
    ) -> None:
        """Infer, once for all images, the integer that stands for strength 1.

        Args:
            run: Runs this detector on an image.
            image_readers: A function that reads each image, by the image's id.
        """
        statistics: dict[str, MapStatistics] = {}
        for image_id, read_image in image_readers.items():
            run(read_image())
            assert self._last_statistics
            statistics[image_id] = self._last_statistics
            if self._last_statistics.dtype.kind in "fb" and len(statistics) == 1:
                break  # only integer maps have an ambiguous maximum
        self._max_values = infer_max_values(statistics, self.name)

    def _convert_output(self, output: Any, shape: tuple[int, ...]) -> np.ndarray:
        if isinstance(output, list | tuple) and output:
            output = output[-1]  # side outputs come first, and the fused map last
        if isinstance(output, Image.Image) and output.mode == "P":
            output = output.convert("RGB")
        try:
            values = to_array(output)
            if values.ndim == 4 and len(values) == 1:
                values = values[0]
            if values.ndim == 3 and len(values) == 3 < values.shape[2]:
                values = values.transpose(1, 2, 0)
            values = validate_edge_map(values)
        except InputError as error:
            raise DetectorError(f"{self.name} returned no edge map: {error}") from error
        statistics = self._last_statistics = MapStatistics.from_values(values)
        max_value = self._max_values.get(values.dtype, statistics.candidate_max_values[0])
        values = normalise_edge_map(values, max_value)
        return values if values.shape == shape else self._resize_output(values, shape)

    def _resize_output(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        aspect_ratio_change = values.shape[0] / values.shape[1] * shape[1] / shape[0]
        if not 1 / _MAX_ASPECT_RATIO_CHANGE < aspect_ratio_change < _MAX_ASPECT_RATIO_CHANGE:
            return values  # output validation reports the wrong shape
        if not self._has_warned_of_resize:
            self._has_warned_of_resize = True
            log_warning(f"{self.name} returned shape {values.shape} for {shape}; its maps are resized")
        return resize(values, shape).clip(values.min(), values.max())


class ModuleDetector(FunctionDetector):
    """Wraps a torch module that accepts RGB (1, 3, H, W) in [0, 1], on its own device and in its dtype."""

    takes = "rgb-any"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.module = model
        reference = self._get_reference_tensor()
        self.execution = Execution(
            "torch", str(reference.dtype).removeprefix("torch."), str(reference.device)
        )

    def detect(self, image: np.ndarray) -> np.ndarray:
        torch = sys.modules["torch"]
        batch = torch.from_numpy(to_float(image)).permute(2, 0, 1)[None].contiguous()
        batch = batch.to(self._get_reference_tensor())
        training_modes = {submodule: submodule.training for submodule in self.module.modules()}
        try:
            with torch.no_grad():
                return self._convert_output(self.module.eval()(batch), image.shape[:2])
        finally:
            for submodule, is_training in training_modes.items():
                submodule.training = is_training

    def _get_reference_tensor(self) -> Any:
        """Return a tensor with the module's floating-point dtype and device."""
        tensors = (tensor for tensor in self.module.state_dict().values() if tensor.is_floating_point())
        return next(tensors, sys.modules["torch"].zeros(1))
