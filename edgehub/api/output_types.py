"""Conversion of raster results to numpy arrays, PIL images or torch tensors."""

from importlib import import_module
from typing import Any, Literal

import numpy as np
from PIL import Image

from edgehub._utils.console import log_warning
from edgehub._utils.extras import require_extra
from edgehub.detection.inputs import is_batch, is_list
from edgehub.errors import UsageError
from edgehub.imaging.conversion import convert_image, is_tensor, to_float

OutputType = Literal["numpy", "pil", "torch"]


def require_output_type(output_type: OutputType | None) -> None:
    if output_type == "torch":
        require_extra("torch", 'output_type="torch"')


def check_gradients(source: Any, output_type: OutputType) -> None:
    """Report an input that autograd tracks: an error if a loss could use the result, or else a warning."""
    images = source if is_list(source) else [source]
    if any(is_tensor(image) and image.requires_grad for image in images) and (
        import_module("torch").is_grad_enabled()
    ):
        message = (
            "the input has requires_grad=True, but detect is not differentiable: "
            "use edgehub.nn.load_module for gradients, or pass the input with .detach()"
        )
        if output_type == "torch":
            raise UsageError(message)
        log_warning(message)


def convert_outputs(rasters: list[np.ndarray], source: Any, output_type: OutputType) -> Any:
    """Convert one raster per input to `output_type`, grouped like `source`: single, a list or a batch."""
    outputs: list[Any]
    if output_type == "pil":
        outputs = [Image.fromarray(convert_image(pixels, "rgb8")) for pixels in rasters]
    else:
        outputs = [to_float(pixels) for pixels in rasters]
        if is_batch(source):
            return _to_tensor(np.stack(outputs), source) if output_type == "torch" else np.stack(outputs)
        if output_type == "torch":
            outputs = list(map(_to_tensor, outputs, source if is_list(source) else [source]))
    return outputs if is_batch(source) or is_list(source) else outputs[0]


def _to_tensor(array: np.ndarray, source: Any) -> Any:
    tensor = import_module("torch").from_numpy(array)
    return tensor.to(source.device) if is_tensor(source) else tensor
